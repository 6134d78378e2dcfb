import { bands, type States } from "./panels.ts";

/** Query pieces for the chosen clusters. Each takes a server once, however many instances report it. */
export function queries(match: "=" | "=~") {
  const series = (name: string, more = "") => `${name}{cluster${match}"$cluster"${more && `, ${more}`}}`;
  const by = (labels: string) => (name: string, more?: string) => `max by (${labels}) (${series(name, more)})`;
  const byCluster = by("cluster");
  const byNode = by("cluster, node");
  const verdict = (kinds: string) => byCluster("splitguard_cluster_verdict", `kind=~"${kinds}"`);
  return {
    series,
    by,
    byCluster,
    byNode,
    /** A value of HEALTH. A fenced second primary is no longer a split-brain, but it is not healthy either. */
    health: [
      `3 * ${verdict("certain|uncertain")}`,
      `2 * ${verdict("unknown")}`,
      verdict("degraded"),
      byCluster("splitguard_node_fence_marker"),
      `1 - min by (cluster) (${byNode("splitguard_node_up")})`,
    ].join(" or "),
    /** Standbys that the manager could promote; 0 too where a leader has no standby at all. */
    cover: `sum by (cluster) (${byNode("splitguard_failover_eligible")}) or 0 * ${byCluster("splitguard_lease_holder")}`,
    /** 0 or 1 per cluster. */
    held: byCluster("splitguard_lease_holder"),
  };
}

export const HEALTH: States = {
  0: ["healthy", "green"],
  1: ["degraded", "orange"],
  2: ["unknown", "yellow"],
  3: ["split-brain", "red"],
};
export const QUORUM: States = { 0: ["no quorum", "red"], 1: ["quorum", "green"] };
export const COVER: States = { 0: ["none", "red"] };
export const PRIMARIES: States = { 0: ["0", "orange"], 1: ["1", "green"], 2: ["2", "red"], 3: ["3", "red"] };
export const PAUSED: States = { 0: ["running", "green"], 1: ["paused", "orange"] };
export const FAILSAFE: States = { 0: ["idle", "green"], 1: ["active", "red"] };
const UP: States = { 0: ["no answer", "red"], 1: ["up", "green"] };

/** The store is shared, so this panel takes no cluster. */
export const storeMembers = () =>
  bands({
    title: "Store members",
    description: "Whether each voter serves linearizable reads.",
    width: 12,
    states: UP,
    series: { "{{authority}} {{voter}}": "max by (authority, voter) (splitguard_authority_voter_healthy)" },
  });
