import { scrapedGauge } from "../../metrics/gauge.ts";
import type { Feature, Runtime } from "../../runtime.ts";
import { Pacer } from "../../support/pacer.ts";
import { CommandLayer } from "./command-layer.ts";
import { recheckFences } from "./recheck.ts";

const RECHECK_TICK_MS = 1000;

/** Tells of a node that a layer has no values for now, and not in the night when it is needed. */
export function layersFeature(runtime: Runtime): Feature {
  const readiness = () =>
    runtime.fleet.clusters.flatMap((cluster) => {
      const layers = runtime.layersFor(cluster).filter((layer) => layer instanceof CommandLayer);
      return layers.flatMap((layer) => {
        const snapshot = cluster.snapshot();
        return snapshot.nodes.map((node) => ({
          labels: { cluster: cluster.name, node: node.name, layer: layer.name },
          obstacle: layer.obstacle(snapshot, node),
        }));
      });
    });
  scrapedGauge(
    runtime.registry,
    "splitguard_fence_layer_ready",
    "Whether the commands of a fence layer can be formed for the node.",
    (emit) => {
      for (const { labels, obstacle } of readiness()) emit(labels, obstacle === undefined);
    },
  );
  const warn = () => {
    for (const { labels, obstacle } of readiness())
      if (obstacle) runtime.log.warn(labels, `the layer cannot fence this node: ${obstacle}`);
  };
  const pacer = new Pacer();
  let timer: NodeJS.Timeout | undefined;
  return {
    start() {
      warn();
      timer = setInterval(() => recheckFences(runtime, pacer), RECHECK_TICK_MS);
    },
    reloaded: warn,
    stop: () => clearInterval(timer),
  };
}
