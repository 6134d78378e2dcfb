import { createHash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Health } from "../core/health.ts";
import type { Hold, Incident, Mode } from "../core/incident.ts";
import { type ClusterView, clusterView } from "../http/views.ts";
import type { Runtime } from "../runtime.ts";
import {
  actionLine,
  leadershipLine,
  type NodeState,
  nodeState,
  planTitle,
  statusOf,
  type Tone,
  waitingPlan,
} from "./briefing.ts";

const SHARDS_PER_TURN = 50;
const FRESH_FOR_MS = 1000;

/** Nothing in it moves while a fleet is at rest, so most polls end in a 304. */
export interface Feed {
  shards: ShardRow[];
  /** Those that are open, or whose fence may be up. */
  incidents: IncidentRow[];
  holds: Hold[];
}

export interface ShardRow {
  name: string;
  health: Health;
  mode: Mode;
  /** The lease holder; with no authority, the only writer. */
  leader?: string;
  note: string;
  nodes: [name: string, state: NodeState][];
}

export interface IncidentRow extends Pick<Incident, "id" | "cluster" | "node" | "opened_at"> {
  label: string;
  tone: Tone;
  summary: string;
  leads: string;
  did: string;
  /** What the waiting plan would do. */
  asks?: string;
}

export function incidentRow(incident: Incident): IncidentRow {
  const { id, cluster, node, opened_at, verdict } = incident;
  const plan = waitingPlan(incident);
  return {
    id,
    cluster,
    node,
    opened_at,
    ...statusOf(incident),
    summary: verdict.summary,
    leads: leadershipLine(incident),
    did: actionLine(incident),
    asks: plan && planTitle(incident, plan),
  };
}

function shardRow({ name, health, mode, authority, verdict, warnings, nodes }: ClusterView): ShardRow {
  const writers = nodes.filter(({ writable, membership }) => writable && !membership);
  return {
    name,
    health,
    mode,
    leader: authority ? authority.holder : writers.length === 1 ? writers[0]?.name : undefined,
    note: verdict.kind === "healthy" ? warnings.join("; ") : verdict.summary,
    nodes: nodes.map((node) => [node.name, nodeState(node, verdict.losers)]),
  };
}

/** Builds the feed only while someone watches, once a second however many do. */
export function feedSource({ fleet, book, holds, clock }: Runtime): () => Promise<{ body: string; etag: string }> {
  async function build() {
    const shards: ShardRow[] = [];
    for (const cluster of fleet.clusters) {
      // A fence must not wait behind a large fleet.
      if (shards.push(shardRow(clusterView(cluster))) % SHARDS_PER_TURN === 0) await nextTurn();
    }
    const feed: Feed = { shards, incidents: book.allActive().map(incidentRow), holds: holds.list() };
    const body = JSON.stringify(feed);
    return { body, etag: `"${createHash("sha256").update(body).digest("base64url")}"` };
  }
  let last: { atMs: number; feed: ReturnType<typeof build> } | undefined;
  return () => {
    if (!last || clock.nowMs() - last.atMs > FRESH_FOR_MS) last = { atMs: clock.nowMs(), feed: build() };
    return last.feed;
  };
}
