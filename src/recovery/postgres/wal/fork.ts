import { PAGE_BYTES, roundDown, type WalLog, xidPrecedes } from "./log.ts";
import { WalReader } from "./reader.ts";
import { isCheckpoint, isCommit, readCheckpoint, type WalRecord } from "./record.ts";
import { Survey } from "./survey.ts";

export interface Comparison {
  /** The end of the last record that both logs have; absent when their first records differ. */
  sharedUpTo?: number;
  /** A shared record carries a time. Without one, two servers could have written the same bytes by chance. */
  proven: boolean;
  /** Both logs go on, with different records. */
  differ: boolean;
}

const bytesOf = ({ bytes, at, end }: WalRecord) => bytes.subarray(at, end);

export function compareLogs(ours: WalLog, theirs: WalLog, from: number): Comparison {
  const [a, b] = [new WalReader(ours, from), new WalReader(theirs, from)];
  const comparison: Comparison = { proven: false, differ: false };
  while (a.next() && b.next()) {
    comparison.differ = a.record.lsn !== b.record.lsn || !bytesOf(a.record).equals(bytesOf(b.record));
    if (comparison.differ) break;
    comparison.sharedUpTo = a.position;
    comparison.proven ||= isCommit(a.record) || isCheckpoint(a.record);
  }
  return comparison;
}

/**
 * Where decoding must start: at a checkpoint before the fork, since each page is logged whole on its first change
 * after one, and before the oldest transaction that outlived the fork. Failing that, as far back as the log goes.
 * `reach` makes the log begin at or before a position, if it can.
 */
export async function findStart(log: WalLog, fork: number, reach: (lsn: number) => Promise<boolean>): Promise<number> {
  let start = Math.max(log.start, roundDown(fork, log.segmentBytes));
  const { checkpoints, oldestLostXid, open } = new Survey(log, start, fork);
  const oldest = [...open].reduce((a, b) => (a === undefined || xidPrecedes(b, a) ? b : a), oldestLostXid);
  for (let found = checkpoints; ; ) {
    const usable = found.findLast(
      ({ redo, nextXid }) => redo <= fork && (oldest === undefined || !xidPrecedes(oldest, nextXid)),
    );
    if (usable) return (await reach(usable.redo)) ? roundDown(usable.redo, PAGE_BYTES) : log.start;
    if (start === 0 || !(await reach(start - log.segmentBytes))) return log.start;
    start -= log.segmentBytes;
    found = checkpointsInSegment(log, start);
  }
}

function checkpointsInSegment(log: WalLog, start: number): Survey["checkpoints"] {
  const reader = new WalReader(log, start);
  const found = [];
  while (reader.next() && reader.record.lsn < start + log.segmentBytes) {
    if (isCheckpoint(reader.record)) found.push(readCheckpoint(reader.record));
  }
  return found;
}
