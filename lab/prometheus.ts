import { dump } from "js-yaml";
import type { Alertmanager } from "./alertmanager.ts";
import { answersOk, fetchJson } from "./http.ts";
import type { Lab } from "./lab.ts";
import { merge, type Tree } from "./merge.ts";
import { program } from "./programs.ts";
import type { Service } from "./service.ts";

export interface PrometheusOptions {
  /** Job name to its host:port targets. Their labels are honoured. */
  targets?: Record<string, string[]>;
  ruleFiles?: string[];
  alertmanager?: Alertmanager;
  /** Of scrapes and of rule evaluation; 1s by default. */
  interval?: string;
  /** Laid over prometheus.yml. */
  config?: Tree;
}

export interface PrometheusAlert {
  labels: Record<string, string>;
  annotations: Record<string, string>;
  state: "pending" | "firing";
}

export class Prometheus {
  constructor(
    readonly service: Service,
    readonly url: string,
  ) {}

  /** The result of an instant query that gives a vector. */
  async query(promql: string): Promise<{ labels: Record<string, string>; value: number }[]> {
    type Reply = { data: { result: { metric: Record<string, string>; value: [number, string] }[] } };
    const { data } = await fetchJson<Reply>(`${this.url}/api/v1/query?query=${encodeURIComponent(promql)}`);
    return data.result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
  }

  async alerts(): Promise<PrometheusAlert[]> {
    return (await fetchJson<{ data: { alerts: PrometheusAlert[] } }>(`${this.url}/api/v1/alerts`)).data.alerts;
  }

  /** Prometheus takes some 5 s after its start to find its targets. */
  waitScraped(): Promise<void> {
    return this.service.waitUntil("to scrape every target", async () => {
      type Reply = { data: { activeTargets: { health: string }[] } };
      const { activeTargets } = (await fetchJson<Reply>(`${this.url}/api/v1/targets`)).data;
      return activeTargets.length > 0 && activeTargets.every(({ health }) => health === "up");
    });
  }
}

export async function startPrometheus(lab: Lab, options: PrometheusOptions = {}): Promise<Prometheus> {
  const { targets = {}, ruleFiles = [], alertmanager, interval = "1s" } = options;
  const name = lab.uniqueName("prometheus");
  const address = `127.0.0.1:${await lab.port()}`;
  const config = {
    global: { scrape_interval: interval, evaluation_interval: interval },
    rule_files: ruleFiles,
    alerting: { alertmanagers: alertmanager ? [{ static_configs: [{ targets: [alertmanager.address] }] }] : [] },
    scrape_configs: Object.entries(targets).map(([job, addresses]) => ({
      job_name: job,
      honor_labels: true,
      static_configs: [{ targets: addresses }],
    })),
  };
  const service = lab.spawn(name, [
    program("prometheus"),
    `--config.file=${lab.write(`${name}/prometheus.yml`, dump(merge(config, options.config)))}`,
    `--storage.tsdb.path=${lab.mkdir(`${name}/data`)}`,
    `--web.listen-address=${address}`,
    `--web.external-url=http://${address}`,
  ]);
  await service.waitUntil("to be ready", () => answersOk(`http://${address}/-/ready`));
  return new Prometheus(service, `http://${address}`);
}
