import { clusterEntry } from "../../config/clusters.ts";
import type { Config } from "../../config/schema.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import type { Fleet } from "../../observe/fleet.ts";
import { routerLayer } from "../../routers/layer.ts";
import type { Runtime } from "../../runtime.ts";
import { splitAddress } from "../../support/address.ts";
import { perTurn } from "../../support/per-turn.ts";
import type { SQL_LAYER } from "../context.ts";
import { CommandLayer } from "./command-layer.ts";
import type { FenceLayer } from "./layer.ts";
import type { NameCheck } from "./node-commands.ts";

type Layers = readonly (FenceLayer | typeof SQL_LAYER)[];

/** Layers remember their attempts, so each cluster keeps its own until a reload. */
const built = new WeakMap<ObservedCluster, { config: Config; layers: Layers }>();
const nameChecks = new WeakMap<Fleet, NameCheck>();

export function layersFor(runtime: Runtime, cluster: ObservedCluster): Layers {
  const { config, fleet, clock } = runtime;
  const known = built.get(cluster);
  if (known?.config === config) return known.layers;
  const own = clusterEntry(config, cluster.name)?.fence_layers;
  const isUnique = own ? () => true : uniqueInFleet(fleet);
  const layers = (own ?? config.fence_layers).map((entry) => {
    if (entry === "routers") return routerLayer(runtime);
    return entry === "sql" ? entry : new CommandLayer(entry, cluster, clock, isUnique);
  });
  built.set(cluster, { config, layers });
  return layers;
}

/** Many shards may each have a `node1`. */
function uniqueInFleet(fleet: Fleet): NameCheck {
  const known = nameChecks.get(fleet);
  if (known) return known;
  const hostsByMember = perTurn(() => {
    const hosts = new Map<string, Set<string>>();
    for (const { member, address } of fleet.clusters.flatMap((cluster) => cluster.snapshot().nodes))
      hosts.set(member, (hosts.get(member) ?? new Set<string>()).add(splitAddress(address).host));
    return hosts;
  });
  const check = (member: string) => hostsByMember().get(member)?.size === 1;
  nameChecks.set(fleet, check);
  return check;
}
