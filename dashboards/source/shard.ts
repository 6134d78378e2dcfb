import type { Board } from "./board.ts";
import { bands, figure, graph, listing, SHARD_UID, type States } from "./panels.ts";
import { COVER, FAILSAFE, HEALTH, PRIMARIES, QUORUM, queries, storeMembers } from "./queries.ts";

const { series, by, byCluster, health, cover, held } = queries("=");
const node = by("node");
const router = by("router");

const ROLE: States = {
  0: ["standby", "blue"],
  1: ["writable, no lease", "red"],
  2: ["holds the lease, not writable", "yellow"],
  3: ["leader", "green"],
  4: ["fenced", "purple"],
  5: ["fenced, holds the lease", "red"],
  6: ["writable", "green"],
  7: ["no answer", "orange"],
};

/** A value of ROLE. With no authority, or no quorum, nobody can tell who holds the lease. */
const role = [
  `(${node("splitguard_node_fenced")} == 1) * 4 + (${node("splitguard_lease_holder")} or 0 * ${node("splitguard_node_up")})`,
  `${node("splitguard_node_writable")} + 2 * ${node("splitguard_lease_holder")}`,
  `6 * ${node("splitguard_node_writable")}`,
  `7 + (${node("splitguard_node_up")} == 0)`,
].join(" or ");

/** 0 for none, 1 for a marker alone, 2 when verified. */
const fence = `2 * (${node("splitguard_node_fenced")} == 1) or ${node("splitguard_node_fence_marker")} or ${node("splitguard_node_fenced")}`;
const FENCE: States = { 0: ["none", "green"], 1: ["not verified", "orange"], 2: ["verified", "purple"] };
const ELIGIBLE: States = { 0: ["no", "orange"], 1: ["yes", "green"] };

export const shard: Board = {
  uid: SHARD_UID,
  title: "shard",
  description: "Who leads one shard, who accepts writes, and whether it could fail over.",
  clusters: "one",
  from: "now-30m",
  rows: {
    Now: [
      figure({ title: "Health", description: "splitguard's verdict.", width: 4, expr: health, states: HEALTH }),
      figure({
        title: "Verdict",
        description: "The row of the verdict table that matches.",
        width: 4,
        expr: by("row")("splitguard_cluster_verdict"),
        label: "{{row}}",
      }),
      figure({
        title: "Leader",
        description: "Whom the authority names, under quorum.",
        width: 4,
        expr: `${node("splitguard_lease_holder")} == 1`,
        label: "{{node}}",
        empty: "nobody known",
      }),
      figure({
        title: "Primaries",
        description: "Servers acting as primary, fenced or not.",
        width: 3,
        expr: byCluster("splitguard_cluster_primaries"),
        states: PRIMARIES,
      }),
      figure({
        title: "Candidates",
        description: "Standbys that the manager could promote now.",
        width: 3,
        expr: cover,
        states: COVER,
      }),
      figure({
        title: "Store",
        description: "Whether the authority answers under quorum.",
        width: 3,
        expr: byCluster("splitguard_authority_quorum"),
        states: QUORUM,
      }),
      figure({
        title: "Failsafe",
        description: "While active, the primary rightly outlives its lease.",
        width: 3,
        expr: byCluster("splitguard_cluster_failsafe_active"),
        states: FAILSAFE,
        empty: "off",
      }),
      listing({
        title: "Members",
        description: "As seen by SQL, whatever each node's agent believes.",
        width: 24,
        height: 6,
        columns: {
          Role: { expr: role, states: ROLE },
          Fence: { expr: fence, states: FENCE },
          Timeline: { expr: node("splitguard_node_timeline") },
          Position: { expr: node("splitguard_node_lsn_bytes"), unit: "locale" },
          Streaming: { expr: node("splitguard_replication_streaming"), states: ELIGIBLE },
          Lag: { expr: node("splitguard_replication_lag_seconds"), unit: "s" },
          "To replay": { expr: node("splitguard_replication_lag_bytes"), unit: "bytes" },
          Candidate: { expr: node("splitguard_failover_eligible"), states: ELIGIBLE },
        },
      }),
    ],
    Leadership: [
      bands({
        title: "Lease against role",
        description: "Red is a node whose writes may be lost, or a leader that cannot take any.",
        width: 24,
        states: ROLE,
        series: { "{{node}}": role },
      }),
      graph({
        title: "Lease",
        description: "A healthy leader draws a saw. A slope down to 0 is an agent that stopped renewing.",
        width: 12,
        unit: "s",
        series: {
          left: byCluster("splitguard_lease_remaining_seconds"),
          granted: byCluster("splitguard_lease_ttl_seconds"),
          "renewal due": `${byCluster("splitguard_lease_ttl_seconds")} - ${byCluster("splitguard_lease_renewal_seconds")}`,
        },
      }),
      bands({
        title: "Lock, quorum, pause and failsafe",
        description: "What lets the manager fail over, or keeps it from doing so.",
        width: 12,
        states: {
          0: ["normal", "green"],
          1: ["nobody holds it", "red"],
          2: ["lost", "red"],
          3: ["paused", "orange"],
          4: ["active", "orange"],
        },
        series: {
          lock: `1 - ${held}`,
          quorum: `2 * (1 - ${byCluster("splitguard_authority_quorum")})`,
          pause: `3 * ${byCluster("splitguard_cluster_paused")}`,
          failsafe: `4 * ${byCluster("splitguard_cluster_failsafe_active")}`,
        },
      }),
    ],
    "Fork and fence": [
      graph({
        title: "Fork",
        description: "Each node's position beyond the lowest. Lines that part are histories that part.",
        width: 8,
        unit: "bytes",
        series: {
          "{{node}}": `${node("splitguard_node_lsn_bytes")} - scalar(min(${series("splitguard_node_lsn_bytes")}))`,
        },
      }),
      graph({
        title: "Timeline",
        description: "Each promotion starts a new one. A node left on the old one has not followed.",
        width: 8,
        series: { "{{node}}": node("splitguard_node_timeline") },
      }),
      bands({
        title: "Fence",
        description: "Verified: logins are refused, no session is left, and commits have stopped.",
        width: 8,
        states: FENCE,
        series: { "{{node}}": fence },
      }),
    ],
    "Failover cover": [
      bands({
        title: "Can be promoted",
        description: "A live agent, tags that allow it, and lag within the manager's limit.",
        width: 12,
        states: ELIGIBLE,
        series: { "{{node}}": node("splitguard_failover_eligible") },
      }),
      storeMembers(),
      graph({
        title: "Lag in time",
        description: "0 on an idle pair, and growing on a standby that is cut off.",
        width: 12,
        unit: "s",
        series: { "{{node}}": node("splitguard_replication_lag_seconds") },
      }),
      graph({
        title: "Lag in bytes",
        description: "What each standby has yet to replay.",
        width: 12,
        unit: "bytes",
        series: { "{{node}}": node("splitguard_replication_lag_bytes") },
      }),
    ],
    Routers: [
      listing({
        title: "Where writes are sent",
        description: "Each router's present targets.",
        width: 12,
        columns: { "": { expr: by("router, target")("splitguard_router_route") } },
      }),
      bands({
        title: "Routers against the leader",
        description: "A gap means that no rightful primary was known, or that the router could not be read.",
        width: 12,
        empty: "No router is configured",
        states: { 0: ["nowhere", "orange"], 1: ["to the primary", "green"], 2: ["misrouted", "red"] },
        series: {
          "{{router}}": `2 * (${router("splitguard_router_misrouted")} == 1) or ${router("splitguard_router_reaches_primary")}`,
        },
      }),
    ],
    MySQL: [
      graph({
        title: "Errant transactions",
        description: "What a node has and the primary lacks: MySQL's fork. Lag never counts.",
        width: 12,
        empty: "Not MySQL",
        series: { "{{node}}": node("splitguard_mysql_errant_transactions") },
      }),
      bands({
        title: "Replication threads",
        description: "Each channel's receiver (io) and applier (sql).",
        width: 12,
        empty: "Not MySQL",
        states: { 0: ["stopped", "red"], 1: ["running", "green"] },
        series: {
          "{{node}} {{channel}} {{thread}}": by("node, channel, thread")("splitguard_mysql_replication_thread_running"),
        },
      }),
    ],
  },
};
