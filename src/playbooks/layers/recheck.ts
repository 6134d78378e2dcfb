import type { Incident } from "../../core/incident.ts";
import type { Runtime } from "../../runtime.ts";
import type { Pacer } from "../../support/pacer.ts";
import { CommandLayer } from "./command-layer.ts";

/**
 * No probe can show that a fence on an unseen node has gone, as after a reboot. So its verify command is run again,
 * and a fence that it no longer confirms becomes a failed one, which pages and which the runner sets anew.
 */
export function recheckFences(runtime: Runtime, pacer: Pacer): void {
  const { fleet, book, clock } = runtime;
  for (const incident of book.allActive()) {
    const { id, fence } = incident;
    const cluster = fleet.get(incident.cluster);
    if (!cluster || fence?.status !== "verified" || incident.outcome || !runtime.actsOn(cluster.name)) continue;
    const layer = runtime
      .layersFor(cluster)
      .find((known) => typeof known !== "string" && known.name === fence.verified_by);
    const snapshot = cluster.snapshot();
    const node = snapshot.nodes.find(({ name }) => name === incident.node);
    if (!(layer instanceof CommandLayer) || !node || node.server) continue;
    pacer.every(id, layer.recheckIntervalMs, clock.nowMs(), async () => {
      const objection = await layer.recheck(snapshot, node);
      if (objection) await book.update(id, (draft) => doubt(draft, fence.started_at, `${layer.name}: ${objection}`));
    });
  }
}

function doubt({ fence, node }: Incident, startedAt: string, error: string) {
  if (fence?.status !== "verified" || fence.started_at !== startedAt) return undefined;
  Object.assign(fence, { status: "failed", error });
  return { kind: "fence-breached", message: `The fence on ${node} can no longer be confirmed. ${error}` };
}
