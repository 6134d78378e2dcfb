import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { type Alertmanager, startAlertmanager } from "./alertmanager.ts";
import type { Lab } from "./lab.ts";
import type { Tree } from "./merge.ts";
import { type Pager, startPager } from "./pager.ts";
import { repositoryDir } from "./programs.ts";
import { type Prometheus, startPrometheus } from "./prometheus.ts";
import type { Splitguard } from "./splitguard.ts";

export const SHIPPED_RULES = join(repositoryDir, "rules", "splitguard.rules.yml");
export const SHIPPED_ROUTE = join(repositoryDir, "alertmanager", "alertmanager.yml");
export const SHIPPED_SCRAPE = join(repositoryDir, "deploy", "prometheus", "prometheus.yml");

export interface Monitoring {
  prometheus: Prometheus;
  alertmanager: Alertmanager;
  pager: Pager;
}

export interface MonitoringOptions {
  /** Prometheus's `external_labels`. */
  externalLabels?: Record<string, string>;
  /** A port from the lab, when splitguard's config must name Alertmanager beforehand. */
  alertmanagerPort?: number;
}

/**
 * Prometheus and Alertmanager with the shipped rules and route, scraping every second. Only addresses differ: the
 * webhook goes to the first instance, and pages to the lab's pager.
 */
export async function startShippedMonitoring(
  lab: Lab,
  instances: [Splitguard, ...Splitguard[]],
  { externalLabels = {}, alertmanagerPort }: MonitoringOptions = {},
): Promise<Monitoring> {
  const [first] = instances;
  const pager = await startPager(lab);
  const route = load(
    readFileSync(SHIPPED_ROUTE, "utf8")
      .replace("127.0.0.1:10432", first.address)
      .replace("/etc/alertmanager/splitguard.token", join(first.dir, "webhook.token")),
  ) as Tree & { receivers: Tree[] };
  route.receivers = route.receivers.map((receiver) =>
    receiver.name === "pager" ? { name: "pager", webhook_configs: [{ url: pager.url }] } : receiver,
  );
  const alertmanager = await startAlertmanager(lab, route, { port: alertmanagerPort });
  const prometheus = await startPrometheus(lab, {
    targets: { splitguard: instances.map(({ address }) => address) },
    ruleFiles: [SHIPPED_RULES],
    alertmanager,
    config: { global: { external_labels: externalLabels } },
  });
  return { prometheus, alertmanager, pager };
}
