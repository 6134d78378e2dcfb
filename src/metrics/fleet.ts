import { candidacyOf } from "../core/candidates.ts";
import { currentIncident } from "../core/decide.ts";
import type { Incident } from "../core/incident.ts";
import { type Picture, pictureOf } from "../core/picture.ts";
import type { NodeView } from "../core/snapshot.ts";
import { diagnose } from "../core/verdict.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Target } from "../playbooks/target.ts";
import type { Runtime } from "../runtime.ts";
import { GaugeFamily } from "./family.ts";
import { type Labels, scrapedGauge, scrapedGauges } from "./gauge.ts";

type Value = number | boolean | undefined;

interface NodeRow {
  node: NodeView;
  picture: Picture;
  /** Its sample, unless the node is another address of a listed server or belongs to another cluster. */
  server: NodeView["server"];
  fence: Incident["fence"];
  target: Target | undefined;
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
  [
    "splitguard_fencer_failing",
    "Present when the fencer cannot log in to a node that answers.",
    ({ server, target }) => onlyIf(server && target?.error !== undefined && !target.ready, 1),
  ],
];

const CLUSTER_GAUGES: [name: string, help: string, value: (picture: Picture) => Value][] = [
  [
    "splitguard_cluster_primaries",
    "Distinct member servers acting as primary, fenced or not.",
    (picture) => onlyIf(picture.members.length > 0, picture.primaries.length),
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
  ["splitguard_lease_ttl_seconds", "The leader's lease as granted.", (picture) => trusted(picture)?.lease?.ttlSeconds],
  [
    "splitguard_lease_remaining_seconds",
    "The time left of the leader's lease, as last read.",
    (picture) => trusted(picture)?.lease?.remainingSeconds,
  ],
  [
    "splitguard_lease_renewal_seconds",
    "How often the leader should renew its lease.",
    (picture) => trusted(picture)?.lease?.renewalSeconds,
  ],
  ["splitguard_cluster_paused", "Whether the manager is paused.", (picture) => trusted(picture)?.paused],
  [
    "splitguard_cluster_standby",
    "Present for a standby cluster, which has no writer.",
    ({ snapshot }) => onlyIf(snapshot.leadership?.standbyCluster, 1),
  ],
  [
    "splitguard_cluster_multi_primary",
    "Present when the topology has several writers by design.",
    (picture) =>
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

/** The same objects are emitted at every scrape, which is the cheapest way to say that nothing changed. */
interface ClusterLabels {
  readonly cluster: Labels;
  readonly info: Labels;
  readonly nodes: Map<string, Labels>;
  verdict: Labels;
}

function labelsOf({ name: cluster, settings: { engine, mode } }: ObservedCluster): ClusterLabels {
  return { cluster: { cluster }, info: { cluster, engine, mode }, nodes: new Map(), verdict: {} };
}

export function registerFleetMetrics({ registry, fleet, book, runner }: Runtime): void {
  const ofNodes = NODE_GAUGES.map(([name, help, value]) => ({ family: new GaugeFamily(name, help), value }));
  const ofClusters = CLUSTER_GAUGES.map(([name, help, value]) => ({ family: new GaugeFamily(name, help), value }));
  const info = new GaugeFamily("splitguard_cluster_info", "The cluster's engine and mode.");
  const verdicts = new GaugeFamily("splitguard_cluster_verdict", "The row of the verdict table that matches now.");
  const labelled = new WeakMap<ObservedCluster, ClusterLabels>();

  function collect(cluster: ObservedCluster): void {
    const labels = labelled.get(cluster) ?? labelsOf(cluster);
    labelled.set(cluster, labels);
    const snapshot = cluster.snapshot();
    const picture = pictureOf(snapshot);
    const incidents = book.active(cluster.name);
    const { targets } = runner.of(cluster);
    for (const node of snapshot.nodes) {
      const row = {
        node,
        picture,
        server: picture.members.find(({ name }) => name === node.name)?.server,
        fence: currentIncident(incidents, node.name)?.fence,
        target: targets.known(node),
      };
      if (!labels.nodes.has(node.name)) labels.nodes.set(node.name, { cluster: cluster.name, node: node.name });
      const own = labels.nodes.get(node.name) as Labels;
      for (const { family, value } of ofNodes) family.emit(own, value(row));
    }
    if (labels.nodes.size > snapshot.nodes.length) labels.nodes.clear();
    for (const { family, value } of ofClusters) family.emit(labels.cluster, value(picture));
    info.emit(labels.info, 1);
    const { row, kind } = diagnose(snapshot);
    if (labels.verdict.row !== row) labels.verdict = { cluster: cluster.name, row, kind };
    verdicts.emit(labels.verdict, 1);
  }

  // One cluster at a time, so that each snapshot is garbage before the next is taken.
  scrapedGauges(registry, [...[...ofNodes, ...ofClusters].map(({ family }) => family), info, verdicts], function* () {
    for (const cluster of fleet.clusters) if (fleet.get(cluster.name) === cluster) yield collect(cluster);
  });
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
