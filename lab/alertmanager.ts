import { dump } from "js-yaml";
import { answersOk, fetchJson } from "./http.ts";
import type { Lab } from "./lab.ts";
import type { Tree } from "./merge.ts";
import { findProgram, program } from "./programs.ts";
import type { Service } from "./service.ts";

export interface AlertmanagerAlert {
  labels: Record<string, string>;
  annotations: Record<string, string>;
  startsAt: string;
  status: { state: "active" | "suppressed" | "unprocessed"; inhibitedBy: string[] };
}

export class Alertmanager {
  readonly url: string;

  constructor(
    readonly service: Service,
    readonly address: string,
  ) {
    this.url = `http://${address}`;
  }

  alerts(): Promise<AlertmanagerAlert[]> {
    return fetchJson(`${this.url}/api/v2/alerts`);
  }
}

/** `config` is all of alertmanager.yml. Pass a `port` from the lab when others must know it beforehand. */
export async function startAlertmanager(
  lab: Lab,
  config: Tree,
  { port }: { port?: number } = {},
): Promise<Alertmanager> {
  const name = lab.uniqueName("alertmanager");
  const address = `127.0.0.1:${port ?? (await lab.port())}`;
  const service = lab.spawn(name, [
    findProgram("alertmanager") ?? program("prometheus-alertmanager"),
    `--config.file=${lab.write(`${name}/alertmanager.yml`, dump(config))}`,
    `--storage.path=${lab.mkdir(`${name}/data`)}`,
    `--web.listen-address=${address}`,
    `--web.external-url=http://${address}`,
    "--cluster.listen-address=",
  ]);
  await service.waitUntil("to be ready", () => answersOk(`http://${address}/-/ready`));
  return new Alertmanager(service, address);
}
