import type { Drill, Kind } from "./record.ts";

/** A commit that the probe was told of. Times are monotonic. */
export interface Ack {
  readonly id: number;
  /** Absent for a write through the router. */
  readonly node?: string;
  readonly server: string;
  readonly sentAtMs: number;
  readonly atMs: number;
}

/** What was seen during a drill. */
export interface Trace {
  readonly kind: Kind;
  readonly node: string;
  readonly acks: readonly Ack[];
  /** The fault came between the start and the end of its command. */
  readonly faultAtMs: number;
  readonly injectedAtMs: number;
  /** Absent under an authority with no lease. */
  readonly ttlMs?: number;
  /** When the authority no longer named the old primary. */
  detectedAtMs?: number;
  successor?: string;
  /** Whether splitguard reads routers for the cluster, and when all of them had followed. */
  readonly hasRouters: boolean;
  routedAtMs?: number;
  /** While the fault was in place: when the old primary last refused a write, or was under a verified fence. */
  stoppedAtMs?: number;
}

function moments({ acks, successor, faultAtMs, hasRouters, routedAtMs }: Trace) {
  const promoted = acks.find(({ node, atMs }) => node !== undefined && node === successor && atMs > faultAtMs);
  const recovered = promoted && acks.find(({ node, server }) => node === undefined && server === promoted.server);
  return {
    promoted,
    // The router's writer may be the first to find the new primary.
    promotedAtMs: promoted && Math.min(promoted.atMs, recovered?.atMs ?? promoted.atMs),
    recoveredAtMs: recovered?.atMs,
    routedAtMs: hasRouters ? routedAtMs : recovered?.atMs,
  };
}

/** From when the old primary must refuse writes. */
function stopLimitMs(trace: Trace): number | undefined {
  return trace.ttlMs === undefined ? moments(trace).promotedAtMs : trace.injectedAtMs + trace.ttlMs;
}

function lateWrite(trace: Trace): Ack | undefined {
  const limitMs = stopLimitMs(trace) ?? Number.POSITIVE_INFINITY;
  return trace.acks.findLast(({ node, sentAtMs }) => node === trace.node && sentAtMs > limitMs);
}

/** The first thing that the drill still waits for, as the problem that it is if it never comes. */
export function awaited(trace: Trace): string | undefined {
  const { node, successor, detectedAtMs, kind, stoppedAtMs = 0 } = trace;
  const { promotedAtMs, recoveredAtMs, routedAtMs } = moments(trace);
  if (detectedAtMs === undefined) return `${node} still leads`;
  if (promotedAtMs === undefined) return "no other node has taken a write";
  if (recoveredAtMs === undefined) return `no write through the router has reached ${successor}`;
  if (routedAtMs === undefined) return `a router does not send writes to ${successor} alone`;
  const told = lateWrite(trace) || stoppedAtMs > (stopLimitMs(trace) ?? 0);
  return kind === "partition" && !told
    ? `${node} is silent, so it cannot be told whether it accepts writes`
    : undefined;
}

export function measure(trace: Trace): Pick<Drill, "seconds" | "problems"> {
  const { acks, node, successor, faultAtMs, detectedAtMs, ttlMs } = trace;
  const { promoted, promotedAtMs, recoveredAtMs, routedAtMs } = moments(trace);
  const between = (fromMs?: number, toMs?: number) =>
    fromMs === undefined || toMs === undefined ? undefined : Math.max(0, Math.round(toMs - fromMs)) / 1000;
  // Only a write that was sent after the successor's first commit proves that both took writes at once.
  const lastElsewhere = acks.findLast((ack) => ack.server !== promoted?.server && ack.node !== successor);
  const seconds = {
    detection: between(faultAtMs, detectedAtMs),
    promotion: between(detectedAtMs, promotedAtMs),
    propagation: between(promotedAtMs, routedAtMs),
    client_recovery: between(faultAtMs, recoveredAtMs),
    two_writers: between(promotedAtMs, lastElsewhere?.sentAtMs),
  };
  const problems: string[] = [];
  const late = trace.kind === "partition" && ttlMs !== undefined && lateWrite(trace);
  if (late) {
    const after = between(trace.injectedAtMs, late.sentAtMs);
    problems.push(`${node} accepted a write ${after} s after the fault, past the ttl of ${ttlMs / 1000} s`);
  }
  if (seconds.two_writers) problems.push(`two nodes accepted writes for ${seconds.two_writers} s`);
  return { seconds, problems };
}

export function countWrites(acks: readonly Ack[], survived: ReadonlySet<number>): Drill["writes"] {
  const lost = acks.filter(({ id }) => !survived.has(id));
  return {
    acknowledged: acks.length,
    lost: lost.length,
    lost_through_router: lost.filter(({ node }) => node === undefined).length,
  };
}
