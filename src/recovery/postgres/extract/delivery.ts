import { formatLsn } from "../../../support/format.ts";
import type { ExtractSink, Gap, LostTransaction, RowChange } from "../../engine-recovery.ts";
import type { Tape } from "../heap/tape.ts";
import { ToastChunks } from "../heap/tuple.ts";
import type { Gaps } from "./gaps.ts";
import type { Change, PendingTransaction } from "./pending.ts";
import type { RowContext, RowPrinter } from "./rows.ts";
import type { Layout, Targets } from "./targets.ts";

const BATCH = { rows: 1000, bytes: 1 << 20 };
/** A larger transaction is delivered in parts. */
const PART = { rows: 10_000, bytes: 2 << 20 };

/** Prints committed transactions, and hands them to the sink in batches that share the scratch server's round trips. */
export class Delivery {
  readonly #sink: ExtractSink;
  readonly #gaps: Gaps;
  readonly #printer: RowPrinter;
  readonly #targets: Targets;
  readonly #tape: Tape;
  #batch: { pending: PendingTransaction; changes: RowChange[]; continues: boolean }[] = [];
  #rows = 0;
  #flushedBytes = 0;
  /** Gaps of the transaction in progress that went out with its earlier parts. */
  #reported = 0;

  constructor(sink: ExtractSink, gaps: Gaps, printer: RowPrinter, targets: Targets, tape: Tape) {
    this.#sink = sink;
    this.#gaps = gaps;
    this.#printer = printer;
    this.#targets = targets;
    this.#tape = tape;
  }

  async add(pending: PendingTransaction): Promise<void> {
    const printer = this.#printer;
    const context = { toast: new ToastChunks(), addGap: (gap: Gap) => pending.addGap(gap) };
    let changes: RowChange[] = [];
    let startBytes = printer.bytes;
    for (const [layout, change] of this.#withLargeValues(pending, context)) {
      if (changes.length >= PART.rows || printer.bytes - startBytes >= PART.bytes) {
        this.#batch.push({ pending, changes, continues: true });
        await this.flush();
        changes = [];
        startBytes = printer.bytes;
      }
      const printed = printer.print(layout, change, context);
      if (printed) changes.push(printed);
    }
    if (changes.length > 0 || pending.gaps) this.#batch.push({ pending, changes, continues: false });
    this.#rows += changes.length + 1;
    if (this.#rows >= BATCH.rows || printer.bytes - this.#flushedBytes >= BATCH.bytes) await this.flush();
  }

  async flush(): Promise<void> {
    await this.#printer.finish();
    for (const { pending, changes, continues } of this.#batch.splice(0)) {
      const id = `${pending.xid}`;
      const database = pending.catalog?.database.datname ?? (pending.database ? `${pending.database}` : "postgres");
      const gaps = [...(pending.gaps?.values() ?? [])];
      for (const gap of gaps.slice(this.#reported)) {
        this.#gaps.add({ ...gap, transaction: id, database, message: `transaction ${id}: ${gap.message}` });
      }
      this.#reported = continues ? gaps.length : 0;
      const transaction: LostTransaction = {
        id,
        database,
        position: formatLsn(pending.commitLsn),
        committedAt: new Date(pending.committedMs).toISOString(),
        incomplete: gaps.length > 0,
        changes,
      };
      if (continues) transaction.continues = true;
      await this.#sink.transaction(transaction);
    }
    this.#rows = 0;
    this.#flushedBytes = this.#printer.bytes;
  }

  /** Yields each change once its out-of-line values are at hand. They are logged before it, but after a delete. */
  *#withLargeValues(pending: PendingTransaction, { toast }: RowContext): Generator<[Layout, Change]> {
    let deleted: [Layout, Change] | undefined;
    for (const change of pending.changes()) {
      const target = this.#targets.at(change.target);
      if (target.kind === "toast") {
        const chunk = change.before || change.after;
        if (chunk) toast.add(target.relation, this.#tape.read(chunk));
      } else if (target.kind === "table") {
        if (deleted) yield deleted;
        deleted = change.op === "delete" ? [target, change] : undefined;
        if (!deleted) yield [target, change];
      }
    }
    if (deleted) yield deleted;
  }
}
