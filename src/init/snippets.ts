import { fileURLToPath } from "node:url";
import { dump } from "js-yaml";
import type { Config } from "../config/schema.ts";

const shipped = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** What to merge into prometheus.yml and alertmanager.yml. */
export function snippetsFor(
  { listen, web }: Config,
  webhookTokenFile: string,
): { prometheus: string; alertmanager: string } {
  const scheme = web.tls ? "https" : "http";
  const prometheus = {
    rule_files: [shipped("rules/splitguard.rules.yml")],
    scrape_configs: [
      {
        job_name: "splitguard",
        scheme,
        scrape_interval: "5s",
        honor_labels: true,
        static_configs: [{ targets: [listen] }],
      },
    ],
  };
  const route = {
    receiver: "splitguard",
    matchers: ['service="splitguard"', 'alertname=~"MultiplePrimariesDetected|WritableWithoutLease"'],
    group_by: ["cluster", "alertname"],
    group_wait: "0s",
    group_interval: "5s",
    repeat_interval: "30s",
    continue: true,
  };
  const webhook = {
    url: `${scheme}://${listen}/webhook/alertmanager`,
    send_resolved: false,
    http_config: { authorization: { credentials_file: webhookTokenFile } },
  };
  const alertmanager = { route: { routes: [route] }, receivers: [{ name: "splitguard", webhook_configs: [webhook] }] };
  const note = `# A route that pages must follow this one. Such routes, and inhibitions, are in\n# ${shipped("alertmanager/alertmanager.yml")}\n`;
  return {
    prometheus: dump(prometheus, { lineWidth: -1 }),
    alertmanager: note + dump(alertmanager, { lineWidth: -1 }),
  };
}
