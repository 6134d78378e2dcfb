import type { Feature, Runtime } from "../../runtime.ts";
import { messageOf } from "../../support/errors.ts";
import { registerReconcileMetrics } from "./metrics.ts";
import { ReconcilePlaybook } from "./playbook.ts";
import { forgetOldIncidents } from "./retention.ts";
import { reconcileRoutes } from "./routes.ts";
import { keepSpare } from "./spare.ts";

const RETENTION_EVERY_MS = 3600_000;
/** Not `opened`: starting a process takes milliseconds that the fence cannot spare. */
const COPY_FOLLOWS = ["fence-verified", "plan-proposed", "plan-observed"];

export function reconcileFeature(runtime: Runtime): Feature {
  const playbook = new ReconcilePlaybook(runtime);
  registerReconcileMetrics(runtime);
  runtime.book.on("event", ({ cluster, reconciliation }, { kind }) => {
    const settings = runtime.fleet.get(cluster)?.settings;
    if (!settings?.logins.evidence || reconciliation?.final || !COPY_FOLLOWS.includes(kind)) return;
    // When a zone fails, the next shard's lease is about to run out.
    if (!runtime.fleet.clusters.some(({ report }) => report?.leadership.lease?.overdue)) keepSpare(settings.engine);
  });
  const tidy = () =>
    forgetOldIncidents(runtime).catch((error) =>
      runtime.log.warn({ error: messageOf(error) }, "old incidents were not deleted"),
    );
  let timer: NodeJS.Timeout | undefined;
  return {
    reconciler: playbook,
    routes: (app) => reconcileRoutes(app, runtime, playbook),
    start() {
      void tidy();
      timer = setInterval(tidy, RETENTION_EVERY_MS);
    },
    reloaded: tidy,
    stop() {
      clearInterval(timer);
      return playbook.stop();
    },
  };
}
