import { rm } from "node:fs/promises";
import { mayBeForgotten } from "../../core/reconcile.ts";
import type { Runtime } from "../../runtime.ts";
import { placesOf } from "./places.ts";

/** Deletes the incidents that ended longer than `recovery.keep` ago, with their files. */
export async function forgetOldIncidents({ book, config, clock, log }: Runtime): Promise<void> {
  for (const incident of book.list()) {
    if (!mayBeForgotten(incident, clock.wallMs() - config.recovery.keep)) continue;
    const { id, evidence_dir, reconciliation } = incident;
    const { root, bundleDir } = placesOf(config, id);
    if (evidence_dir !== undefined) {
      if (evidence_dir !== bundleDir || reconciliation?.instance !== config.instance) continue;
      await rm(root, { recursive: true, force: true });
    }
    await book.remove(id);
    log.info({ incident: id }, "deleted an incident that is older than recovery.keep");
  }
}
