import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { type Certificates, makeCertificates } from "./certificates.ts";
import type { Lab } from "./lab.ts";
import type { Tree } from "./merge.ts";
import { program } from "./programs.ts";
import type { Service } from "./service.ts";
import { waitFor } from "./wait.ts";

export interface ConsulOptions {
  servers?: number;
  /** Serve only HTTPS, to clients that show a certificate. */
  tls?: boolean;
  /** Deny whatever no token allows. */
  acl?: boolean;
}

export interface ConsulServer extends Service {
  url: string;
  dataDir: string;
  /** Its address among the raft peers. */
  raftAddress: string;
}

/** A Consul cluster on loopback. Each server is a `Service`, with `freeze`, `thaw`, `kill` and `start`. */
export class Consul {
  readonly urls: string[];

  constructor(
    private readonly lab: Lab,
    readonly servers: ConsulServer[],
    readonly certificates?: Certificates,
    /** May do everything. */
    readonly token?: string,
  ) {
    this.urls = servers.map(({ url }) => url);
  }

  /** For `startShard`'s `store`. */
  get patroniSection(): Tree {
    const tls = this.certificates;
    return {
      consul: {
        url: this.urls[0],
        token: this.token,
        ...(tls && { cacert: tls.caFile, cert: tls.certFile, key: tls.keyFile }),
      },
    };
  }

  /** Calls a path under /v1/ on a running server. Text is sent as it is, and any other body as JSON. */
  async api<Reply>(path: string, method = "GET", body?: unknown, server?: ConsulServer): Promise<Reply> {
    const { certificates: tls, token } = this;
    const { url } = server ?? this.servers.find(({ running }) => running) ?? {};
    const { stdout } = await this.lab.run([
      ...[program("curl"), "-sS", "--fail-with-body", "--max-time", "10", "-X", method, `${url}/v1/${path}`],
      ...(tls ? ["--cacert", tls.caFile, "--cert", tls.certFile, "--key", tls.keyFile] : []),
      ...(token ? ["-H", `X-Consul-Token: ${token}`] : []),
      ...(body === undefined ? [] : ["--data-raw", typeof body === "string" ? body : JSON.stringify(body)]),
    ]);
    return JSON.parse(stdout);
  }

  /** A new token with these ACL rules. */
  async tokenWith(rules: string): Promise<string> {
    const Name = this.lab.uniqueName("policy");
    await this.api("acl/policy", "PUT", { Name, Rules: rules });
    return (await this.api<{ SecretID: string }>("acl/token", "PUT", { Policies: [{ Name }] })).SecretID;
  }

  leader(): Promise<ConsulServer> {
    return waitFor("a Consul leader", async () => {
      const address = await this.api<string>("status/leader");
      return this.servers.find(({ raftAddress, running }) => running && raftAddress === address);
    });
  }

  /** Starts every server that is down, and waits until each is in the catalog, as sessions need. */
  async start(): Promise<void> {
    for (const server of this.servers) server.start();
    for (const server of this.servers) {
      await server.waitUntil("to join", async () => {
        const passing = await this.api<unknown[]>("health/state/passing?consistent", "GET", undefined, server);
        return passing.length === this.servers.length;
      });
    }
  }

  /** Brings the cluster back empty, at the same addresses. */
  async wipe(): Promise<void> {
    await Promise.all(this.servers.map((server) => server.kill()));
    for (const { dataDir } of this.servers) rmSync(dataDir, { recursive: true, force: true });
    await this.start();
  }
}

export async function startConsul(lab: Lab, options: ConsulOptions = {}): Promise<Consul> {
  const { servers: count = 1 } = options;
  const clusterName = lab.uniqueName("consul");
  const tls = options.tls ? await makeCertificates(lab) : undefined;
  const token = options.acl ? randomUUID() : undefined;
  const places = [];
  for (let number = 1; number <= count; number++) {
    places.push({
      name: `${clusterName}-s${number}`,
      api: await lab.port(),
      raft: await lab.port(),
      serf: await lab.port(),
    });
  }
  const gossip = places.map(({ serf }) => `127.0.0.1:${serf}`);
  const servers = places.map(({ name, api, raft, serf }) => {
    const dataDir = join(lab.dir, name);
    const config = {
      server: true,
      node_name: name,
      data_dir: dataDir,
      bootstrap_expect: count,
      bind_addr: "127.0.0.1",
      client_addr: "127.0.0.1",
      ports: {
        http: tls ? -1 : api,
        https: tls ? api : -1,
        server: raft,
        serf_lan: serf,
        serf_wan: -1,
        dns: -1,
        grpc: -1,
      },
      ...(count > 1 && { retry_join: gossip, retry_interval: "200ms" }),
      // Consul would otherwise ask its maker for news.
      disable_update_check: true,
      disable_anonymous_signature: true,
      disable_coordinates: true,
      session_ttl_min: "1s",
      performance: { raft_multiplier: 1 },
      autopilot: { cleanup_dead_servers: false },
      ...(tls && { ca_file: tls.caFile, cert_file: tls.certFile, key_file: tls.keyFile, verify_incoming_https: true }),
      ...(token && { acl: { enabled: true, default_policy: "deny", tokens: { master: token, agent: token } } }),
    };
    const file = lab.write(`${name}.json`, JSON.stringify(config), { mode: 0o600 });
    const service = lab.service(name, [program("consul"), "agent", "-config-file", file]);
    return Object.assign(service, {
      url: `${tls ? "https" : "http"}://127.0.0.1:${api}`,
      dataDir,
      raftAddress: `127.0.0.1:${raft}`,
    });
  });
  const consul = new Consul(lab, servers, tls, token);
  await consul.start();
  return consul;
}
