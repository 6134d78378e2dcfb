import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { dump } from "js-yaml";
import type { Etcd } from "./etcd.ts";
import { answersOk, call, fetchText, type LabCall } from "./http.ts";
import type { Lab, RunOptions } from "./lab.ts";
import { merge, type Tree } from "./merge.ts";
import { Metrics } from "./metrics.ts";
import type { Shard } from "./patroni.ts";
import { ADMIN, type PostgresServer } from "./postgres-server.ts";
import { repositoryDir } from "./programs.ts";
import type { Service } from "./service.ts";
import { waitFor } from "./wait.ts";

export const SPLITGUARD = [process.execPath, join(repositoryDir, "dist", "cli", "main.js")];

const LOGINS = ["monitor", "fencer", "evidence", "replay"] as const;
const ROLES = ["webhook", "hook", "viewer", "operator"] as const;

/** The database login that the lab configures for one purpose. Every instance has the same. */
export const loginFor = (purpose: (typeof LOGINS)[number]) => ({
  user: `splitguard_${purpose}`,
  password: `lab-${purpose}-password`,
});

export interface SplitguardOptions extends Pick<RunOptions, "env" | "prefix"> {
  /** Discover Patroni's clusters here. */
  etcd?: Etcd;
  /** Where `startSplitguard` runs `provision` first: on each server, and on each shard's leader. */
  provision?: (PostgresServer | Shard)[];
  /** Laid over the lab's config, whose mode is `auto`. `undefined` removes a key. */
  config?: Tree;
  /** Further arguments of `serve`. */
  serveArgs?: string[];
  /** A port from the lab, when others must know it beforehand. */
  port?: number;
}

export interface IncidentSummary extends Tree {
  id: string;
  cluster: string;
  node: string;
  state: string;
  evidence_dir?: string;
}

/** An entry of the config's `clusters`, for servers with no manager. */
export function clusterOf(name: string, servers: PostgresServer[]): Tree {
  return { name, engine: "postgres", nodes: Object.fromEntries(servers.map((each) => [each.name, each.address])) };
}

/** One instance of the built program, with its own folder. */
export class Splitguard {
  readonly dir: string;
  readonly dataDir: string;
  readonly configFile: string;
  readonly url: string;
  /** The administrator's token, in the file `token`. */
  readonly token = randomBytes(24).toString("hex");
  readonly service: Service;
  config: Tree = {};
  private readonly name: string;

  constructor(
    private readonly lab: Lab,
    readonly address: string,
    private readonly options: SplitguardOptions,
  ) {
    this.name = lab.uniqueName("splitguard");
    this.dir = lab.mkdir(this.name);
    this.dataDir = join(this.dir, "data");
    this.configFile = join(this.dir, "splitguard.yml");
    this.url = `http://${address}`;
    const login = (purpose: (typeof LOGINS)[number]) => {
      const { user, password } = loginFor(purpose);
      return [purpose, { user, password_file: this.secret(`${purpose}.pw`, password) }];
    };
    this.configure({
      listen: address,
      data_dir: "data",
      token_file: this.secret("token", this.token),
      tokens: ROLES.map((role) => ({
        name: role,
        role,
        token_file: this.secret(`${role}.token`, this.tokenFor(role)),
      })),
      mode: "auto",
      postgres: Object.fromEntries(LOGINS.map(login)),
      patroni: options.etcd && { etcd: options.etcd.urls, namespace: "/service" },
    });
    this.configure(options.config ?? {});
    const serve = [...SPLITGUARD, "serve", "--config.file", this.configFile, ...(options.serveArgs ?? [])];
    this.service = lab.service(this.name, serve, options);
  }

  /** The token with this role, which is also its name. It is in the file `ROLE.token`. */
  tokenFor(role: (typeof ROLES)[number]): string {
    return `${role}-${this.token}`;
  }

  /** Writes a private file beside the config, and returns its name for use there. */
  secret(file: string, content: string): string {
    this.lab.write(join(this.name, file), `${content}\n`, { mode: 0o600 });
    return file;
  }

  /** Rewrites the config file with these overrides. A running server needs `reload()`. */
  configure(overrides: Tree): void {
    this.config = merge(this.config, overrides);
    this.lab.write(join(this.name, "splitguard.yml"), dump(this.config));
  }

  /** Runs a command with this config. A non-zero exit is returned, not thrown. */
  cli(...args: string[]): ReturnType<Lab["run"]> {
    return this.cliWith({}, ...args);
  }

  cliWith(options: Parameters<Lab["run"]>[1], ...args: string[]): ReturnType<Lab["run"]> {
    const command = [...SPLITGUARD, ...args, "--config.file", this.configFile];
    return this.lab.run(command, { env: this.options.env, prefix: this.options.prefix, reject: false, ...options });
  }

  async provision(target: PostgresServer | Shard): Promise<void> {
    const { address } = "nodes" in target ? (await target.leader()).postgres : target;
    const options = { env: { PGPASSWORD: ADMIN.password }, reject: true };
    await this.cliWith(options, "provision", "--admin-url", `postgres://${ADMIN.user}@${address}/postgres`);
  }

  /** Starts `serve`, and waits until it is ready. */
  async start(): Promise<void> {
    await this.service.start().waitUntil("to be ready", () => answersOk(`${this.url}/-/ready`));
  }

  stop(): Promise<void> {
    return this.service.stop();
  }

  /** kill -9 */
  kill(): Promise<void> {
    return this.service.kill();
  }

  /** kill -9, then start. */
  async restart(): Promise<void> {
    await this.kill();
    await this.start();
  }

  freeze(): void {
    this.service.freeze();
  }

  thaw(): void {
    this.service.thaw();
  }

  /** Applies overrides through POST /-/reload, and throws if the server refuses them. */
  async reload(overrides: Tree = {}): Promise<void> {
    this.configure(overrides);
    await fetchText(`${this.url}/-/reload`, { method: "POST", headers: { authorization: `Bearer ${this.token}` } });
  }

  /** Calls a path such as /api/v1/incidents, as the administrator unless `token` is given; null sends none. */
  async api<Body = unknown>(
    path: string,
    { token = this.token, ...options }: LabCall & { token?: string | null } = {},
  ): Promise<{ status: number; text: string; json: Body }> {
    const headers = { ...(token !== null && { authorization: `Bearer ${token}` }), ...options.headers };
    const { status, text } = await call(`${this.url}${path}`, { ...options, headers });
    return { status, text, json: /^[[{]/.test(text) ? JSON.parse(text) : undefined };
  }

  async incidents<Incident = IncidentSummary>(): Promise<Incident[]> {
    const reply = await this.api<Incident[]>("/api/v1/incidents");
    if (reply.status !== 200) throw new Error(`/api/v1/incidents answered ${reply.status}: ${reply.text}`);
    return reply.json;
  }

  async metrics(): Promise<Metrics> {
    return new Metrics(await fetchText(`${this.url}/metrics`));
  }

  /** Waits until one sample has this value; undefined waits until it is absent. */
  async waitForMetric(name: string, labels: Record<string, string>, value: number | undefined, timeoutMs?: number) {
    const matches = async () => {
      const actual = (await this.metrics()).get(name, labels);
      if (actual !== value) throw new Error(`it is ${actual}\n${this.service.logTail()}`);
      return true;
    };
    await waitFor(`${name} ${JSON.stringify(labels)} to be ${value}`, matches, timeoutMs);
  }

  /** Waits until it has probed every node of the shard, and knows who holds the lease. */
  async waitWatching({ scope, nodes }: Shard): Promise<void> {
    await this.service.waitUntil(`to watch ${scope}`, async () => {
      const metrics = await this.metrics();
      const count = (name: string) => metrics.sum(name, { cluster: scope });
      return count("splitguard_node_up") === nodes.length && count("splitguard_lease_holder") === 1;
    });
  }

  log(): string {
    return this.service.log();
  }
}

/** Writes an instance's files, and starts nothing. */
export async function prepareSplitguard(lab: Lab, options: SplitguardOptions = {}): Promise<Splitguard> {
  return new Splitguard(lab, `127.0.0.1:${options.port ?? (await lab.port())}`, options);
}

export async function startSplitguard(lab: Lab, options: SplitguardOptions = {}): Promise<Splitguard> {
  const splitguard = await prepareSplitguard(lab, options);
  for (const target of options.provision ?? []) await splitguard.provision(target);
  await splitguard.start();
  return splitguard;
}
