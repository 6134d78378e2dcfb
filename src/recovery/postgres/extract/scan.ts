import { formatLsn } from "../../../support/format.ts";
import type { Gap, Progress } from "../../engine-recovery.ts";
import { SchemaChanges } from "../catalog/schema-changes.ts";
import { HeapDecoder, type Operation } from "../heap/decoder.ts";
import type { Ref, Tape } from "../heap/tape.ts";
import type { RelationFile } from "../wal/files.ts";
import type { WalLog } from "../wal/log.ts";
import { WalReader } from "../wal/reader.ts";
import { commitTime, isCommit, Rmgr, readOutcome, type WalRecord } from "../wal/record.ts";
import { PROGRESS_BYTES, type Survey } from "../wal/survey.ts";
import { type Catalogs, readCatalogChange } from "./catalogs.ts";
import { PendingTransaction } from "./pending.ts";
import { Targets } from "./targets.ts";

/** The second reading of a log: it gathers the tuples of the transactions that the survey found lost. */
export class Scan {
  readonly targets = new Targets();
  readonly #survey: Survey;
  readonly #catalogs: Catalogs;
  readonly #tape: Tape;
  readonly #pending = new Map<number, PendingTransaction>();

  constructor(survey: Survey, catalogs: Catalogs, tape: Tape) {
    this.#survey = survey;
    this.#catalogs = catalogs;
    this.#tape = tape;
  }

  /** In commit order. The catalog stands as of the commit while a transaction is out. */
  *transactions(log: WalLog, progress: Progress): Generator<PendingTransaction> {
    const { from, end, fork, files, major } = this.#survey;
    const decoder = new HeapDecoder(this.#tape, files, () => true, this.#change.bind(this));
    const reader = new WalReader({ ...log, end }, from, { checksums: false });
    const { record } = reader;
    for (let reported = from; reader.next(); ) {
      decoder.apply(record);
      if (record.rmgr === Rmgr.generic || record.rmgr >= Rmgr.custom) this.#foreignRecord(record);
      else if (isCommit(record) && record.lsn >= fork) {
        const transaction = this.#commit(readOutcome(record, major).xid, record);
        if (transaction) yield transaction;
      }
      if (record.lsn - reported < PROGRESS_BYTES) continue;
      reported = record.lsn;
      progress("decoding WAL", reported - from, end - from);
    }
    if (reader.problem) throw reader.problem;
  }

  #transaction(xid: number): PendingTransaction {
    let transaction = this.#pending.get(xid);
    if (!transaction) {
      transaction = new PendingTransaction(xid, this.#tape);
      this.#pending.set(xid, transaction);
    }
    return transaction;
  }

  #change(xid: number, file: RelationFile, op: Operation, before: Ref, after: Ref): void {
    const top = this.#survey.lostWith(xid);
    if (!top) return;
    const transaction = this.#transaction(top);
    const catalog = this.#catalogs.of(file.database);
    if (file.database) {
      transaction.database = file.database;
      transaction.catalog = catalog;
    }
    if (!catalog) {
      const message = `rows of database ${file.database} cannot be read: ${this.#catalogs.whyNot(file.database)}`;
      transaction.addGap({ kind: "missing-catalog", message });
      return;
    }
    const index = this.targets.indexOf(file, catalog);
    const target = this.targets.at(index);
    if (target.kind === "table" || target.kind === "toast") transaction.add(index, op, before, after);
    else if (target.kind === "gap") transaction.addGap(target.gap);
    else if (target.kind === "catalog") {
      const rows = readCatalogChange(catalog, target.relation.oid, this.#tape, op, before, after);
      catalog.redo(...rows);
      transaction.schemaChanges ??= new SchemaChanges();
      transaction.schemaChanges.note(catalog, target.relation, ...rows);
    }
  }

  /** Extensions log in forms of their own. That matters for a table, and not for an index. */
  #foreignRecord(record: WalRecord): void {
    const top = this.#survey.lostWith(record.xid);
    if (!top) return;
    const block = record.block(0);
    const catalog = record.blockCount ? this.#catalogs.of(block.database) : undefined;
    const relation = catalog?.relationIn({ ...block, modified: false });
    if (catalog && relation?.relkind !== "r") return;
    const table = relation && catalog?.nameOf(relation);
    const message = `an extension logged changes${table ? ` to ${table}` : ""} in its own form (manager ${record.rmgr})`;
    this.#transaction(top).addGap({ kind: "unsupported-record", table, message });
  }

  #commit(xid: number, record: WalRecord): PendingTransaction | undefined {
    const gaps: Gap[] = [];
    if (this.#survey.mayHaveBegunEarlier(xid)) {
      const message = `it may have begun before the saved log does, at ${formatLsn(this.#survey.from)}`;
      gaps.push({ kind: "partial-transaction", message });
    }
    if (this.#survey.preparedBeforeFork.has(xid)) {
      const message = "it was prepared before the fork, so finish it on the survivor with COMMIT PREPARED";
      gaps.push({ kind: "prepared-transaction", message });
    }
    const transaction = gaps.length > 0 ? this.#transaction(xid) : this.#pending.get(xid);
    if (!transaction) return undefined;
    this.#pending.delete(xid);
    for (const gap of [...gaps, ...(transaction.schemaChanges?.gaps() ?? [])]) transaction.addGap(gap);
    transaction.commitLsn = record.lsn;
    transaction.committedMs = commitTime(record);
    return transaction;
  }
}
