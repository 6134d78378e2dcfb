export const PAGE_BYTES = 8192;
const LOW = 2 ** 32;

/** A timeline, and the position at which it branched from its parent. */
export interface Timeline {
  id: number;
  begin: number;
}

/** The segment files in one folder, which hold one server's log from `start` up to `end`. */
export interface WalLog {
  dir: string;
  segmentBytes: number;
  /** Oldest first. */
  timelines: Timeline[];
  start: number;
  end: number;
}

const hex = (value: number, digits: number) => value.toString(16).toUpperCase().padStart(digits, "0");

export function parseLsn(text: string): number {
  const [, high, low] = /^([0-9A-F]{1,8})\/([0-9A-F]{1,8})$/i.exec(text) ?? [];
  if (!high || !low) throw new Error(`${text} is not a WAL position`);
  return Number.parseInt(high, 16) * LOW + Number.parseInt(low, 16);
}

// Buffer's own readers check their arguments, which costs more than the reading. Past the end these read zeros.
export const uint16 = (bytes: Buffer, at: number) => (bytes[at] as number) | ((bytes[at + 1] as number) << 8);

export const uint32 = (bytes: Buffer, at: number) => (uint16(bytes, at) | (uint16(bytes, at + 2) << 16)) >>> 0;

export const readLsn = (bytes: Buffer, at: number) => uint32(bytes, at + 4) * LOW + uint32(bytes, at);

export const roundDown = (lsn: number, unit: number) => lsn - (lsn % unit);

export const pageHeaderBytes = ({ segmentBytes }: WalLog, page: number) => (page & (segmentBytes - 1) ? 24 : 40);

export const historyName = (timeline: number) => `${hex(timeline, 8)}.history`;

/** A new timeline's first segment repeats its parent's part, so a segment belongs to the timeline on which it ends. */
export function timelineOfSegment({ timelines, segmentBytes }: WalLog, lsn: number): number {
  const segmentEnd = roundDown(lsn, segmentBytes) + segmentBytes;
  return timelines.findLast(({ begin }) => begin < segmentEnd)?.id ?? 1;
}

export function segmentName(log: WalLog, lsn: number): string {
  const number = Math.floor((lsn % LOW) / log.segmentBytes);
  return hex(timelineOfSegment(log, lsn), 8) + hex(Math.floor(lsn / LOW), 8) + hex(number, 8);
}

export function segmentStart(name: string, segmentBytes: number): number {
  return Number.parseInt(name.slice(8, 16), 16) * LOW + Number.parseInt(name.slice(16, 24), 16) * segmentBytes;
}

/** Each line of a history file names an ancestor and the position at which it ended. */
export function parseHistory(current: number, history: string): Timeline[] {
  const timelines: Timeline[] = [];
  let begin = 0;
  for (const [, id = "", end = ""] of history.matchAll(/^\s*(\d+)\s+(\S+)/gm)) {
    timelines.push({ id: Number(id), begin });
    begin = parseLsn(end);
  }
  return [...timelines, { id: current, begin }];
}

/** Where two histories part. The logs may have parted earlier, and even if the histories are equal. */
export function historyFork(ours: Timeline[], theirs: Timeline[]): number | undefined {
  for (let i = 0; i < Math.max(ours.length, theirs.length); i++) {
    const [a, b] = [ours[i], theirs[i]];
    if (a?.id !== b?.id || a?.begin !== b?.begin) return Math.min(a?.begin ?? Infinity, b?.begin ?? Infinity);
  }
  return undefined;
}

/** Transaction ids wrap around. */
export const xidPrecedes = (a: number, b: number) => ((a - b) | 0) < 0;
