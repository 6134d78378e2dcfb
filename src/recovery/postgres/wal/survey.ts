import { formatLsn } from "../../../support/format.ts";
import type { Gap } from "../../engine-recovery.ts";
import { RelationFiles } from "./files.ts";
import { PAGE_BYTES, roundDown, type WalLog, xidPrecedes } from "./log.ts";
import { type LogProblem, WalReader } from "./reader.ts";
import {
  HEAP2_MULTI_INSERT,
  HeapOp,
  isAbort,
  isCheckpoint,
  isCommit,
  isRunningXacts,
  oldBlockOf,
  oldItemOf,
  Rmgr,
  readCheckpoint,
  readOutcome,
  type WalRecord,
  XactOp,
} from "./record.ts";

/** pg_statistic, pg_statistic_ext_data and their TOAST tables: all that ANALYZE writes. */
export const STATISTICS_RELATIONS = new Set([2619, 2840, 3429, 3430]);
export const PROGRESS_BYTES = 16 << 20;

/** Four bytes for each transaction id, where a Map would take forty. */
class XidTable {
  readonly #pages = new Map<number, Uint32Array>();

  get(xid: number): number {
    return this.#pages.get(xid >>> 12)?.[xid & 0xfff] ?? 0;
  }

  set(xid: number, value: number): void {
    const page = this.#pages.get(xid >>> 12) ?? new Uint32Array(0x1000);
    page[xid & 0xfff] = value;
    this.#pages.set(xid >>> 12, page);
  }
}

/** Below the first ordinary transaction id. */
const COMMITTED_BEFORE_FORK = 1;

/** A first reading of a log: how far it is sound, and which transactions committed after the fork. */
export class Survey {
  readonly from: number;
  readonly fork: number;
  /** The end of the last sound record. */
  readonly end: number;
  readonly major: number;
  readonly problem?: LogProblem;
  readonly files = new RelationFiles();
  readonly checkpoints: { redo: number; nextXid: number }[] = [];
  /** Transactions that wrote rows and have not ended. */
  readonly open = new Set<number>();
  /** Transactions that are prepared and have not ended, with the position of that record. */
  readonly prepared = new Map<number, number>();
  /** Transactions that were prepared on both sides, and committed on this one. */
  readonly preparedBeforeFork = new Set<number>();
  /** Databases in which a core catalog moved to a new file after the fork. */
  readonly remapped = new Set<number>();
  /** Commits after the fork that changed more than statistics. */
  commits = 0;
  oldestLostXid?: number;
  /** This transaction and all later ones began after `from`. */
  horizon?: number;
  readonly #outcomes = new XidTable();
  readonly #remapping = new Map<number, number>();

  constructor(log: WalLog, from: number, fork: number, progress?: (done: number, total: number) => void) {
    this.from = from;
    this.fork = fork;
    const reader = new WalReader(log, from);
    let reported = from;
    while (reader.next()) {
      this.#note(reader.record, reader.major);
      if (reader.position - reported < PROGRESS_BYTES) continue;
      reported = reader.position;
      progress?.(reported - from, log.end - from);
    }
    this.end = reader.position;
    this.major = reader.major;
    this.problem = reader.problem;
  }

  /** The top-level transaction with which `xid` committed after the fork, or 0. */
  lostWith(xid: number): number {
    const outcome = this.#outcomes.get(xid);
    return outcome === COMMITTED_BEFORE_FORK ? 0 : outcome;
  }

  committedBeforeFork(xid: number): boolean {
    return this.#outcomes.get(xid) === COMMITTED_BEFORE_FORK;
  }

  mayHaveBegunEarlier(xid: number): boolean {
    return this.horizon === undefined || xidPrecedes(xid, this.horizon);
  }

  #note(record: WalRecord, major: number): void {
    const { rmgr, op, bytes, mainAt } = record;
    if (rmgr === Rmgr.heap) {
      const modifies = op === HeapOp.delete || op === HeapOp.update || op === HeapOp.hotUpdate;
      if (modifies || op === HeapOp.insert) this.#noteWrite(record, modifies);
      if (modifies || op === HeapOp.inplace) this.files.revisited.add(oldBlockOf(record), oldItemOf(record));
    } else if (rmgr === Rmgr.heap2) {
      if (op === HEAP2_MULTI_INSERT) this.#noteWrite(record, false);
    } else if (isCommit(record) || isAbort(record)) this.#noteOutcome(record, major);
    else if (rmgr === Rmgr.xact && op === XactOp.prepare) this.prepared.set(bytes.readUInt32LE(mainAt + 8), record.lsn);
    else if (rmgr === Rmgr.relmap) this.#remapping.set(record.xid, bytes.readUInt32LE(mainAt));
    else if (isRunningXacts(record)) this.#noteHorizon(bytes.readUInt32LE(mainAt + 12));
    else if (isCheckpoint(record)) {
      const checkpoint = readCheckpoint(record);
      this.checkpoints.push(checkpoint);
      if (checkpoint.redo >= this.from) this.#noteHorizon(checkpoint.nextXid);
    }
  }

  #noteHorizon(nextXid: number): void {
    if (this.mayHaveBegunEarlier(nextXid)) this.horizon = nextXid;
  }

  #noteWrite(record: WalRecord, modifies: boolean): void {
    const file = this.files.add(record.block(0));
    file.modified ||= modifies;
    if (!STATISTICS_RELATIONS.has(file.filenode)) this.open.add(record.xid);
  }

  #noteOutcome(record: WalRecord, major: number): void {
    const { xid, subxids, database } = readOutcome(record, major);
    const preparedAt = this.prepared.get(xid) ?? 0;
    this.prepared.delete(xid);
    let wrote = this.open.delete(xid);
    for (const subxid of subxids) wrote = this.open.delete(subxid) || wrote;
    if (!isCommit(record)) return;
    const lost = record.lsn >= this.fork;
    const outcome = lost ? xid : COMMITTED_BEFORE_FORK;
    this.#outcomes.set(xid, outcome);
    for (const subxid of subxids) this.#outcomes.set(subxid, outcome);
    if (!lost) return;
    const twoPhase = record.op === XactOp.commitPrepared;
    if (wrote || twoPhase) this.commits++;
    if (twoPhase && preparedAt < this.fork) this.preparedBeforeFork.add(xid);
    if (this.#remapping.get(xid) === database) this.remapped.add(database);
    if (this.oldestLostXid === undefined || xidPrecedes(xid, this.oldestLostXid)) this.oldestLostXid = xid;
  }
}

/** Damage before the fork only costs context, so the survey starts again beyond it. */
export function surveySoundLog(
  log: WalLog,
  start: number,
  fork: number,
  progress?: (done: number, total: number) => void,
): Survey {
  const forkPage = roundDown(fork, PAGE_BYTES);
  for (let from = start; ; ) {
    const survey = new Survey(log, from, fork, progress);
    const { problem } = survey;
    if (!problem || problem.lsn >= forkPage || problem.kind === "unknown-version") return survey;
    const unit = problem.kind === "missing-log" ? log.segmentBytes : PAGE_BYTES;
    from = Math.min(forkPage, roundDown(problem.lsn, unit) + unit);
  }
}

/** The parts of the log after the fork that could not be read. */
export function logGaps(log: WalLog, { from, fork, problem }: Survey): Gap[] {
  const gaps: Gap[] = [];
  if (from > fork) {
    const message = `the log from the fork at ${formatLsn(fork)} to ${formatLsn(from)} was gone before it could be saved`;
    gaps.push({ kind: "missing-log", message });
  }
  if (problem) {
    gaps.push({ kind: problem.kind, message: `${problem.message}; the log up to ${formatLsn(log.end)} is unread` });
  }
  return gaps;
}

export function preparedGaps({ prepared, fork }: Survey): Gap[] {
  return [...prepared]
    .filter(([, lsn]) => lsn >= fork)
    .map(([xid, lsn]) => ({
      kind: "prepared-transaction",
      transaction: `${xid}`,
      message: `transaction ${xid} was prepared at ${formatLsn(lsn)} and never finished; the survivor does not have it`,
    }));
}
