import type { SeenNode } from "./picture.ts";
import type { Reconciliation } from "./reconciliation.ts";
import { follows, nothingDiverged } from "./standpoint.ts";

/** How the outcome of a job changes an incident's record. */

const MAX_GAPS = 20;
/** A gap may come from a passing fault, so a copy that has one is tried this often before it counts as final. */
const TRIES_WITH_GAPS = 3;
const LOST_RACE = "lost-race";

interface NamedGap {
  kind: string;
  message: string;
}

export interface Copy {
  node: SeenNode;
  survivor: SeenNode;
  /** Commits on the node had stopped, and the survivor was promoted, before the copy began. */
  afterLastCommit: boolean;
  fork?: string;
  commits: Record<string, number>;
  gaps: NamedGap[];
}

function gapLines(gaps: NamedGap[], total = gaps.length): string[] {
  const lines = gaps.slice(0, MAX_GAPS).map(({ kind, message }) => `${kind}: ${message}`);
  return total > lines.length ? [...lines, `and ${total - lines.length} more`] : lines;
}

/** What must be remembered of both sides to tell later whether the node was rewound, or took the lead back. */
export function sidesOf(record: Reconciliation, { server: node }: SeenNode, { server: survivor }: SeenNode) {
  const led = survivor.role === "primary";
  return {
    timeline: node.role === "primary" ? node.timeline : record.timeline,
    survivor_timeline: led ? survivor.timeline : record.survivor_timeline,
    survivor_led: led || record.survivor_led,
  };
}

export function withCopy(record: Reconciliation, copy: Copy, instance: string, at: string): Reconciliation {
  const { node, survivor, afterLastCommit, fork, commits } = copy;
  const { role, transactions } = node.server;
  const rewound = follows(node, survivor);
  const gaps = gapLines(copy.gaps);
  // After a rewind, a node that lost writes looks just like one that never diverged.
  if (rewound && fork === undefined && gaps.length === 0) {
    gaps.push(`${LOST_RACE}: ${node.name} already followed ${survivor.name} when its log was last copied`);
  }
  const tries = afterLastCommit ? (record.copied?.tries ?? 0) + 1 : 0;
  const final = afterLastCommit && (gaps.length === 0 || rewound || tries >= TRIES_WITH_GAPS);
  const next: Reconciliation = {
    evidence: "verified",
    instance,
    final,
    turned_to: record.turned_to,
    ...sidesOf(record, node, survivor),
    copied: {
      at,
      survivor: survivor.name,
      role,
      transactions,
      tries,
      gaps: gaps.length,
    },
    fork,
    commits,
    gaps,
    waiting_since: final ? at : undefined,
  };
  if (!nothingDiverged(next, node.name)) return next;
  return {
    ...next,
    lost: { transactions: 0, rows: 0, conflicts: 0, held: 0 },
    outstanding: { transactions: 0, replayable: 0 },
  };
}

type Counts = Record<"total" | "clean" | "same" | "conflict" | "held" | "unchecked", number>;

interface Recovered {
  transactions: Counts;
  rows: Counts;
  gaps: NamedGap[];
  gap_count: number;
  /** Updates with the same result on both sides. Only a person can tell a retry from a lost increment. */
  coinciding?: number;
}

export function withRecovery(
  record: Reconciliation,
  { transactions, rows, gaps, gap_count, coinciding = 0 }: Recovered,
  recoveryDir: string,
): Reconciliation {
  const unfinished =
    record.final || gap_count > 0 ? [] : [`${LOST_RACE}: the node went out of reach before its last copy`];
  return {
    ...record,
    gaps: [
      ...new Set([
        ...record.gaps.filter((gap) => gap.startsWith(LOST_RACE)),
        ...unfinished,
        ...gapLines(gaps, gap_count),
      ]),
    ],
    recovery_dir: recoveryDir,
    lost: { transactions: transactions.total, rows: rows.total, conflicts: rows.conflict, held: rows.held },
    outstanding: {
      transactions: transactions.total - transactions.same + coinciding,
      replayable: transactions.clean + transactions.unchecked,
    },
    stale: undefined,
    error: undefined,
  };
}

export function withReplay(
  record: Reconciliation,
  done: { applied: number; already: number },
  at: string,
): Reconciliation {
  const transactions = (record.outstanding?.transactions ?? 0) - done.applied - done.already;
  return { ...record, outstanding: { transactions, replayable: 0 }, replayed_at: at, error: undefined };
}
