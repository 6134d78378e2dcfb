import { once } from "node:events";
import { createServer } from "node:http";
import pLimit from "p-limit";
import pg from "pg";
import { type Etcd, type Lab, type Postgres, prepareSplitguard, startEtcd, startPostgres } from "../../lab/index.ts";
import { EtcdClient, toBase64 } from "../../src/etcd/client.ts";

const TTL_SECONDS = 30;
const LOOP_WAIT_MS = 10_000;
const TIMEOUT_MS = 30_000;

/** A primary and its two standbys. */
export type Trio = Postgres[];

export async function startTrios(lab: Lab, count: number, maxConnections: number): Promise<Trio[]> {
  const provisioner = await prepareSplitguard(lab, {
    config: { clusters: [{ name: "c", engine: "postgres", nodes: { a: "127.0.0.1:1" } }] },
  });
  return pLimit(3).map(Array.from({ length: count }), async () => {
    // sql_exporter logs in again and again, and would be measured on password hashing.
    const hba = ["host all all 127.0.0.1/32 trust"];
    const primary = await startPostgres(lab, { hba, settings: { max_connections: maxConnections } });
    await provisioner.provision(primary);
    return [primary, await primary.addStandby(), await primary.addStandby()];
  });
}

/** One commit a second on each primary, so that every sample finds a new position, as in a fleet at work. */
export function keepWriting(lab: Lab, trios: Trio[]): void {
  const clients = trios.flatMap(([primary]) =>
    primary ? [new pg.Pool({ connectionString: primary.url(), max: 1 })] : [],
  );
  for (const client of clients) client.on("error", () => {});
  const timer = setInterval(() => {
    for (const client of clients) client.query("SELECT pg_logical_emit_message(true, '', '')").catch(() => {});
  }, 1000);
  lab.defer(async () => {
    clearInterval(timer);
    await Promise.all(clients.map((client) => client.end()));
  });
}

/**
 * Patroni's keys in a real etcd, renewed and rewritten at Patroni's default pace. Hundreds of agents do not fit on
 * one machine, so this process writes their keys and answers for their REST API.
 */
export class Scopes {
  readonly client: EtcdClient;
  readonly #renewals: (() => Promise<unknown>)[] = [];

  private constructor(
    readonly etcd: Etcd,
    readonly agentUrl: string,
  ) {
    this.client = new EtcdClient({ endpoints: etcd.urls });
  }

  static async start(lab: Lab): Promise<Scopes> {
    const port = await lab.port();
    const agents = createServer((request, response) => {
      if (!request.url?.includes("frozen")) response.end(JSON.stringify({ state: "running", role: "replica" }));
    }).listen(port, "127.0.0.1");
    await once(agents, "listening");
    const scopes = new Scopes(await startEtcd(lab, { members: 1 }), `http://127.0.0.1:${port}`);
    let turn = 0;
    const timer = setInterval(() => {
      turn = (turn + 1) % 100;
      for (const renew of scopes.#renewals.filter((_, index) => index % 100 === turn)) renew().catch(() => {});
    }, LOOP_WAIT_MS / 100);
    lab.defer(() => {
      clearInterval(timer);
      scopes.client.close();
      agents.close().closeAllConnections();
    });
    return scopes;
  }

  async grant(seconds: number): Promise<string> {
    return (await this.client.write<{ ID: string }>("lease/grant", { TTL: seconds }, TIMEOUT_MS)).ID;
  }

  put(entries: [key: string, value: unknown, lease?: string][]): Promise<unknown> {
    const success = entries.map(([key, value, lease]) => ({
      request_put: {
        key: toBase64(key),
        value: toBase64(typeof value === "string" ? value : JSON.stringify(value)),
        lease,
      },
    }));
    return this.client.write("kv/txn", { success }, TIMEOUT_MS);
  }

  member(address: string, agent = "patroni"): object {
    return {
      conn_url: `postgres://${address}/postgres`,
      api_url: `${this.agentUrl}/${agent}`,
      state: "running",
      version: "3.0.2",
      timeline: 1,
    };
  }

  /** `count` scopes over the trios in turn. With `hanging`, a tenth of all nodes lead to that address. */
  async publish(namespace: string, trios: Trio[], count: number, hanging?: string): Promise<void> {
    const systemIds = await Promise.all(trios.map(([primary]) => primary && systemIdOf(primary)));
    await pLimit(8).map(Array.from({ length: count }), async (_, index) => {
      const prefix = `/${namespace}/shard_${index}/`;
      const addresses = (trios[index % trios.length] ?? []).map(({ address }) => address);
      if (hanging && index % 10 < 3) addresses[2] = hanging;
      const lease = await this.grant(TTL_SECONDS);
      const members = (xlog_location: number) =>
        addresses.map((address, node): [string, object, string] => [
          `${prefix}members/node${node}`,
          { ...this.member(address), xlog_location },
          lease,
        ]);
      await this.put([
        [`${prefix}initialize`, systemIds[index % trios.length]],
        [`${prefix}config`, { ttl: TTL_SECONDS, loop_wait: LOOP_WAIT_MS / 1000, retry_timeout: 10 }],
        [`${prefix}leader`, "node0", lease],
        ...members(0),
      ]);
      let optime = 0;
      this.#renewals.push(async () => {
        await this.client.write("lease/keepalive", { ID: lease }, TIMEOUT_MS);
        await this.put([[`${prefix}status`, { optime: ++optime }], ...members(optime)]);
      });
    });
  }
}

export function systemIdOf(server: Postgres): Promise<string> {
  return server.value("SELECT system_identifier::text FROM pg_control_system()");
}
