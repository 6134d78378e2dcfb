import { Counter, type Registry } from "prom-client";
import { perScrape, scrapedGauge } from "../metrics/gauge.ts";
import type { Bridge } from "./bridge.ts";

export interface SlackCounters {
  readonly calls: Counter<"method" | "outcome">;
  readonly clicks: Counter<"outcome">;
}

export function registerSlackMetrics(registry: Registry, bridge: () => Bridge | undefined): SlackCounters {
  const status = perScrape(() => bridge()?.status);
  scrapedGauge(registry, "splitguard_slack_up", "1 unless calls to Slack are failing.", (emit) =>
    emit({}, status()?.up),
  );
  scrapedGauge(registry, "splitguard_slack_socket_connected", "1 while Socket Mode can deliver clicks.", (emit) =>
    emit({}, status()?.socketConnected),
  );
  scrapedGauge(registry, "splitguard_slack_backlog", "Incidents whose message or thread is behind.", (emit) =>
    emit({}, status()?.backlog),
  );
  return {
    calls: new Counter({
      name: "splitguard_slack_calls_total",
      help: "Calls to Slack's Web API.",
      labelNames: ["method", "outcome"],
      registers: [registry],
    }),
    clicks: new Counter({
      name: "splitguard_slack_clicks_total",
      help: "Clicks on Approve and Reject, and callbacks with a bad signature.",
      labelNames: ["outcome"],
      registers: [registry],
    }),
  };
}
