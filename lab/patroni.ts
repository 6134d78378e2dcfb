import type { Etcd } from "./etcd.ts";
import { answersOk } from "./http.ts";
import type { Lab } from "./lab.ts";
import { merge, type Tree } from "./merge.ts";
import { type NodeOptions, type PatroniNode, prepareNode } from "./patroni-node.ts";
import { labSettings, type Settings } from "./postgres-server.ts";
import { waitFor } from "./wait.ts";

export interface ShardOptions {
  etcd?: Etcd;
  /** Another store's section of patroni.yml in place of `etcd`, such as `{ consul: { host } }`. */
  store?: Tree;
  scope?: string;
  namespace?: string;
  /** How many (3 by default), or each one's options. The first starts as the leader. */
  nodes?: number | NodeOptions[];
  /** In seconds; 8, 1 and 3 by default. Patroni 3.2 and later raise a ttl below 20 to 20. */
  ttl?: number;
  loopWait?: number;
  retryTimeout?: number;
  /** On by default. */
  usePgRewind?: boolean;
  /** Laid over the dynamic configuration, such as `{ failsafe_mode: true }`. */
  dynamic?: Tree;
  /** PostgreSQL's parameters. */
  settings?: Settings;
  /** Laid over every node's patroni.yml. */
  config?: Tree;
  /** PostgreSQL's major version: see `postgresBinDir`. */
  version?: number;
}

function etcdSection({ urls, certificates: tls, login }: Etcd): Tree {
  return {
    etcd3: {
      hosts: urls.map((url) => new URL(url).host),
      ...(tls && { protocol: "https", cacert: tls.caFile, cert: tls.certFile, key: tls.keyFile }),
      ...(login && { username: login.user, password: login.password }),
    },
  };
}

/** One Patroni cluster. */
export class Shard {
  readonly nodes: PatroniNode[] = [];
  readonly scope: string;
  readonly namespace: string;
  /** Such as /service/shard1/ */
  readonly keyPrefix: string;

  constructor(
    private readonly lab: Lab,
    private readonly options: ShardOptions,
  ) {
    this.scope = options.scope ?? lab.uniqueName("shard");
    this.namespace = options.namespace ?? "/service";
    this.keyPrefix = `/${this.namespace}/${this.scope}/`.replaceAll(/\/+/g, "/");
  }

  node(name: string): PatroniNode {
    const node = this.nodes.find((candidate) => candidate.name === name);
    if (!node) throw new Error(`${this.scope} has no node ${name}`);
    return node;
  }

  /** Starts one more agent, without waiting for its PostgreSQL. */
  async addNode(own: NodeOptions = {}): Promise<PatroniNode> {
    const { lab, options, scope, namespace } = this;
    const defaults = {
      ttl: options.ttl ?? 8,
      loop_wait: options.loopWait ?? 1,
      retry_timeout: options.retryTimeout ?? 3,
      postgresql: {
        use_pg_rewind: options.usePgRewind ?? true,
        parameters: { ...labSettings(lab), ...options.settings },
      },
    };
    const shared = merge(
      { namespace, bootstrap: { dcs: merge(defaults, options.dynamic) } },
      options.etcd ? etcdSection(options.etcd) : options.store,
      options.config,
    );
    const name = own.name ?? `node${this.nodes.length + 1}`;
    const node = await prepareNode(lab, { ...shared, scope }, { ...own, name, version: options.version });
    this.nodes.push(node);
    node.agent.start();
    return node;
  }

  /** Waits for a node, other than `not`, whose agent answers and holds the lease, and whose promotion is over. */
  leader({ not, timeoutMs = 90_000 }: { not?: PatroniNode; timeoutMs?: number } = {}): Promise<PatroniNode> {
    const confirm = async (node: PatroniNode) => {
      if (!(await node.leads())) throw new Error(`${node.name} does not lead`);
      const isStandbyLeader = await answersOk(`${node.apiUrl}/standby-leader`);
      const { role } = await node.status();
      if (role === "replica" && !isStandbyLeader) throw new Error(`${node.name} is being promoted`);
      return node;
    };
    const candidates = this.nodes.filter((node) => node !== not);
    return this.explained(waitFor(`a leader of ${this.scope}`, () => Promise.any(candidates.map(confirm)), timeoutMs));
  }

  /** Every node but the leader. */
  async standbys(): Promise<PatroniNode[]> {
    const leader = await this.leader();
    return this.nodes.filter((node) => node !== leader);
  }

  /** Waits until one node leads and all the others stream from it, as both PostgreSQL and Patroni see it. */
  async waitHealthy(timeoutMs = 120_000): Promise<PatroniNode> {
    const check = async () => {
      const leader = await this.leader();
      const { members } = JSON.parse(await leader.api("/cluster")) as { members: { name: string; state: string }[] };
      for (const { name, postgres } of this.nodes) {
        const state = members.find((member) => member.name === name)?.state;
        if (state !== "running" && state !== "streaming") throw new Error(`${name} is ${state ?? "not a member"}`);
        if (name === leader.name) continue;
        const source = await postgres.value("SELECT sender_port FROM pg_stat_wal_receiver WHERE status = 'streaming'");
        if (source === undefined) throw new Error(`${name} is not streaming`);
      }
      return leader;
    };
    return this.explained(waitFor(`${this.scope} to be healthy`, check, timeoutMs));
  }

  /** Hands the lead to `candidate` or any standby, and returns the new leader. */
  async switchover(candidate?: PatroniNode): Promise<PatroniNode> {
    const old = await this.leader();
    const json = { leader: old.name, candidate: candidate?.name };
    // Patroni refuses while its view of the candidates is a cycle behind, and says 503 when it is merely slow.
    const ask = async () => !(await old.leads()) || old.api("/switchover", { json });
    await this.explained(waitFor(`${old.name} to accept a switchover`, ask));
    return this.leader({ not: old });
  }

  /** Merges into the dynamic configuration; null removes a key. */
  async patchConfig(patch: Tree): Promise<void> {
    const leader = await this.leader();
    await leader.api("/config", { method: "PATCH", json: patch });
  }

  /** Returns once every running agent knows. */
  async pause(paused = true): Promise<void> {
    await this.patchConfig({ pause: paused || null });
    for (const node of this.nodes.filter(({ agent }) => agent.running)) {
      await node.agent.waitUntil(`to see pause=${paused}`, async () => Boolean((await node.status()).pause) === paused);
    }
  }

  private explained<T>(waiting: Promise<T>): Promise<T> {
    return waiting.catch((error: Error) => {
      throw new Error([error.message, ...this.nodes.map((node) => node.agent.logTail(12))].join("\n"));
    });
  }
}

/** Starts a shard and waits until it is healthy. Several may share one etcd. */
export async function startShard(lab: Lab, options: ShardOptions): Promise<Shard> {
  const shard = new Shard(lab, options);
  const { nodes = 3 } = options;
  const [first, ...others] = typeof nodes === "number" ? Array.from({ length: nodes }, () => ({})) : nodes;
  await shard.addNode(first);
  await shard.leader();
  for (const node of others) await shard.addNode(node);
  await shard.waitHealthy();
  return shard;
}
