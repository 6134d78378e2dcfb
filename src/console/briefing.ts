import { fenceHolds, type Incident, type IncidentState, type Plan, type Side, stateOf } from "../core/incident.ts";
import type { NodeRow } from "../http/views.ts";
import { formatLsn } from "../support/format.ts";
import { counted } from "../support/words.ts";

/**
 * An incident in the words that the console and Slack share. Everything here is plain text, and none of it is taken
 * from recovery's errors, which may quote a row.
 */

/** `bad`: writes may be getting lost now. `warn`: they are not, but work remains. */
export type Tone = "bad" | "warn" | "good" | "quiet";

const STATES: Record<IncidentState, [label: string, tone: Tone]> = {
  open: ["Open", "warn"],
  observed: ["Observed, not fenced", "bad"],
  awaiting_approval: ["Needs approval", "bad"],
  rejected: ["Fence rejected", "warn"],
  fencing: ["Fencing", "bad"],
  fenced: ["Fenced", "warn"],
  fence_failed: ["Fence failed", "bad"],
  reconciling: ["Reconciling", "warn"],
  resolved: ["Resolved", "good"],
  closed: ["Closed", "quiet"],
};

export function statusOf(incident: Incident): { label: string; tone: Tone } {
  const state = stateOf(incident);
  const [label, tone] = STATES[state];
  const { plan } = incident;
  const onlyCleanUp = state === "awaiting_approval" && plan?.kind !== "fence";
  return onlyCleanUp ? { label: `Needs approval to ${plan?.kind}`, tone: "warn" } : { label, tone };
}

export function waitingPlan({ plan, outcome }: Incident): Plan | undefined {
  return plan?.status === "waiting" && !outcome ? plan : undefined;
}

/** Verdicts that are not certain, yet cast no doubt on the lease. */
const LEASE_STANDS = ["by-hand", "fence-found", "former-primary-unseen"];

/** Who rightfully leads, and how sure that is. */
export function leadershipLine(incident: Incident): string {
  const { survivor, sides, verdict, node, outcome, fence, reconciliation } = incident;
  const holder = sides.find((side) => side.holds_lease)?.node;
  if (reconciliation?.turned_to) return `${node} took the lead back: see incident ${reconciliation.turned_to}.`;
  // Leadership may have moved since, and an incident that is over does not follow it.
  if (outcome || fence?.status === "lifted") {
    return survivor === undefined ? "No other node took over." : `${survivor} was the side to keep.`;
  }
  if (survivor === undefined) {
    return holder === undefined ? "No successor has been seen yet." : `${holder} holds the lease.`;
  }
  if (holder !== survivor) {
    const chosen = fence?.status === "verified";
    return chosen
      ? `${survivor} was kept; no lease says so.`
      : `No lease settles it. Keeping ${survivor} is only a suggestion.`;
  }
  return verdict.certain || LEASE_STANDS.includes(verdict.row)
    ? `${survivor} leads: it holds the lease.`
    : `${survivor} holds the lease, but here that does not settle it. Check it against ${node}.`;
}

/** What splitguard did to the node. */
export function actionLine(incident: Incident): string {
  const { node, fence, plan, outcome } = incident;
  const how = fence?.automatic ? "automatically" : "as a person decided";
  if (fenceHolds(incident)) return `Fenced ${node} ${how}, and verified it (${fence?.verified_by}).`;
  if (fence?.status === "verified") return `The fence on ${node} no longer holds, and has not been set again.`;
  if (fence?.status === "failed") return `The fence on ${node} failed, so it may still accept writes: ${fence.error}`;
  if (fence?.status === "intended") return `Is fencing ${node}; not verified yet.`;
  if (fence?.status === "lifted") return `The fence on ${node} was lifted.`;
  if (outcome) return `${node} was not fenced.`;
  if (plan?.status === "observed") return `Nothing: it would fence ${node}, but the mode is observe.`;
  if (plan?.kind === "fence" && plan.status === "rejected") return `Nothing: the fence on ${node} was rejected.`;
  return plan?.kind === "fence" && plan.status === "waiting"
    ? `It has not fenced ${node}, and waits for a person.`
    : `${node} is not fenced.`;
}

/** What became of the divergent writes. Unknown and incomplete never read as "none lost". */
export function lossLine({ reconciliation }: Incident): string | undefined {
  if (!reconciliation) return undefined;
  const { evidence, lost, gaps, replayed_at, rejoined_at } = reconciliation;
  const saved = {
    copying: "The divergent log is being copied.",
    verified: "The divergent log is saved and verified.",
    failed: "The divergent log could not be saved.",
    unavailable: "No divergent log is available.",
  }[evidence];
  const count = lost && `${counted(lost.rows, "row")} in ${counted(lost.transactions, "transaction")}`;
  const attention = lost?.conflicts || lost?.held ? ` (${lost.conflicts} in conflict, ${lost.held} held)` : "";
  const loss = !count
    ? "Lost rows: unknown."
    : gaps.length > 0
      ? `Lost rows: incomplete, with ${counted(gaps.length, "gap")}; at least ${count}${attention}.`
      : `Lost: ${count}${attention}.`;
  return [loss, saved, replayed_at && "A replay has run.", rejoined_at && "The node has rejoined."]
    .filter(Boolean)
    .join(" ");
}

export function commitsLine({ reconciliation }: Incident, node: string): string {
  const commits = reconciliation?.commits?.[node];
  return typeof commits === "number"
    ? `${counted(commits, "commit")} since the fork`
    : "commits since the fork unknown";
}

export function sideFacts({ role, holds_lease, timeline, position_bytes }: Side): string[] {
  return [
    role === "unknown" ? "not seen" : role,
    holds_lease ? "holds the lease" : "no lease",
    ...(timeline === undefined ? [] : [`timeline ${timeline}`]),
    ...(position_bytes === undefined ? [] : [formatLsn(position_bytes)]),
  ];
}

/** What approving does, short enough for a button. */
export function planTitle({ node }: Incident, { kind }: Plan): string {
  return {
    fence: `fence ${node}`,
    release: `let ${node} rejoin`,
    rebuild: `erase and rebuild ${node}`,
    replay: "replay lost rows on the primary",
  }[kind];
}

export function approvalEffect({ node }: Incident, { kind }: Plan): string {
  return {
    fence: `Clients of ${node} are cut off and its commits stop. No data is changed, and the fence can be lifted.`,
    release: `${node} is rewound, which erases its divergent writes. This cannot be undone.`,
    rebuild: `All data on ${node} is erased and copied anew from the primary. This cannot be undone.`,
    replay: "The lost rows are written to the present primary, where applications will see them.",
  }[kind];
}

export function rejectionEffect({ node }: Incident, { kind }: Plan): string {
  return kind === "fence"
    ? `${node} is left to accept writes, and this fence is not proposed again until leadership changes.`
    : "Nothing is changed, and this plan is dropped.";
}

/** The progress of a plan that needs several people. */
export function approvalCount({ approvals, approvals_required }: Plan): string {
  return `${approvals.length} of ${counted(approvals_required, "approval")}`;
}

export type NodeState = "writer" | "writer to fence" | "fenced" | "standby" | "read-only" | "unknown";

export function nodeState({ name, role, writable, fence }: NodeRow, losers: readonly string[]): NodeState {
  if (writable) return losers.includes(name) ? "writer to fence" : "writer";
  if (fence) return "fenced";
  return role === "primary" ? "read-only" : role;
}
