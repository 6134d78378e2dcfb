import { candidacyOf } from "../core/candidates.ts";
import { currentIncident } from "../core/decide.ts";
import type { Incident } from "../core/incident.ts";
import { type Picture, pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import { diagnose } from "../core/verdict.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Runtime } from "../runtime.ts";
import { type Labels, perScrape, scrapedGauge } from "./gauge.ts";

type Value = number | boolean | undefined;

interface ClusterRow {
  cluster: ObservedCluster;
  snapshot: Snapshot;
  picture: Picture;
  labels: Labels;
  nodes: NodeRow[];
}

interface NodeRow {
  node: NodeView;
  picture: Picture;
  labels: Labels;
  /** Its sample, unless the node is another address of a listed server or belongs to another cluster. */
  server: NodeView["server"];
  fence: Incident["fence"];
}

const onlyIf = (condition: unknown, value: Value) => (condition ? value : undefined);
const heldFromOutside = ({ fence, server }: NodeRow) =>
  fence?.status === "verified" &&
  fence.verified_by !== "sql" &&
  (server?.role !== "primary" || server.transactions === fence.transactions);
const trusted = ({ snapshot: { leadership } }: Picture) => (leadership?.trust === "no-quorum" ? undefined : leadership);

const NODE_GAUGES: [name: string, help: string, value: (row: NodeRow) => Value][] = [
  [
    "pg_is_in_recovery",
    "1 on a PostgreSQL standby, 0 on a primary.",
    ({ server, picture }) => onlyIf(server && picture.snapshot.engine === "postgres", server?.role === "standby"),
  ],
  [
    "splitguard_node_up",
    "Whether the node answered its last probe.",
    ({ node }) => onlyIf(node.server ?? node.error, node.server !== undefined),
  ],
  [
    "splitguard_node_writable",
    "Whether a client could commit on the node now.",
    (row) => onlyIf(row.server, row.server?.writable && !heldFromOutside(row)),
  ],
  [
    "splitguard_node_fenced",
    "Whether the node has a verified fence.",
    (row) =>
      heldFromOutside(row) ||
      onlyIf(row.server, row.fence?.status === "verified" && row.server?.fence !== undefined && !row.server.writable),
  ],
  [
    "splitguard_node_fence_marker",
    "Present while any part of a fence is on the node, verified or not.",
    ({ server }) => onlyIf(server?.fence, 1),
  ],
  [
    "splitguard_node_foreign",
    "Present when the node has another system identifier than its cluster.",
    ({ node, picture }) =>
      onlyIf(
        picture.strangers.some(({ name }) => name === node.name),
        1,
      ),
  ],
  ["splitguard_node_timeline", "The node's current timeline.", ({ server }) => server?.timeline],
  [
    "splitguard_node_lsn_bytes",
    "The position written on a primary, or replayed on a standby.",
    ({ server }) => server?.positionBytes,
  ],
  [
    "splitguard_replication_lag_bytes",
    "What a standby has yet to replay.",
    ({ node, server }) => onlyIf(server, node.lag?.bytes),
  ],
  [
    "splitguard_replication_lag_seconds",
    "The age of the oldest change that a standby lacks, or the time since it was cut off.",
    ({ node, server }) => onlyIf(server, node.lag?.seconds),
  ],
  [
    "splitguard_replication_streaming",
    "Whether a standby is connected to its source.",
    ({ server }) => server?.streaming,
  ],
  [
    "splitguard_lease_holder",
    "Whether the authority names the node as leader.",
    ({ node, picture }) => onlyIf(trusted(picture), node.member === trusted(picture)?.holder),
  ],
  [
    "splitguard_failover_eligible",
    "Whether the manager could promote the standby now.",
    ({ node, server, picture }) =>
      onlyIf(server?.role === "standby" && trusted(picture), candidacyOf(node, picture).answer === "yes"),
  ],
];

const CLUSTER_GAUGES: [name: string, help: string, value: (row: ClusterRow) => Value][] = [
  [
    "splitguard_cluster_primaries",
    "Distinct member servers acting as primary, fenced or not.",
    ({ picture }) => onlyIf(picture.members.length > 0, picture.primaries.length),
  ],
  [
    "splitguard_authority_quorum",
    "Whether the authority answers under quorum.",
    ({ snapshot: { leadership } }) => leadership && leadership.trust !== "no-quorum",
  ],
  [
    "splitguard_authority_unsettled",
    "Present while the store is not trusted after a wipe or restore.",
    ({ snapshot }) => onlyIf(snapshot.leadership?.trust === "unsettled", 1),
  ],
  [
    "splitguard_lease_ttl_seconds",
    "The leader's lease as granted.",
    ({ picture }) => trusted(picture)?.lease?.ttlSeconds,
  ],
  [
    "splitguard_lease_remaining_seconds",
    "The time left of the leader's lease, as last read.",
    ({ picture }) => trusted(picture)?.lease?.remainingSeconds,
  ],
  [
    "splitguard_lease_renewal_seconds",
    "How often the leader should renew its lease.",
    ({ picture }) => trusted(picture)?.lease?.renewalSeconds,
  ],
  ["splitguard_cluster_paused", "Whether the manager is paused.", ({ picture }) => trusted(picture)?.paused],
  [
    "splitguard_cluster_standby",
    "Present for a standby cluster, which has no writer.",
    ({ snapshot }) => onlyIf(snapshot.leadership?.standbyCluster, 1),
  ],
  [
    "splitguard_cluster_multi_primary",
    "Present when the topology has several writers by design.",
    ({ picture }) =>
      onlyIf(
        picture.members.some(({ server }) => server.multiPrimary),
        1,
      ),
  ],
  [
    "splitguard_cluster_failsafe_active",
    "Where failsafe mode is on: whether it is active.",
    ({ snapshot: { leadership } }) =>
      onlyIf(leadership && leadership.failsafe !== "off", leadership?.failsafe === "active"),
  ],
];

export function registerFleetMetrics({ registry, fleet, book, runner }: Runtime): void {
  const labelCache = new WeakMap<ObservedCluster, Map<string, Labels>>();
  const labelsOf = (cluster: ObservedCluster, key: string, more: () => Labels) => {
    const cache = labelCache.get(cluster) ?? new Map<string, Labels>();
    const labels = cache.get(key) ?? { cluster: cluster.name, ...more() };
    labelCache.set(cluster, cache.set(key, labels));
    return labels;
  };
  const rows = perScrape(() =>
    fleet.clusters.map((cluster): ClusterRow => {
      const snapshot = cluster.snapshot();
      const picture = pictureOf(snapshot);
      const incidents = book.active(cluster.name);
      const nodes = snapshot.nodes.map((node) => ({
        node,
        picture,
        labels: labelsOf(cluster, `node ${node.name}`, () => ({ node: node.name })),
        server: picture.members.find(({ name }) => name === node.name)?.server,
        fence: currentIncident(incidents, node.name)?.fence,
      }));
      return { cluster, snapshot, picture, nodes, labels: labelsOf(cluster, "", () => ({})) };
    }),
  );

  for (const [name, help, value] of NODE_GAUGES) {
    scrapedGauge(registry, name, help, (emit) => {
      for (const { nodes } of rows()) for (const row of nodes) emit(row.labels, value(row));
    });
  }
  for (const [name, help, value] of CLUSTER_GAUGES) {
    scrapedGauge(registry, name, help, (emit) => {
      for (const row of rows()) emit(row.labels, value(row));
    });
  }
  scrapedGauge(registry, "splitguard_cluster_info", "The cluster's engine and mode.", (emit) => {
    for (const { cluster } of rows())
      emit(
        labelsOf(cluster, "info", () => ({ engine: cluster.settings.engine, mode: cluster.settings.mode })),
        1,
      );
  });
  scrapedGauge(registry, "splitguard_cluster_verdict", "The row of the verdict table that matches now.", (emit) => {
    for (const { cluster, snapshot } of rows()) {
      const { row, kind } = diagnose(snapshot);
      emit(
        labelsOf(cluster, `verdict ${row}`, () => ({ row, kind })),
        1,
      );
    }
  });
  scrapedGauge(
    registry,
    "splitguard_fencer_failing",
    "Present when the fencer cannot log in to a node that answers.",
    (emit) => {
      for (const { cluster, nodes } of rows()) {
        for (const { node, server, labels } of nodes) {
          const target = server && runner.of(cluster).targets.known(node);
          emit(labels, onlyIf(target?.error !== undefined && !target.ready, 1));
        }
      }
    },
  );
  scrapedGauge(registry, "splitguard_authority_voters", "The store's voting members.", (emit) => {
    for (const authority of fleet.authorities) {
      emit({ authority: authority.name }, authority.voters().filter(({ learner }) => !learner).length || undefined);
    }
  });
  scrapedGauge(
    registry,
    "splitguard_authority_voter_healthy",
    "Whether a voting member serves linearizable reads.",
    (emit) => {
      for (const authority of fleet.authorities) {
        for (const { name, learner, healthy } of authority.voters())
          emit({ authority: authority.name, voter: name }, onlyIf(!learner, healthy));
      }
    },
  );
}
