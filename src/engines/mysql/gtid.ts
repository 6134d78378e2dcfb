/** First and last number, both included. */
export type Interval = readonly [number, number];

/**
 * Transactions by origin, as sorted intervals. On MySQL an origin is `uuid` or `uuid:tag`. On MariaDB it is
 * `domain-server`, and only its last number is known, so it has one interval.
 */
export type GtidSet = ReadonlyMap<string, readonly Interval[]>;

/** What a server has committed, as it tells it. */
export interface History {
  /** MySQL's gtid_executed, or MariaDB's gtid_binlog_state. */
  readonly executed: string;
  /** MariaDB only: gtid_slave_pos, which also covers what it applied without logging it. */
  readonly applied?: string;
}

export interface Gtid {
  readonly origin: string;
  readonly number: number;
}

const MARIADB_GTID = /^(\d+-\d+)-(\d+)$/;
const isMariadb = (origin: string) => /^\d+-\d+$/.test(origin);
const domainOf = (origin: string) => origin.slice(0, origin.indexOf("-"));
const lastOf = (intervals: readonly Interval[] | undefined) => intervals?.at(-1)?.[1] ?? 0;

export function parseGtids(text: string): GtidSet {
  const set = new Map<string, Interval[]>();
  const add = (origin: string, interval: Interval) => {
    if (!set.get(origin)?.push(interval)) set.set(origin, [interval]);
  };
  for (const entry of text.toLowerCase().split(/[\s,]+/)) {
    const [, server, last] = MARIADB_GTID.exec(entry) ?? [];
    if (server) {
      add(server, [1, Number(last)]);
      continue;
    }
    const [uuid = "", ...parts] = entry.split(":");
    let origin = uuid;
    for (const part of parts) {
      const [, from, to = from] = /^(\d+)(?:-(\d+))?$/.exec(part) ?? [];
      if (from) add(origin, [Number(from), Number(to)]);
      else origin = `${uuid}:${part}`;
    }
  }
  return new Map([...set].map(([origin, intervals]) => [origin, merged(intervals)]));
}

function merged(intervals: Interval[]): Interval[] {
  const result: Interval[] = [];
  for (const [from, to] of intervals.toSorted((a, b) => a[0] - b[0])) {
    const last = result.at(-1);
    if (last && from <= last[1] + 1) result[result.length - 1] = [last[0], Math.max(last[1], to)];
    else result.push([from, to]);
  }
  return result;
}

export const gtidsOf = ({ executed, applied = "" }: History): GtidSet => parseGtids(`${executed},${applied}`);

/** MySQL's own notation. For MariaDB, `0-1-680..685`. */
export function formatGtids(set: GtidSet): string {
  const ranges = (intervals: readonly Interval[], dash: string) =>
    intervals.map(([from, to]) => (from === to ? `${from}` : `${from}${dash}${to}`)).join(":");
  return [...set]
    .map(([origin, intervals]) =>
      isMariadb(origin) ? `${origin}-${ranges(intervals, "..")}` : `${origin}:${ranges(intervals, "-")}`,
    )
    .join(",");
}

export const formatGtid = ({ origin, number }: Gtid) => formatGtids(new Map([[origin, [[number, number]]]]));

export function includes(set: GtidSet, { origin, number }: Gtid): boolean {
  return set.get(origin)?.some(([from, to]) => from <= number && number <= to) ?? false;
}

export function filterOrigins(set: GtidSet, keep: (origin: string) => boolean): GtidSet {
  return new Map([...set].filter(([origin]) => keep(origin)));
}

/** `author` is MySQL's server_uuid or MariaDB's server_id. */
export function isBy(origin: string, author: string): boolean {
  return isMariadb(origin) ? origin.endsWith(`-${author}`) : origin.split(":")[0] === author;
}

export function subtract(set: GtidSet, other: GtidSet): GtidSet {
  const entries = [...set].map(([origin, intervals]) => [origin, without(intervals, other.get(origin) ?? [])] as const);
  return new Map(entries.filter(([, intervals]) => intervals.length > 0));
}

function without(intervals: readonly Interval[], holes: readonly Interval[]): Interval[] {
  const left: Interval[] = [];
  let index = 0;
  for (let [from, to] of intervals) {
    for (let hole = holes[index]; hole && hole[0] <= to && from <= to; hole = holes[index]) {
      if (hole[0] > from) left.push([from, hole[0] - 1]);
      from = Math.max(from, hole[1] + 1);
      if (hole[1] <= to) index++;
    }
    if (from <= to) left.push([from, to]);
  }
  return left;
}

/** What `history` has and `other` lacks. On MariaDB an interval may span numbers that other origins took. */
export function missingFrom(other: History, history: History): GtidSet {
  const known = gtidsOf(other);
  const applied = lastByDomain(parseGtids(other.applied ?? ""));
  const own = gtidsOf(history);
  const missing = new Map(subtract(own, known));
  for (const [origin, intervals] of missing) {
    if (!isMariadb(origin) || known.has(origin)) continue;
    // A server forgets origins that it did not log, or that came before its backup, but not how far it got.
    const reached = applied.get(domainOf(origin)) ?? 0;
    if (lastOf(intervals) <= reached) missing.delete(origin);
    else missing.set(origin, [[reached + 1, lastOf(intervals)]]);
  }
  return missing;
}

function lastByDomain(set: GtidSet): Map<string, number> {
  const last = new Map<string, number>();
  for (const [origin, intervals] of set) {
    last.set(domainOf(origin), Math.max(last.get(domainOf(origin)) ?? 0, lastOf(intervals)));
  }
  return last;
}

/** MariaDB numbers transactions by domain, so there the origins of one domain count once. */
export function countGtids(set: GtidSet): number {
  const groups = new Map<string, Interval[]>();
  for (const [origin, intervals] of set) {
    const group = isMariadb(origin) ? domainOf(origin) : origin;
    groups.set(group, (groups.get(group) ?? []).concat(intervals));
  }
  return [...groups.values()].flatMap(merged).reduce((total, [from, to]) => total + to - from + 1, 0);
}

/**
 * How many transactions `history` has and `other` lacks. MariaDB does not tell where an origin that `other` never
 * saw began, so there it is an estimate: all since the nearest number that another origin is known to have.
 */
export function countMissing(missing: GtidSet, history: History): number {
  const own = [...gtidsOf(history)];
  const narrowed = [...missing].map(([origin, intervals]): [string, readonly Interval[]] => {
    const [[from, to] = [0, 0]] = intervals;
    if (!isMariadb(origin)) return [origin, intervals];
    const others = own.filter(([name]) => domainOf(name) === domainOf(origin) && !missing.has(name));
    const floors = others.map(([, known]) => lastOf(known) + 1);
    return [origin, [[Math.min(to, Math.max(from, ...floors)), to]]];
  });
  return countGtids(new Map(narrowed));
}

/** Grows with each commit by `author`, and with nothing else. */
export function countBy(set: GtidSet, author: string): number {
  return countGtids(filterOrigins(set, (origin) => isBy(origin, author)));
}
