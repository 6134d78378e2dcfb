import { type Circumstances, checkGuards } from "./guards.ts";
import { fenceMayBeUp, type GuardResult, type Incident, type Mode, type Plan } from "./incident.ts";
import { carriesCopy, reasonToLift } from "./lift.ts";
import { type Picture, pictureOf } from "./picture.ts";
import type { FenceMarker, NodeView, Snapshot } from "./snapshot.ts";
import { diagnose, type Verdict } from "./verdict.ts";

export interface Situation extends Circumstances {
  readonly snapshot: Snapshot;
  readonly mode: Mode;
  /** Whether a new incident may open: splitguard acts on its own observations, or an alert asked it to look. */
  readonly triggered: boolean;
  /** The cluster's incidents that are open or whose fence may be up. */
  readonly incidents: readonly Incident[];
  /** When the last step in this cluster ended. Earlier samples do not show its effect. */
  readonly lastStepAtMs: number;
  readonly wallMs: number;
}

export type Step =
  /** `resume`: part of the fence is on the node already, and only has to be completed and verified. */
  | { do: "fence"; kind: FenceMarker["kind"]; by: "guards" | "approval" | "resume"; guards: GuardResult[] }
  | { do: "propose"; status: "waiting" | "observed"; reason: string; guards: GuardResult[] }
  | { do: "refuse"; guards: GuardResult[] }
  | { do: "lift"; reason: string }
  | { do: "void-plan"; reason: string }
  | { do: "resolve"; reason: string }
  | { do: "arm" };

export type Action = Step & { readonly node: NodeView; readonly incident?: Incident };

export interface Decision {
  readonly verdict: Verdict;
  /** At most one per node, lifts first. */
  readonly actions: readonly Action[];
}

/** What to do next in one cluster. It reads only the present state, so it also resumes after a crash. */
export function decide(situation: Situation): Decision {
  const { snapshot, incidents } = situation;
  const picture = pictureOf(snapshot);
  const verdict = diagnose(
    snapshot,
    incidents.filter(({ outcome }) => !outcome).map(({ node }) => node),
  );
  const actions = snapshot.nodes
    .filter((node) => !picture.aliases.some(({ name }) => name === node.name))
    .flatMap((node) => {
      const incident = currentIncident(incidents, node.name);
      const step = stepFor({ picture, verdict, node, incident, ...situation });
      return step ? [{ ...step, node, incident }] : [];
    });
  return { verdict, actions: actions.toSorted((a, b) => Number(b.do === "lift") - Number(a.do === "lift")) };
}

/** Once a node is released or has rejoined, new trouble on it is a new incident, though the old one may await its replay. */
export function currentIncident(incidents: readonly Incident[], node: string): Incident | undefined {
  return incidents.findLast(
    (incident) =>
      incident.node === node &&
      (fenceMayBeUp(incident) || !(incident.reconciliation?.rejoined_at ?? incident.reconciliation?.released_at)),
  );
}

export function termOf(snapshot: Snapshot): string {
  return snapshot.leadership?.term ?? "no authority";
}

interface Subject extends Situation {
  readonly picture: Picture;
  readonly verdict: Verdict;
  readonly node: NodeView;
  readonly incident: Incident | undefined;
}

function stepFor(subject: Subject): Step | undefined {
  const { picture, verdict, node, incident } = subject;
  const marker = node.server?.fence;
  const kind = marker?.kind ?? (incident && fenceMayBeUp(incident) ? incident.fence?.kind : undefined);
  const reason = kind && reasonToLift(picture, node, kind);
  if (reason) return { do: "lift", reason };
  if (verdict.row === "leadership-changing") return undefined;
  if (node.server && node.server.sampledAtMs < subject.lastStepAtMs) return undefined;

  const loses = verdict.losers.includes(node.name);
  return voidPlan(subject, loses) ?? (loses ? dealWithLoser(subject) : (keepFence(subject) ?? windDown(subject)));
}

function voidPlan({ incident, snapshot, wallMs }: Subject, loses: boolean): Step | undefined {
  const plan = incident?.plan;
  if (plan?.kind !== "fence" || !["waiting", "approved", "observed"].includes(plan.status)) return undefined;
  if (incident?.fence?.status === "intended") return undefined;
  if (plan.term !== termOf(snapshot)) return { do: "void-plan", reason: "leadership changed" };
  // Just after a start, nodes that have neither answered nor failed say nothing against the plan.
  const unheard = snapshot.nodes.some(({ server, error }) => !server && !error);
  if (!loses && !unheard) return { do: "void-plan", reason: "the node is no longer seen as a wrong writer" };
  if (plan.status !== "observed" && Date.parse(plan.expires_at) <= wallMs)
    return { do: "void-plan", reason: "it expired" };
  return undefined;
}

function dealWithLoser(subject: Subject): Step | undefined {
  const { snapshot, verdict, node, incident, mode, picture } = subject;
  if (!subject.triggered && !incident) return undefined;
  if (incident?.fence?.status === "verified" && !breached(subject)) return undefined;
  const plan = incident?.plan?.kind === "fence" && incident.plan.term === termOf(snapshot) ? incident.plan : undefined;
  if (plan?.status === "rejected") return undefined;

  // Going on with a fence that was counted when it began is not a further fence.
  const continues = incident !== undefined && fenceMayBeUp(incident) && incident.fence?.status !== "verified";
  const bounds =
    continues && incident.fence?.automatic ? { ...subject.bounds, inCluster: 0, otherClusters: 0 } : subject.bounds;
  const guards = checkGuards(snapshot, verdict, node, { ...subject, bounds });
  if (guards.some(({ outcome }) => outcome === "refuse")) return { do: "refuse", guards };

  const objection = guards.find(({ outcome }) => outcome === "ask");
  if (mode === "observe") {
    return plan?.status === "observed"
      ? undefined
      : { do: "propose", status: "observed", reason: "the mode is observe", guards };
  }
  const alone = !picture.primaries.some((other) => other.name !== node.name && other.server.writable);
  // A fence that a person ordered stays theirs to lift, also when it has to be set again.
  const ordered = incident && fenceMayBeUp(incident) && incident.fence?.kind === "manual" ? "manual" : undefined;
  const kind = node.server?.fence?.kind ?? ordered ?? (alone ? "last-writer" : "second-writer");
  if (stillApproved(plan, subject)) return { do: "fence", kind, by: "approval", guards };
  if (mode === "auto" && !objection) return { do: "fence", kind, by: "guards", guards };
  if (plan?.status === "waiting") return undefined;
  return { do: "propose", status: "waiting", reason: objection?.reason ?? "the mode is approve", guards };
}

/** Within its term an approval also covers retrying and re-asserting the fence, until a hold says otherwise. */
function stillApproved(plan: Plan | undefined, { incident, hold }: Subject): boolean {
  if (!plan || !incident || plan.approvals.length === 0) return false;
  const ran = plan.status === "done" || plan.status === "failed";
  return plan.status === "approved" || (ran && hold === undefined && fenceMayBeUp(incident));
}

/** A verified fence no longer holds. A node that went out of sight proves nothing either way. */
function breached({ node: { server }, incident }: Subject): boolean {
  const fence = incident?.fence;
  if (!server || !fence || server.role !== "primary") return false;
  if (server.transactions !== fence.transactions) return true;
  return server.writable && fence.verified_by === "sql";
}

/** For a node that the verdict does not name, most often because its fence works. */
function keepFence(subject: Subject): Step | undefined {
  const { node, incident, mode, picture } = subject;
  const marker = node.server?.fence;
  const fence = incident && fenceMayBeUp(incident) ? incident.fence : undefined;
  if (picture.strangers.some(({ name }) => name === node.name)) return undefined;
  if (marker && mode !== "observe" && (fence?.status !== "verified" || breached(subject))) {
    // Closing the gaps in an automatic fence on a writer is a new fence, which only a verdict can justify.
    // A standby that may hold the lease is about to be a writer.
    const { holder, trust } = subject.snapshot.leadership ?? {};
    const promoting = node.server?.role === "standby" && (holder === node.member || trust === "no-quorum");
    const ordered = marker.kind === "manual" && !carriesCopy(picture, node);
    const justified = ordered || !(node.server?.writable || promoting);
    return justified ? { do: "fence", kind: marker.kind, by: "resume", guards: [] } : undefined;
  }
  if (marker || !fence || !node.server) return undefined;
  const heldFromOutside = fence.status === "verified" && fence.verified_by !== "sql";
  const dropped = heldFromOutside && breached(subject);
  if (fence.kind === "manual" && mode !== "observe" && (fence.status === "intended" || dropped)) {
    return { do: "fence", kind: "manual", by: "approval", guards: [] };
  }
  // With no quorum there is no verdict at all, and an unverified layer may be what stops a wrong writer.
  const { trust, holder } = subject.snapshot.leadership ?? {};
  const undecided = trust === "no-quorum" && holder !== node.member && fence.layers.some((layer) => layer !== "sql");
  return heldFromOutside || undecided
    ? undefined
    : { do: "lift", reason: "the fence is not on the node, and no verdict calls for it" };
}

function windDown(subject: Subject): Step | undefined {
  const { snapshot, picture, node, incident, mode } = subject;
  const { leadership } = snapshot;
  const overdue = leadership?.lease?.overdue === true && leadership.holder === node.member;
  if (incident?.fence?.status === "armed") {
    const awaited = node.server?.writable && (overdue || leadership?.holder === undefined);
    return awaited ? undefined : { do: "lift", reason: "the lease did not run out" };
  }
  if (node.server?.fence || (incident && fenceMayBeUp(incident))) return undefined;
  if (overdue && node.server?.writable && mode === "auto" && subject.triggered && !leadership?.paused)
    return { do: "arm" };

  if (!incident || incident.reconciliation || !node.server) return undefined;
  if (!node.server.writable) return { do: "resolve", reason: `${node.name} no longer accepts writes` };
  const leads = leadership
    ? leadership.trust === "quorum" && leadership.holder === node.member
    : picture.unseen.length === 0;
  return leads && picture.writers.length === 1
    ? { do: "resolve", reason: `${node.name} is the only writer` }
    : undefined;
}
