import { candidacyOf } from "../core/candidates.ts";
import { assess, HEALTH_ORDER, type Health } from "../core/health.ts";
import { type Incident, type IncidentState, type Mode, stateOf } from "../core/incident.ts";
import { pictureOf } from "../core/picture.ts";
import type { FenceMarker, Leadership, Role } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";

export type IncidentView = Incident & { state: IncidentState };

export function incidentView(incident: Incident): IncidentView {
  return { ...incident, state: stateOf(incident) };
}

export interface ClusterView {
  name: string;
  engine: string;
  mode: Mode;
  health: Health;
  verdict: { row: string; kind: string; summary: string; losers: readonly string[] };
  warnings: readonly string[];
  authority?: Pick<Leadership, "trust" | "doubt" | "holder" | "term" | "paused" | "failsafe"> & {
    lease_ttl_seconds?: number;
    lease_remaining_seconds?: number;
  };
  nodes: NodeRow[];
}

export interface NodeRow {
  name: string;
  address: string;
  role: Role | "unknown";
  /** `alias`: another address of a listed server. `stranger`: a server of another cluster. */
  membership?: "alias" | "stranger";
  holds_lease: boolean;
  writable?: boolean;
  fence?: FenceMarker;
  timeline?: number;
  position_bytes?: number;
  streaming?: boolean;
  lag_bytes?: number;
  lag_seconds?: number;
  candidate?: { answer: string; reason: string };
  version?: string;
  error?: string;
}

/** The same for `status --json` and the API. */
export function clusterView(cluster: ObservedCluster): ClusterView {
  const snapshot = cluster.snapshot();
  const picture = pictureOf(snapshot);
  const { health, verdict, warnings } = assess(snapshot);
  const { leadership } = snapshot;
  const among = (nodes: readonly { name: string }[], name: string) => nodes.some((node) => node.name === name);
  return {
    name: cluster.name,
    engine: snapshot.engine,
    mode: cluster.settings.mode,
    health,
    verdict: { row: verdict.row, kind: verdict.kind, summary: verdict.summary, losers: verdict.losers },
    warnings,
    authority: leadership && {
      trust: leadership.trust,
      doubt: leadership.doubt,
      holder: leadership.holder,
      term: leadership.term,
      paused: leadership.paused,
      failsafe: leadership.failsafe,
      lease_ttl_seconds: leadership.lease?.ttlSeconds,
      lease_remaining_seconds: leadership.lease?.remainingSeconds,
    },
    nodes: snapshot.nodes.map((node) => ({
      name: node.name,
      address: node.address,
      role: node.server?.role ?? "unknown",
      membership: among(picture.aliases, node.name)
        ? "alias"
        : among(picture.strangers, node.name)
          ? "stranger"
          : undefined,
      holds_lease: node.member === leadership?.holder,
      writable: node.server?.writable,
      fence: node.server?.fence,
      timeline: node.server?.timeline,
      position_bytes: node.server?.positionBytes,
      streaming: node.server?.streaming,
      lag_bytes: node.lag?.bytes,
      lag_seconds: node.lag?.seconds,
      candidate: leadership && node.server?.role !== "primary" ? candidacyOf(node, picture) : undefined,
      version: node.server?.version,
      error: node.error,
    })),
  };
}

const byName = new Intl.Collator("en", { numeric: true });

/** The broken shard first. */
export function fleetView(clusters: readonly ObservedCluster[]): ClusterView[] {
  return clusters
    .map(clusterView)
    .sort((a, b) => HEALTH_ORDER.indexOf(a.health) - HEALTH_ORDER.indexOf(b.health) || byName.compare(a.name, b.name));
}
