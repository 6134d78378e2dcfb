import { fenceMayBeUp, type Incident, type Mode } from "./incident.ts";
import { isSeen, pictureOf, type SeenNode } from "./picture.ts";
import type { Reconciliation } from "./reconciliation.ts";
import type { NodeView, Snapshot } from "./snapshot.ts";

/** Work that goes on in the background. A `top-up` is a copy from a node that can still commit. */
export type Job = "copy" | "top-up" | "recover" | "verify" | "upload" | "follow" | "replay" | "rebuild";

/** All that the reconcile playbook decides on. */
export interface Standpoint {
  readonly incident: Incident;
  readonly snapshot: Snapshot;
  readonly mode: Mode;
  readonly hold?: string;
  readonly wallMs: number;
  readonly instance: string;
  /** The nodes of this cluster that have an incident of their own under way. */
  readonly troubled: ReadonlySet<string>;
  readonly running: ReadonlySet<Job>;
  /** Jobs that must wait before their next try. */
  readonly resting: ReadonlySet<Job>;
  /** The bundle's checksums were read back a moment ago. */
  readonly justVerified: boolean;
  /** `follow`: the engine can make a primary a standby, where no agent does. */
  readonly can: {
    readonly follow: boolean;
    readonly copy: boolean;
    readonly replay: boolean;
    readonly upload: boolean;
  };
  readonly rebuilder?: "manager" | "command";
  readonly rebuildAfterMs: number;
}

export interface Facts extends Standpoint {
  readonly record: Reconciliation;
  readonly node?: NodeView;
  /** The other side of the fork. It may still be on its way to promotion. */
  readonly survivor?: SeenNode;
  /** The node that leads beyond doubt, and accepts writes. */
  readonly leader?: SeenNode;
  readonly fenced: boolean;
  readonly stopped: boolean;
  /** The evidence, if there is any, is on this instance's disk. */
  readonly local: boolean;
}

export function factsOf(standpoint: Standpoint): Facts {
  const { incident, snapshot, instance } = standpoint;
  const record = incident.reconciliation ?? { evidence: "unavailable", gaps: [] };
  const node = snapshot.nodes.find(({ name }) => name === incident.node);
  return {
    ...standpoint,
    record,
    node,
    survivor: snapshot.nodes.filter(isSeen).find(({ name }) => name === incident.survivor && name !== incident.node),
    leader: leaderOf(snapshot),
    fenced: fenceMayBeUp(incident) || node?.server?.fence !== undefined,
    stopped: node?.server?.role === "standby" || incident.fence?.status === "verified",
    local: (record.instance ?? instance) === instance,
  };
}

export function leaderOf(snapshot: Snapshot): SeenNode | undefined {
  const { leadership } = snapshot;
  const { holder, writers, twins } = pictureOf(snapshot);
  if (!leadership) return writers.length === 1 ? writers[0] : undefined;
  // orchestrator stays in doubt for good about a primary that was promoted by hand.
  const undoubted = leadership.doubt === undefined || (leadership.polled === true && writers.length === 1);
  const trusted = leadership.trust === "quorum" && undoubted && !twins;
  return trusted && holder?.server.writable ? holder : undefined;
}

export function follows(node: NodeView | undefined, source: NodeView | undefined): boolean {
  const server = node?.server;
  if (!server || !source?.server) return false;
  return server.role === "standby" && server.streaming === true && server.timeline === source.server.timeline;
}

/** A final copy with no gap shows no commit on the node since the fork. */
export function nothingDiverged({ evidence, final, fork, commits, gaps }: Reconciliation, node: string): boolean {
  return (
    evidence === "verified" && final === true && gaps.length === 0 && (fork === undefined || commits?.[node] === 0)
  );
}
