import { clusterEntry } from "../../config/clusters.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import type { Runtime } from "../../runtime.ts";
import type { SQL_LAYER } from "../context.ts";
import type { FenceLayer } from "./layer.ts";

export function layersFor({ config }: Runtime, cluster: ObservedCluster): readonly (FenceLayer | typeof SQL_LAYER)[] {
  return clusterEntry(config, cluster.name)?.fence_layers ?? config.fence_layers;
}
