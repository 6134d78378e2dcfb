import { termOf } from "./decide.ts";
import { fenceMayBeUp, type Incident, type Plan } from "./incident.ts";
import { isSeen, pictureOf, type SeenNode } from "./picture.ts";
import { agentAdvice, mustFollow, obstacleTo, reasonToAsk } from "./reconcile-plans.ts";
import type { ReconcileKind, Reconciliation } from "./reconciliation.ts";
import type { NodeView } from "./snapshot.ts";
import { type Facts, follows, type Job, nothingDiverged } from "./standpoint.ts";

/** A node that is out of sight for less than this is most likely being restarted as a standby. */
const RESTART_MS = 30_000;

export type ReconcileStep =
  | { do: "unavailable"; reason: string }
  | { do: "copy" | "top-up"; node: SeenNode; survivor: SeenNode }
  | { do: "recover" | "verify" | "upload" }
  | { do: "rejoined" }
  | { do: "advise"; advice: string }
  | { do: "follow"; leader: SeenNode }
  /** Opens an incident for the node that was the survivor. */
  | { do: "turn-around"; node: NodeView }
  | { do: "offer"; kind: ReconcileKind }
  | { do: "end-plan"; plan: Plan; status: "void" | "failed"; reason: string }
  | { do: "replay" | "rebuild"; plan: Plan; leader: SeenNode }
  /** With no plan, splitguard acts alone. */
  | { do: "release"; plan?: Plan }
  | { do: "resolve"; reason: string };

/** The next step for one open incident. It reads only the present state, so it also resumes after a crash. */
export function nextStep(facts: Facts): ReconcileStep | undefined {
  const { incident, record, node, running } = facts;
  if (!incident.reconciliation) return begin(facts);
  const deposed = deposedSurvivor(facts);
  if (deposed) return { do: "turn-around", node: deposed };
  if (running.has("copy") || running.has("top-up")) return undefined;
  if (leadsAgain(facts)) return { do: "resolve", reason: `${incident.node} leads again, with all its writes` };
  if (record.evidence === "copying" && !node?.server) return unreachable(facts);
  // A new copy would replace the only one of the first divergence.
  const movedOn = node?.server?.role === "primary" || node?.server?.fence !== undefined;
  if (record.released_at && !record.rejoined_at && movedOn && !fenceMayBeUp(incident)) return { do: "rejoined" };
  const copy = copyStep(facts);
  // While a copy is owed, the log on the node is the only one: nothing else may happen.
  if (copy) return ready(facts, copy.do) ? copy : undefined;
  return (
    endPlan(facts) ??
    rejoined(facts) ??
    study(facts) ??
    carryOut(facts) ??
    resolve(facts) ??
    offer(facts) ??
    advise(facts)
  );
}

function begin(facts: Facts): ReconcileStep | undefined {
  const { incident, node, survivor, can } = facts;
  const neverWrote = node?.server?.role === "standby" && incident.fence?.kind === "manual";
  if (!survivor || neverWrote || incident.verdict.row === "fence-found") return undefined;
  if (!can.copy)
    return facts.fenced || node?.server?.role === "primary"
      ? { do: "unavailable", reason: "no evidence login is configured" }
      : undefined;
  return node?.server ? copyStep(facts) : unreachable(facts);
}

function unreachable({ incident, node }: Facts): ReconcileStep | undefined {
  // Just after a start it has neither answered nor failed.
  if (node && node.error === undefined) return undefined;
  return { do: "unavailable", reason: `${incident.node} cannot be reached` };
}

function ready({ running, resting }: Facts, job: Job): boolean {
  return !running.has(job) && !resting.has(job);
}

/**
 * A woken Patroni can overwrite the leader key from its stale cache. The successor then demotes itself before
 * any verdict names it, and is rewound within seconds: now its writes are the lost ones.
 */
function deposedSurvivor({ incident, record, node, snapshot, troubled }: Facts): NodeView | undefined {
  const { leadership, nodes } = snapshot;
  const former = nodes.find(({ name }) => name === incident.survivor);
  const retaken =
    leadership?.trust === "quorum" && leadership.holder === node?.member && node?.server?.role === "primary";
  if (!retaken || !former || record.rejoined_at || record.turned_to || troubled.has(former.name)) return undefined;
  const { timeline } = node.server;
  const survivorTimeline = Math.max(record.survivor_timeline ?? 0, former.server?.timeline ?? 0);
  // Once it has been a standby it was promoted anew, in an ordinary handover, and has left its old timeline.
  if (timeline === undefined || record.released_at) return undefined;
  if (record.timeline === undefined ? timeline >= survivorTimeline : timeline !== record.timeline) return undefined;
  const promoted = record.survivor_led || survivorTimeline > timeline;
  // While it still writes, the verdict table decides which of the two is wrong.
  return promoted && !former.server?.writable ? former : undefined;
}

function leadsAgain({ incident, record, leader, fenced, snapshot }: Facts): boolean {
  if (leader?.name !== incident.node || fenced || record.rejoined_at) return false;
  // On another timeline it may have been rewound in between, unseen.
  const kept = record.timeline !== undefined && record.timeline === leader.server.timeline;
  const { writers, unseen } = pictureOf(snapshot);
  // With no authority to name the leader, a node that is out of sight may be the other writer.
  const alone = writers.length === 1 && (snapshot.leadership !== undefined || unseen.length === 0);
  return alone && (kept || nothingDiverged(record, incident.node));
}

function copyStep(facts: Facts): Extract<ReconcileStep, { do: "copy" | "top-up" }> | undefined {
  const { record, node, survivor, stopped, can, running } = facts;
  if (!can.copy || !node || !isSeen(node) || !survivor || record.rejoined_at || running.has("rebuild"))
    return undefined;
  const isPrimary = node.server.role === "primary";
  // Another instance's copy is made again here, but only while the original is sure to be there.
  if (!facts.local && !isPrimary) return undefined;
  if (facts.snapshot.leadership?.holder === node.member) return undefined;
  const { copied, final } = record;
  const moved =
    isPrimary && (!stopped || node.server.transactions !== copied?.transactions || survivor.name !== copied?.survivor);
  // A copy that the node's restart cut short can be finished once it is back.
  const mendable = !!copied?.gaps && node.server.role !== copied.role && !follows(node, survivor);
  const current = facts.local && final && !moved && !mendable && !wroteUnseen(facts);
  if (current) return undefined;
  return { do: stopped && survivor.server.role === "primary" ? "copy" : "top-up", node, survivor };
}

/** It can lose its fence, commit and be demoted between two probes. Until it is rewound, its counter shows that. */
function wroteUnseen({ record: { copied, timeline }, node }: Facts): boolean {
  const kept = timeline !== undefined && node?.server?.timeline === timeline && node.server.streaming === false;
  return kept && (node?.server?.transactions ?? 0) > (copied?.transactions ?? Infinity);
}

export function livePlan({ plan }: Incident): Plan | undefined {
  return plan?.status === "waiting" || plan?.status === "approved" ? plan : undefined;
}

function endPlan(facts: Facts): ReconcileStep | undefined {
  const { incident, record, snapshot, wallMs, running } = facts;
  const plan = livePlan(incident);
  if (!plan || plan.kind === "fence") return undefined;
  const end = (reason: string, status: "void" | "failed" = "void") =>
    ({ do: "end-plan", plan, status, reason }) as const;
  if (record.started_plan === plan.id) {
    if (running.has("replay") || running.has("rebuild")) return undefined;
    if (plan.kind === "rebuild")
      return end("splitguard stopped during the rebuild, which is never run twice", "failed");
  } else if (Date.parse(plan.expires_at) <= wallMs) return end("it expired");
  if (plan.term !== termOf(snapshot)) return end("leadership changed");
  // A leader or a node that is out of sight for a moment only delays a plan.
  const obstacle = facts.leader && facts.node?.server ? obstacleTo(plan.kind, facts) : undefined;
  return obstacle === undefined ? undefined : end(obstacle);
}

function rejoined({ record, node, leader, fenced }: Facts): ReconcileStep | undefined {
  // It may rejoin and be handed the lead between two looks.
  const succeeded =
    leader?.name === node?.name &&
    (leader?.server.timeline ?? 0) > (record.survivor_timeline ?? Number.POSITIVE_INFINITY);
  return !record.rejoined_at && !fenced && (follows(node, leader) || (succeeded && record.final))
    ? { do: "rejoined" }
    : undefined;
}

function study(facts: Facts): ReconcileStep | undefined {
  const { incident, record, node, leader, local, can } = facts;
  if (!local || record.evidence !== "verified") return undefined;
  // A node that is gone will give no more than it has given.
  const gone = !node?.server && facts.wallMs - Date.parse(record.copied?.at ?? "") > RESTART_MS;
  if (!record.final && !gone) return undefined;
  const unread = !record.lost || record.stale;
  const comparable = leader && (leader.name !== incident.node || record.rejoined_at);
  if (unread && comparable && ready(facts, "recover") && !facts.running.has("replay")) return { do: "recover" };
  const worthKeeping = can.upload && !record.uploaded_at && !nothingDiverged(record, incident.node);
  return worthKeeping && ready(facts, "upload") ? { do: "upload" } : undefined;
}

function carryOut(facts: Facts): ReconcileStep | undefined {
  const { incident, record, leader, running, snapshot } = facts;
  if (!leader || running.has("rebuild")) return undefined;
  const verified = (step: ReconcileStep): ReconcileStep | undefined => {
    if (facts.justVerified || !facts.can.copy) return step;
    return ready(facts, "verify") ? { do: "verify" } : undefined;
  };
  const release = (plan?: Plan): ReconcileStep | undefined => {
    if (running.has("follow")) return undefined;
    if (!mustFollow(facts)) return verified({ do: "release", plan });
    return ready(facts, "follow") ? { do: "follow", leader } : undefined;
  };
  const plan = livePlan(incident);
  if (plan?.status === "approved" && plan.kind !== "fence" && obstacleTo(plan.kind, facts) === undefined) {
    if (plan.kind === "release") return release(plan);
    if (plan.kind === "rebuild") return verified({ do: "rebuild", plan, leader });
    if (!running.has("replay") && !running.has("recover")) return { do: "replay", plan, leader };
  }
  // Once a person has been asked, the answer is theirs.
  const asked = record.offered?.release === termOf(snapshot) || (plan && plan.kind !== "replay");
  const alone = !asked && obstacleTo("release", facts) === undefined && reasonToAsk(facts) === undefined;
  return alone ? release() : undefined;
}

/** All that was lost is known, and is on the survivor. */
function isReconciled({ outstanding, gaps, stale }: Reconciliation): boolean {
  return outstanding?.transactions === 0 && gaps.length === 0 && !stale;
}

/** Evidence that may hold the only copy of a lost write is kept for good, also after a person closed its incident. */
export function mayBeForgotten(incident: Incident, endedBeforeMs: number): boolean {
  const { outcome, closed_at, evidence_dir, reconciliation } = incident;
  if (!outcome || !(Date.parse(closed_at ?? "") < endedBeforeMs) || fenceMayBeUp(incident)) return false;
  return evidence_dir === undefined || outcome === "resolved" || (!!reconciliation && isReconciled(reconciliation));
}

function resolve({ incident, record, running, can }: Facts): ReconcileStep | undefined {
  const { rejoined_at, lost, uploaded_at } = record;
  if (!rejoined_at || !isReconciled(record) || running.size > 0) return undefined;
  if (can.upload && !uploaded_at && !nothingDiverged(record, incident.node)) return undefined;
  const writes = lost?.transactions === 0 ? "no write was lost" : "its lost writes are on the survivor";
  return { do: "resolve", reason: `${incident.node} has rejoined, and ${writes}` };
}

function advise(facts: Facts): ReconcileStep | undefined {
  const advice = facts.record.advised ? undefined : agentAdvice(facts);
  return advice === undefined ? undefined : { do: "advise", advice };
}

function offer(facts: Facts): ReconcileStep | undefined {
  const { incident, record, snapshot, running, wallMs } = facts;
  // A rejected fence plan is what keeps a writer from being fenced again.
  const slotTaken = livePlan(incident) || (facts.node?.server?.writable && !facts.stopped && !record.rejoined_at);
  if (slotTaken || running.has("recover") || running.has("replay") || running.has("rebuild")) return undefined;
  const mayRelease = obstacleTo("release", facts) === undefined;
  // With no manager to rewind it, there is nothing to wait for.
  const stranded = facts.rebuilder === "command" && facts.node?.server?.role === "primary";
  const wanted: Record<ReconcileKind, boolean> = {
    replay: !record.stale && (record.outstanding?.replayable ?? 0) > 0,
    release: reasonToAsk(facts) !== undefined && (record.lost !== undefined || record.error !== undefined),
    rebuild: !mayRelease && (stranded || wallMs - Date.parse(record.waiting_since ?? "") >= facts.rebuildAfterMs),
  };
  const kind = (["replay", "release", "rebuild"] as const).find(
    (kind) => wanted[kind] && record.offered?.[kind] !== termOf(snapshot) && obstacleTo(kind, facts) === undefined,
  );
  return kind && { do: "offer", kind };
}
