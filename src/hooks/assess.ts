import { currentIncident } from "../core/decide.ts";
import type { Incident, Mode } from "../core/incident.ts";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";

export const HOOKS = ["pre-promote", "pre-failover"] as const;
export type Hook = (typeof HOOKS)[number];

/** A node that stands in the way of a promotion. `unheard`: its sample is from before the question. */
export interface Concern {
  readonly node: NodeView;
  readonly state: "writable" | "unseen" | "unheard";
  readonly incident?: Incident;
}

export interface Question {
  readonly hook: Hook;
  readonly askedAtMs: number;
  /** Nodes that were seen writable since then. Going out of sight does not clear them. */
  readonly seenWritable: ReadonlySet<string>;
}

export interface Finding {
  readonly kind: "safe" | "writable" | "unknown";
  readonly says: string;
}

/** The nodes that are not known to be read-only, stopped or fenced. */
export function concernsOf(snapshot: Snapshot, incidents: readonly Incident[], question: Question): Concern[] {
  const { members, unseen } = pictureOf(snapshot);
  if (members.some(({ server }) => server.multiPrimary)) return [];
  return [...members, ...unseen].flatMap((node) => {
    const incident = currentIncident(incidents, node.name);
    const state = stateOf(snapshot, node, incident, question);
    return state ? [{ node, state, incident }] : [];
  });
}

function stateOf(
  { leadership }: Snapshot,
  node: NodeView,
  incident: Incident | undefined,
  { hook, askedAtMs, seenWritable }: Question,
): Concern["state"] | undefined {
  const { server, lastRole } = node;
  const fence = incident?.fence?.status === "verified" ? incident.fence : undefined;
  const heldFromOutside = fence !== undefined && fence.verified_by !== "sql";
  if (server && server.sampledAtMs >= askedAtMs) {
    if (server.role === "standby") return undefined;
    if (server.writable) return heldFromOutside && server.transactions === fence.transactions ? undefined : "writable";
    // Refused logins alone do not stop the sessions that are open.
    return server.fence && !fence ? "writable" : undefined;
  }
  // During pre_promote the holder is the candidate itself. Before a failover it is the primary that failed.
  const fresh = leadership?.trust === "quorum" && leadership.askedAtMs >= askedAtMs;
  const isCandidate = hook === "pre-promote" && fresh && node.name === leadership.holder;
  if (server) return "unheard";
  if (heldFromOutside || lastRole === "stopped" || lastRole === "standby") return undefined;
  if (seenWritable.has(node.name) && !fence) return "writable";
  return isCandidate ? undefined : "unseen";
}

export function findingOf(snapshot: Snapshot, concerns: readonly Concern[], summary: string): Finding {
  const writable = concerns.filter(({ state }) => state === "writable");
  if (writable.length > 0) {
    const says = writable.map(
      ({ node, incident }) => `${node.name} accepts writes and is not fenced: ${why(incident) ?? summary}`,
    );
    return { kind: "writable", says: says.join("; ") };
  }
  if (snapshot.nodes.length === 0) return { kind: "unknown", says: "no member of the cluster is known" };
  if (concerns.length === 0)
    return { kind: "safe", says: "every other possible writer is read-only, stopped or fenced" };
  const names = concerns.map(({ node }) => node.name).join(" and ");
  return { kind: "unknown", says: `${names} cannot be seen, and may still accept writes` };
}

function why(incident: Incident | undefined): string | undefined {
  const { id, fence, plan } = incident ?? {};
  if (plan?.status === "waiting") return `incident ${id} waits for approval, as ${plan.reason}`;
  if (plan?.status === "observed" || plan?.status === "rejected")
    return `the plan of incident ${id} was ${plan.status}`;
  return fence?.error ?? (fence?.status === "intended" ? "its fence is not verified yet" : undefined);
}

export function refuses(kind: Finding["kind"], mode: Mode, onUnknown: "proceed" | "refuse"): boolean {
  return mode !== "observe" && (kind === "writable" || (kind === "unknown" && onUnknown === "refuse"));
}
