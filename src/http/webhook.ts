import { Counter } from "prom-client";
import { z } from "zod";
import type { Feature, Runtime } from "../runtime.ts";
import { UserError } from "../support/errors.ts";

/** Room for an alert on every node of a large fleet in one group. */
const BODY_LIMIT_BYTES = 8 << 20;

const labels = z.record(z.string(), z.unknown()).nullish();

/** Alertmanager's and Grafana's bodies, with whatever fields their later versions add. */
const payload = z.object({
  alerts: z.array(z.object({ status: z.enum(["firing", "resolved"]).default("firing"), labels })),
  truncatedAlerts: z.number().nullish(),
});

/** An alert never says what to do. It only has the runner look at its cluster again. */
export function webhookFeature(runtime: Runtime): Feature {
  const { fleet, requests, registry } = runtime;
  const received = new Counter({
    name: "splitguard_webhook_alerts_total",
    help: "Alerts received by the webhook, by what became of them.",
    labelNames: ["result"],
    registers: [registry],
  });

  return {
    routes(app) {
      app.post(
        "/webhook/alertmanager",
        { config: { access: "webhook" }, bodyLimit: BODY_LIMIT_BYTES },
        async (request) => {
          const { alerts, truncatedAlerts } = payload.parse(request.body);
          const enabled = runtime.config.triggers.includes("webhook");
          const wanted = new Map(
            truncatedAlerts && enabled ? fleet.names.map((name) => [name, "truncated alerts"]) : [],
          );
          for (const alert of alerts) {
            const cluster = String(alert.labels?.cluster);
            const repeated = wanted.has(cluster) || requests.pending(cluster) !== undefined;
            const unwanted =
              alert.status === "resolved"
                ? "resolved"
                : !enabled
                  ? "disabled"
                  : !fleet.has(cluster) && "unknown_cluster";
            received.inc({ result: unwanted || (repeated ? "duplicate" : "accepted") });
            if (!unwanted) wanted.set(cluster, String(alert.labels?.alertname ?? "an alert").slice(0, 200));
          }
          const durable = await Promise.all(
            [...wanted].map(([cluster, alert]) => requests.add(cluster, { actor: request.actor.name, alert })),
          );
          // The look happens all the same. A 5xx has Alertmanager send the alert again, which a 4xx would not.
          if (durable.includes(false)) throw new UserError("the journal cannot be written", 503);
          return { looking_at: [...wanted.keys()] };
        },
      );
    },
  };
}
