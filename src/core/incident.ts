import type { Reconciliation } from "./reconciliation.ts";
import type { FenceMarker } from "./snapshot.ts";

export type { Reconciliation };

/** The ten safety rules. These names appear in logs, incidents, metrics and docs. */
export const RULES = [
  "quorum",
  "not-the-leader",
  "member",
  "seen",
  "successor",
  "fresh",
  "verified",
  "evidence-first",
  "bounded",
  "reversible",
] as const;
export type Rule = (typeof RULES)[number];

export type Mode = "observe" | "approve" | "auto";

export interface GuardResult {
  rule: Rule;
  /** `ask`: only a person may go on. `refuse`: nobody may. */
  outcome: "pass" | "ask" | "refuse";
  reason: string;
}

/** One node's trouble, as journalled and as served by the API. Times are ISO 8601. */
export interface Incident {
  id: string;
  cluster: string;
  /** The node to fence. */
  node: string;
  address: string;
  /** The node that rightfully leads, once there is one. */
  survivor?: string;
  opened_at: string;
  closed_at?: string;
  /** `resolved` by splitguard, or `closed` by a person. */
  outcome?: "resolved" | "closed";
  /** The row of the verdict table that matched, and one plain sentence on it. */
  verdict: { row: string; certain: boolean; summary: string };
  /** Both sides as they were at the last verdict. */
  sides: Side[];
  guards: GuardResult[];
  /** The latest plan. At most one is alive. */
  plan?: Plan;
  fence?: FenceRecord;
  reconciliation?: Reconciliation;
  evidence_dir?: string;
  events: IncidentEvent[];
}

export interface Side {
  node: string;
  role: "primary" | "standby" | "unknown";
  holds_lease: boolean;
  timeline?: number;
  position_bytes?: number;
}

export interface Plan {
  /** An approval names this id, and counts for this plan only. */
  id: string;
  /** `release` lets the node's agent back in, which then rewinds it. */
  kind: "fence" | "release" | "rebuild" | "replay";
  term: string;
  /** What will be done, one sentence per step. */
  steps: string[];
  /** Why a person is asked. */
  reason: string;
  destructive: boolean;
  /** `observed`: what would have been done, in observe mode. `void`: its term or its cause has ended. */
  status: "observed" | "waiting" | "approved" | "rejected" | "done" | "failed" | "void";
  expires_at: string;
  approvals_required: number;
  approvals: { actor: string; at: string }[];
}

export interface FenceRecord {
  /** `armed`: journalled ahead of a lease expiry that has not come yet. Nothing was changed. */
  status: "armed" | "intended" | "verified" | "failed" | "lifted";
  kind: FenceMarker["kind"];
  term: string;
  /** Set when no person ordered or approved it; such fences count against the bounds. */
  automatic: boolean;
  started_at: string;
  /** The layers that were started and not yet undone, in order. */
  layers: string[];
  /** The layer whose effect was observed. */
  verified_by?: string;
  /** The node's transaction count when the fence was verified. A change is a breach. */
  transactions?: number;
  /** The node's settings before the fence. */
  previous?: Record<string, string | null>;
  /** How to lift the fence with no splitguard at all. */
  undo?: string;
  error?: string;
}

export interface IncidentEvent {
  at: string;
  /** `splitguard`, a token's name, or `slack:<user id>`. */
  actor: string;
  kind: string;
  /** Plain text. Never a row value or a secret. */
  message: string;
}

/** Suspends automatic action. The cluster `*` is the whole fleet. */
export interface Hold {
  cluster: string;
  until: string;
  reason: string;
  actor: string;
}

export type IncidentState =
  | "open"
  | "observed"
  | "awaiting_approval"
  | "rejected"
  | "fencing"
  | "fenced"
  | "fence_failed"
  | "reconciling"
  | "resolved"
  | "closed";

/** The fence was verified, and no breach has called for another since. */
export function fenceHolds({ fence, plan }: Incident): boolean {
  const calledForAgain = plan?.kind === "fence" && ["waiting", "approved", "observed"].includes(plan.status);
  return fence?.status === "verified" && !calledForAgain;
}

export function stateOf({ outcome, plan, fence, reconciliation }: Incident): IncidentState {
  if (outcome) return outcome;
  if (plan?.status === "waiting") return "awaiting_approval";
  if (fence?.status === "verified") return "fenced";
  if (fence?.status === "failed") return "fence_failed";
  if (fence?.status === "intended") return "fencing";
  if (plan?.kind === "fence" && (plan.status === "observed" || plan.status === "rejected")) return plan.status;
  return reconciliation ? "reconciling" : "open";
}

/** Some part of the fence may be in place. */
export function fenceMayBeUp({ fence }: Incident): boolean {
  return fence !== undefined && fence.status !== "lifted" && fence.status !== "armed";
}
