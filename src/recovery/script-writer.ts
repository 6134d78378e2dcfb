import { createReadStream } from "node:fs";
import { join } from "node:path";
import type { Judged } from "./classify.ts";
import type { ReplayDialect, SequenceUse } from "./dialect.ts";
import type { Row } from "./engine-recovery.ts";
import { TextFile } from "./text-file.ts";

export const SCRIPT_HEADER = "-- splitguard replay, format 1\n";

interface Section {
  file: TextFile;
  sequences: Map<string, SequenceUse>;
}

/** Spools each database's transactions to a file, since its sequences are known last and must be moved first. */
export class ScriptWriter {
  readonly #dialect: ReplayDialect;
  readonly #spoolDir: string;
  readonly #sections = new Map<string, Section>();

  constructor(dialect: ReplayDialect, spoolDir: string) {
    this.#dialect = dialect;
    this.#spoolDir = spoolDir;
  }

  add({ transaction: { database }, rows, step }: Judged): void {
    if (step) this.#section(database).file.write(this.#dialect.transaction(step));
    // Held rows count too: their ids were given to clients, and must not be given out again.
    for (const { change, constraints } of rows) {
      for (const { column, sequence } of constraints?.sequences ?? []) {
        const value = integerIn(change.after, column);
        if (value === undefined || change.before?.[column] === change.after?.[column]) continue;
        const { sequences } = this.#section(database);
        // One range for each order of magnitude, so that an id far out of line does not hide the others.
        const name = `${sequence.schema}\0${sequence.name}\0${value < 0}\0${value.toString(2).length}`;
        const use = sequences.get(name) ?? { sequence, low: value, high: value };
        if (value < use.low) use.low = value;
        if (value > use.high) use.high = value;
        sequences.set(name, use);
      }
    }
  }

  close(): void {
    for (const { file } of this.#sections.values()) file.close();
  }

  async *parts(): AsyncGenerator<string | Buffer> {
    yield SCRIPT_HEADER + this.#dialect.preamble;
    for (const [database, { file, sequences }] of this.#sections) {
      yield this.#dialect.beginDatabase(database, [...sequences.values()]);
      file.flush();
      yield* createReadStream(file.path, { highWaterMark: 1 << 20 });
      yield this.#dialect.endDatabase(database);
    }
  }

  #section(database: string): Section {
    let section = this.#sections.get(database);
    if (!section) {
      section = { file: new TextFile(join(this.#spoolDir, `section-${this.#sections.size}`)), sequences: new Map() };
      this.#sections.set(database, section);
    }
    return section;
  }
}

function integerIn(row: Row | null, column: string): bigint | undefined {
  const text = row?.[column];
  return typeof text === "string" && /^-?\d{1,20}$/.test(text) ? BigInt(text) : undefined;
}
