import { Classifier, type Judged, receiptOf } from "./classify.ts";
import type { Survivor } from "./dialect.ts";
import type { Constraints, Gap, LostTransaction, Table } from "./engine-recovery.ts";
import { Footprints } from "./footprint.ts";
import { lookUp } from "./survivor-view.ts";

const BATCH_ROWS = 4000;
const BATCH_CHARACTERS = 8 << 20;
/** A transaction becomes one statement, which must fit in a string and in a server's packet. */
const MAX_TRANSACTION_CHARACTERS = 128 << 20;
const STATEMENT_OVERHEAD = 100;

export type JudgedSink = (judged: Judged[], constraintsOf: (table: Table) => Constraints | undefined) => Promise<void>;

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
  readonly #truncated = new Set<string>();
  #batch: { transaction: LostTransaction; obstacle?: string }[] = [];
  #rows = 0;
  #characters = 0;

  constructor(survivor: Survivor | undefined, sink: JudgedSink) {
    this.#survivor = survivor;
    this.#sink = sink;
  }

  /** Rows loaded after a TRUNCATE that is not replayed would land beside the rows that they replaced. */
  noteGap({ kind, database, table }: Gap): void {
    if (kind === "truncate") this.#truncated.add(`${database}/${table}`);
  }

  async add(transaction: LostTransaction): Promise<void> {
    if (transaction.changes.length === 0) return;
    const characters = charactersIn(transaction);
    const obstacle =
      characters > MAX_TRANSACTION_CHARACTERS
        ? "its transaction is over 128 MiB, too large to replay as one statement"
        : this.#afterTruncate(transaction);
    this.#batch.push({ transaction, obstacle });
    this.#rows += transaction.changes.length;
    this.#characters += characters;
    if (this.#rows >= BATCH_ROWS || this.#characters >= BATCH_CHARACTERS) await this.flush();
  }

  async flush(): Promise<void> {
    const batch = this.#batch;
    this.#batch = [];
    this.#rows = this.#characters = 0;
    const judged: Judged[] = [];
    const constraintsOf = (table: Table) => this.#constraints.get(table);
    for (const name of new Set(batch.map(({ transaction }) => transaction.database))) {
      const { classifier, footprints, receipts } = await this.#database(name);
      const items = [];
      for (const [place, { transaction, obstacle }] of batch.entries()) {
        if (transaction.database !== name) continue;
        for (const { table } of transaction.changes) if (!this.#constraints.has(table)) await this.#learn(name, table);
        const replayed = receipts.has(receiptOf(transaction));
        const footprint = footprints.of(replayed ? [] : transaction.changes, constraintsOf);
        for (const row of footprint.rows) {
          const absent = this.#survivor && !constraintsOf(row.change.table);
          row.obstacle ??= absent ? "the survivor lacks this table, or has other columns in it" : obstacle;
        }
        items.push({ place, transaction, footprint, replayed });
      }
      const asked = items.map(({ footprint }) => footprint);
      const view = this.#survivor && (await lookUp(this.#survivor, name, asked, (row) => classifier.untouched(row)));
      for (const { place, transaction, footprint, replayed } of items) {
        judged[place] = classifier.judge(transaction, footprint, view, replayed);
      }
    }
    await this.#sink(judged, constraintsOf);
  }

  #afterTruncate({ database, changes }: LostTransaction): string | undefined {
    if (this.#truncated.size === 0) return undefined;
    const hit = changes.find(({ table }) => this.#truncated.has(`${database}/${table.schema}.${table.name}`));
    return hit && `it follows a TRUNCATE of ${hit.table.schema}.${hit.table.name}, which is not replayed`;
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
