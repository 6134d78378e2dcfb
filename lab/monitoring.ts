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

export interface Monitoring {
  prometheus: Prometheus;
  alertmanager: Alertmanager;
  pager: Pager;
}

/**
 * Prometheus with the shipped rules, and Alertmanager with the shipped route. Only the receivers are the lab's.
 * Call it before `splitguard.start()`, as it also points splitguard's pushes here unless `push` is false.
 */
export async function startMonitoring(lab: Lab, splitguard: Splitguard, { push = true } = {}): Promise<Monitoring> {
  const pager = await startPager(lab);
  const shipped = load(readFileSync(join(repositoryDir, "alertmanager", "alertmanager.yml"), "utf8")) as Tree;
  const webhook = {
    url: `${splitguard.url}/webhook/alertmanager`,
    send_resolved: false,
    http_config: { authorization: { credentials_file: join(splitguard.dir, "webhook.token") } },
  };
  const alertmanager = await startAlertmanager(lab, {
    ...shipped,
    receivers: [
      { name: "splitguard", webhook_configs: [webhook] },
      { name: "pager", webhook_configs: [{ url: pager.url }] },
      { name: "default" },
    ],
  });
  if (push) splitguard.configure({ alertmanager: [alertmanager.url] });
  const prometheus = await startPrometheus(lab, {
    alertmanager,
    ruleFiles: [join(repositoryDir, "rules", "splitguard.rules.yml")],
    targets: { splitguard: [splitguard.address] },
  });
  return { prometheus, alertmanager, pager };
}
