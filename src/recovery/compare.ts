import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { Classifier, type Examined, type Judged, receiptOf, replayedBefore } from "./classify.ts";
import type { Survivor } from "./dialect.ts";
import type { Constraints, Gap, LostTransaction, Table } from "./engine-recovery.ts";
import { Footprints } from "./footprint.ts";
import { PRIVATE } from "./outputs.ts";
import { lookUp } from "./survivor-view.ts";

/** Small batches die young, which spares the collector. Large ones pay where the survivor is far, or must scan a table. */
const BATCH_ROWS = { unchecked: 100, quick: 400, slow: 4000 };
const SLOW_MS = 50;
const BATCH_CHARACTERS = 8 << 20;
/** A transaction or part becomes one statement, which must fit in a string and in a server's packet. */
const MAX_CALL_CHARACTERS = 128 << 20;
const STATEMENT_OVERHEAD = 100;

export type JudgedSink = (judged: Judged) => void;

interface Database {
  classifier: Classifier;
  footprints: Footprints;
  receipts: Set<string>;
}

/** Gathers transactions into batches, asks the survivor about each batch, and passes it on judged and in order. */
export class Comparison {
  readonly #survivor: Survivor | undefined;
  readonly #sink: JudgedSink;
  readonly #databases = new Map<string, Database>();
  readonly #constraints = new Map<Table, Constraints | undefined>();
  /** Why later changes to a table are held, by database and name. */
  readonly #barred = new Map<string, string>();
  readonly #spoolDir: string;
  readonly #spooled: string[] = [];
  #continuing = false;
  #batch: { transaction: LostTransaction; obstacle?: string }[] = [];
  #rows = 0;
  #batchRows = BATCH_ROWS.unchecked;
  #characters = 0;

  constructor(survivor: Survivor | undefined, spoolDir: string, sink: JudgedSink) {
    this.#spoolDir = spoolDir;
    this.#survivor = survivor;
    this.#sink = sink;
  }

  /** Rows loaded after a TRUNCATE or DROP that is not replayed would land beside the rows that they replaced. */
  noteGap({ kind, database, table, vacated }: Gap): void {
    const bar = (name: string, cause: string) => this.#barred.set(`${database}/${name}`, `it follows ${cause}`);
    if (table && !this.#survivor && (kind === "ddl" || kind === "rewrite")) {
      bar(table, `DDL on ${table}, so it must be compared with the survivor first`);
    }
    if (table && kind === "truncate") bar(table, `a TRUNCATE of ${table}, which is not replayed`);
    if (vacated) bar(vacated, `a DROP or RENAME of ${vacated}, which is not replayed`);
  }

  async add(transaction: LostTransaction): Promise<void> {
    // Each part of a large transaction is a batch of its own.
    const part = this.#continuing || transaction.continues;
    this.#continuing = transaction.continues ?? false;
    if (part) await this.flush();
    else if (transaction.changes.length === 0) return;
    const characters = charactersIn(transaction);
    const obstacle =
      characters > MAX_CALL_CHARACTERS
        ? "its values are over 128 MiB, too large to replay"
        : this.#afterGap(transaction);
    this.#batch.push({ transaction, obstacle });
    this.#rows += transaction.changes.length;
    this.#characters += characters;
    if (part || this.#rows >= this.#batchRows || this.#characters >= BATCH_CHARACTERS) await this.flush();
  }

  async flush(): Promise<void> {
    const batch = this.#batch;
    this.#batch = [];
    this.#rows = this.#characters = 0;
    const judged: Judged[] = [];
    for (const name of new Set(batch.map(({ transaction }) => transaction.database))) {
      const { classifier, footprints, receipts } = await this.#database(name);
      const items = [];
      for (const [place, { transaction, obstacle }] of batch.entries()) {
        if (transaction.database !== name) continue;
        if (receipts.size > 0 && receipts.has(receiptOf(transaction))) {
          judged[place] = replayedBefore(transaction);
          continue;
        }
        for (const { table } of transaction.changes) if (!this.#constraints.has(table)) await this.#learn(name, table);
        const footprint = footprints.of(transaction.changes, (table) => this.#constraints.get(table));
        for (const row of footprint.rows) {
          const absent = this.#survivor && !row.constraints;
          row.obstacle ??= absent ? "the survivor lacks this table, or has other columns in it" : obstacle;
        }
        items.push({ place, transaction, footprint });
      }
      const asked = items.map(({ footprint }) => footprint);
      const askedAtMs = performance.now();
      const view = this.#survivor && (await lookUp(this.#survivor, name, asked, (row) => classifier.untouched(row)));
      if (view) this.#batchRows = performance.now() - askedAtMs > SLOW_MS ? BATCH_ROWS.slow : BATCH_ROWS.quick;
      for (const { place, transaction, footprint } of items) {
        const examined = classifier.examine(transaction, footprint, view);
        if (transaction.continues) return this.#spool(examined);
        if (this.#spooled.length > 0) await this.#drain(classifier);
        judged[place] = classifier.settle(examined);
      }
    }
    for (const one of judged) this.#sink(one);
  }

  /** The parts of a large transaction wait on disk for its verdict. */
  async #spool(part: Examined): Promise<void> {
    const file = join(this.#spoolDir, `part-${this.#spooled.length}`);
    this.#spooled.push(file);
    await writeFile(file, serialize(part), PRIVATE);
  }

  async #drain(classifier: Classifier): Promise<void> {
    for (const file of this.#spooled.splice(0)) {
      this.#sink(classifier.settle(deserialize(await readFile(file))));
      await rm(file);
    }
  }

  #afterGap({ database, changes }: LostTransaction): string | undefined {
    if (this.#barred.size === 0) return undefined;
    return changes.map(({ table }) => this.#barred.get(`${database}/${table.schema}.${table.name}`)).find(Boolean);
  }

  async #database(name: string): Promise<Database> {
    const database = this.#databases.get(name) ?? {
      classifier: new Classifier(),
      footprints: new Footprints(),
      receipts: (await this.#survivor?.receipts(name)) ?? new Set(),
    };
    this.#databases.set(name, database);
    return database;
  }

  async #learn(database: string, table: Table): Promise<void> {
    this.#constraints.set(
      table,
      this.#survivor ? await this.#survivor.constraints(database, table) : table.constraints,
    );
  }
}

function charactersIn({ changes }: LostTransaction): number {
  let total = 0;
  for (const { before, after } of changes) {
    total += STATEMENT_OVERHEAD;
    for (const image of [before, after]) {
      for (const column in image) total += column.length + (image[column]?.length ?? 0);
    }
  }
  return total;
}
