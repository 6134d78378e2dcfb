import { HEALTH_ORDER, type Health } from "../core/health.ts";
import type { ClusterView, NodeRow } from "../http/views.ts";
import { formatBytes, formatLsn } from "../support/format.ts";
import { colour, plain } from "./output.ts";
import { table } from "./table.ts";

const COLOURS = { "split-brain": "red", unknown: "magenta", warning: "yellow", healthy: "green" } as const;
const painted = (health: Health) => colour(COLOURS[health], health === "split-brain" ? "SPLIT-BRAIN" : health);

const AFTER_SPLIT_BRAIN =
  "Restart, rewind and rebuild nothing yet. splitguard incidents --open shows whether a fence waits for approval.";

/** Each troubled cluster in words, then every node in one table. */
export function renderFleet(clusters: ClusterView[]): string {
  const troubles = clusters
    .filter(({ health }) => health !== "healthy")
    .map(({ name, health, verdict, warnings }) =>
      [
        `${plain(name)}: ${painted(health)}. ${plain(verdict.summary)}`,
        ...warnings.map((warning) => `  ${plain(warning)}`),
      ].join("\n"),
    );
  const rows = clusters.flatMap((cluster) =>
    cluster.nodes.map((node) => [
      plain(cluster.name),
      painted(cluster.health),
      plain(node.name),
      plain(node.address),
      node.membership ?? node.role,
      writesOf(node),
      leaseOf(node, cluster),
      String(node.timeline ?? ""),
      node.position_bytes === undefined ? "" : formatLsn(node.position_bytes),
      lagOf(node),
    ]),
  );
  const counts = HEALTH_ORDER.map(
    (health) => [clusters.filter((cluster) => cluster.health === health).length, health] as const,
  );
  const total = counts.flatMap(([count, health]) => (count > 0 ? `${count} ${health}` : [])).join(", ");
  const head = ["CLUSTER", "HEALTH", "NODE", "ADDRESS", "ROLE", "WRITES", "LEASE", "TL", "POSITION", "LAG"];
  const next = clusters.some(({ health }) => health === "split-brain") ? [AFTER_SPLIT_BRAIN] : [];
  return [...troubles, ...next, table(head, rows), `Clusters: ${total}.`].join("\n\n");
}

function writesOf({ writable, fence }: NodeRow): string {
  if (writable === undefined) return "?";
  return writable ? "yes" : fence ? "fenced" : "no";
}

function leaseOf({ holds_lease }: NodeRow, { authority }: ClusterView): string {
  if (!holds_lease || !authority) return "";
  if (authority.trust === "no-quorum") return "held?";
  const { lease_remaining_seconds: left, lease_ttl_seconds: ttl } = authority;
  return left === undefined ? "held" : `held ${left}/${ttl}s`;
}

function lagOf({ lag_bytes, lag_seconds, streaming }: NodeRow): string {
  const parts = [
    lag_bytes === undefined ? "" : formatBytes(lag_bytes),
    lag_seconds && lag_seconds >= 1 ? `${Math.round(lag_seconds)}s` : "",
    streaming === false ? "cut off" : "",
  ];
  return parts.filter(Boolean).join(", ");
}
