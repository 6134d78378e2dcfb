import type { Board } from "./board.ts";
import { bands, figure, graph, listing } from "./panels.ts";
import { COVER, HEALTH, PAUSED, PRIMARIES, QUORUM, queries, storeMembers } from "./queries.ts";

const { series, by, byCluster, byNode, health, cover } = queries("=~");

const findings = (severity: string) =>
  `max by (check) (splitguard_audit_findings{severity="${severity}"} or 0 * splitguard_audit_findings)`;

export const fleet: Board = {
  uid: "splitguard-fleet",
  title: "fleet",
  description: "Which shard is broken, and which could not fail over.",
  clusters: "many",
  from: "now-3h",
  rows: {
    Now: [
      figure({
        title: "Split-brain",
        description: "Shards with a wrong writer that is not fenced.",
        width: 4,
        expr: `sum((${health}) == bool 3)`,
        alarm: "red",
      }),
      figure({
        title: "No writer",
        description: "Shards in which no node is seen to accept writes, standby clusters aside.",
        width: 4,
        expr: `sum(1 - (${byCluster("splitguard_node_writable")} or 0 * ${byCluster("splitguard_node_up")}) unless on (cluster) splitguard_cluster_standby)`,
        alarm: "red",
      }),
      figure({
        title: "Fenced nodes",
        description: "Nodes with a verified fence.",
        width: 4,
        expr: `sum(${byNode("splitguard_node_fenced")})`,
        alarm: "purple",
      }),
      figure({
        title: "No failover cover",
        description: "Managed shards in which no standby could be promoted.",
        width: 4,
        expr: `sum((${cover}) == bool 0)`,
        alarm: "orange",
      }),
      figure({
        title: "Unreachable nodes",
        description: "Nodes that answer no instance. Their state is unknown.",
        width: 4,
        expr: `sum(1 - ${byNode("splitguard_node_up")})`,
        alarm: "orange",
      }),
      figure({
        title: "Shards",
        description: "Shards under watch.",
        width: 4,
        expr: `count(${byCluster("splitguard_cluster_info")})`,
      }),
      listing({
        title: "Shards, worst first",
        description: "A shard's name leads to its detail.",
        width: 24,
        height: 12,
        worstFirst: "Health",
        columns: {
          Health: { expr: health, states: HEALTH },
          Primaries: { expr: byCluster("splitguard_cluster_primaries"), states: PRIMARIES },
          Fenced: { expr: `sum by (cluster) (${byNode("splitguard_node_fenced")})`, alarm: "purple" },
          Candidates: { expr: cover, states: COVER },
          Store: { expr: byCluster("splitguard_authority_quorum"), states: QUORUM },
          Manager: { expr: byCluster("splitguard_cluster_paused"), states: PAUSED },
          "Lease left": { expr: byCluster("splitguard_lease_remaining_seconds"), unit: "s" },
          "Worst lag": { expr: byCluster("splitguard_replication_lag_seconds"), unit: "s" },
          "": {
            expr: `topk by (cluster) (1, max by (cluster, leader) (label_join(${series("splitguard_lease_holder")} == 1, "leader", "", "node")))`,
          },
        },
      }),
    ],
    "Over time": [
      bands({
        title: "Shards in trouble",
        description: "Healthy stretches are left out, so that this stays readable in a large fleet.",
        width: 12,
        empty: "No shard was in trouble",
        states: HEALTH,
        series: { "{{cluster}}": `(${health}) > 0` },
      }),
      graph({
        title: "Worst replication lag",
        description: "The ten standbys that are furthest behind.",
        width: 12,
        unit: "s",
        series: { "{{cluster}} {{node}}": `topk(10, ${byNode("splitguard_replication_lag_seconds")})` },
      }),
      storeMembers(),
      graph({
        title: "Leases closest to expiry",
        description: "The share of the lease that is left, for the ten lowest.",
        width: 12,
        unit: "percentunit",
        series: {
          "{{cluster}}": `bottomk(10, min by (cluster) (${series("splitguard_lease_remaining_seconds")} / splitguard_lease_ttl_seconds))`,
        },
      }),
    ],
    Audit: [
      listing({
        title: "Audit findings",
        description: "For the whole fleet, waivers aside. `splitguard audit` has each finding and its fix.",
        width: 24,
        worstFirst: "Critical",
        columns: {
          Critical: { expr: findings("critical"), alarm: "red" },
          Warning: { expr: findings("warning"), alarm: "orange" },
          Unknown: { expr: findings("unknown"), alarm: "yellow" },
          Passed: { expr: findings("ok") },
        },
      }),
    ],
    "splitguard itself": [
      listing({
        title: "Instances",
        description: "An instance that cannot write its journal sets no fence by itself.",
        width: 16,
        height: 6,
        columns: {
          "": { expr: "max by (instance, version) (splitguard_build_info)" },
          Shards: { expr: "max by (instance) (splitguard_clusters)" },
          Journal: {
            expr: "max by (instance) (splitguard_journal_writable)",
            states: { 0: ["unwritable", "red"], 1: ["writable", "green"] },
          },
          Config: {
            expr: "max by (instance) (splitguard_config_last_reload_successful)",
            states: { 0: ["reload failed", "orange"], 1: ["loaded", "green"] },
          },
          "Failed probes/s": {
            expr: 'sum by (instance) (rate(splitguard_probes_total{result="failed"}[$__rate_interval]))',
          },
          Memory: {
            expr: "max by (instance) (process_resident_memory_bytes and on (job, instance) splitguard_build_info)",
            unit: "bytes",
          },
        },
      }),
      listing({
        title: "Shards by mode",
        description: "Only `auto` fences without a person.",
        width: 8,
        height: 6,
        columns: {
          Shards: { expr: `count by (engine, mode) (${by("cluster, engine, mode")("splitguard_cluster_info")})` },
        },
      }),
    ],
  },
};
