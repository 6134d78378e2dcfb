import type { Role } from "./snapshot.ts";

export type ReconcileKind = "replay" | "release" | "rebuild";

/** How far an incident has come after its detection: evidence, recovery and rejoin. Times are ISO 8601. */
export interface Reconciliation {
  /** `unavailable`: there is no login for it, or the node has not been reachable. */
  evidence: "copying" | "verified" | "failed" | "unavailable";
  /** The splitguard instance whose disk holds `evidence_dir`. */
  instance?: string;
  /** The copy was topped up after commits had stopped, so nothing more can diverge. */
  final?: boolean;
  /** The two sides at the last copy. */
  copied?: { at: string; survivor: string; role: Role; transactions?: number; tries: number; gaps: number };
  /** The node's timeline as a primary, and the survivor's. */
  timeline?: number;
  survivor_timeline?: number;
  /** The survivor was seen as a primary, so it may have writes of its own. */
  survivor_led?: boolean;
  /** The incident that was opened for the survivor, when this node took the lead back. */
  turned_to?: string;
  /** Where the histories part: an LSN or a GTID set. */
  fork?: string;
  /** Commits since the fork, by node. */
  commits?: Record<string, number>;
  /** Whatever keeps the result from being complete. */
  gaps: string[];
  /** Holds rows.jsonl, replay.sql, summary.json and report.html. */
  recovery_dir?: string;
  /** `conflicts` and `held` count rows that a replay leaves out. */
  lost?: { transactions: number; rows: number; conflicts: number; held: number };
  /** Lost transactions that the survivor still lacks, and how many of those a replay would try. */
  outstanding?: { transactions: number; replayable: number };
  /** A person asked for a new comparison. */
  stale?: boolean;
  /** The term in which each kind of plan was last offered. It is not offered again there unless a person asks. */
  offered?: Partial<Record<ReconcileKind, string>>;
  /** The approved plan whose work has begun. */
  started_plan?: string;
  /** Since when the node has had every chance to rejoin by itself. */
  waiting_since?: string;
  uploaded_at?: string;
  replayed_at?: string;
  /** When its fence came off the demoted node. What the node writes after that belongs to another incident. */
  released_at?: string;
  rejoined_at?: string;
  /** It came to lead before it was seen to follow the survivor. A replay could double the writes that it kept. */
  led_unseen?: boolean;
  /** The person was told how to bring its agent back. */
  advised?: boolean;
  error?: string;
}
