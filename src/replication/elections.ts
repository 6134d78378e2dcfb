import pLimit from "p-limit";
import { type EtcdKeyValue, fromBase64, keysUnder, toBase64 } from "../etcd/client.ts";
import type { Clock } from "../support/clock.ts";
import type { ReplicaPorts } from "./ports.ts";

const CALL_TIMEOUT_MS = 1500;

/** Who is alive and who acts on which cluster, as keys that die with their instance's etcd lease. */
export class Elections {
  /** As last read. */
  instances: readonly string[] = [];
  /** Cluster to instance, as last read. */
  owners = new Map<string, string>();
  /** Another process has joined under this instance's name. */
  hasNamesake = false;
  readonly #client: ReplicaPorts["etcd"];
  readonly #clock: Clock;
  readonly #prefix: string;
  readonly #instance: string;
  readonly #ttlMs: number;
  #lease?: string;
  /** The clusters held under the present lease. Keys of an earlier run of this instance do not count. */
  #mine = new Set<string>();
  #renewedAtMs = Number.NEGATIVE_INFINITY;

  constructor({ etcd, clock }: ReplicaPorts, prefix: string, instance: string, ttlMs: number) {
    this.#client = etcd;
    this.#clock = clock;
    this.#prefix = `${prefix}live/`;
    this.#instance = instance;
    this.#ttlMs = ttlMs;
  }

  /** The lease cannot have run out, whatever happened since it was renewed. */
  get leaseIsSure(): boolean {
    return this.#clock.nowMs() - this.#renewedAtMs < this.#ttlMs;
  }

  holds(cluster: string): boolean {
    return this.#mine.has(cluster);
  }

  get held(): string[] {
    return [...this.#mine];
  }

  watch(onChange: () => void): void {
    for (const endpoint of this.#client.endpoints)
      void this.#client.watchAt(endpoint, keysUnder(this.#prefix), onChange);
  }

  /** Joins or stays joined, and reads who else is there. */
  async attend(): Promise<void> {
    if (this.#renewalIsDue) await this.#renew();
    await this.read();
    if (this.instances.includes(this.#instance)) return;
    // etcd was wiped, the key was deleted, or an instance of the same name took it along when it left.
    await this.#renew();
    await this.#announce(this.#lease);
    await this.read();
  }

  /** Only prolongs the lease, so it is safe beside any other call. */
  async stay(): Promise<void> {
    if (this.#renewalIsDue) await this.#keepAlive();
  }

  get #renewalIsDue(): boolean {
    return this.#clock.nowMs() - this.#renewedAtMs >= this.#ttlMs / 6;
  }

  async #announce(lease: string | undefined): Promise<void> {
    await this.#client.write("kv/put", { key: this.#key("instances", this.#instance), lease }, CALL_TIMEOUT_MS);
  }

  async #renew(): Promise<void> {
    const sentAtMs = this.#clock.nowMs();
    if (await this.#keepAlive()) return;
    this.#mine.clear();
    const { ID } = await this.#client.write<{ ID: string }>(
      "lease/grant",
      { TTL: Math.ceil(this.#ttlMs / 1000) },
      CALL_TIMEOUT_MS,
    );
    await this.#announce(ID);
    this.#lease = ID;
    this.#renewedAtMs = sentAtMs;
  }

  /** Resolves with whether the lease still exists. */
  async #keepAlive(): Promise<boolean> {
    const [ID, sentAtMs] = [this.#lease, this.#clock.nowMs()];
    if (!ID) return false;
    const { result } = await this.#client.read<{ result: { TTL?: string } }>(
      "lease/keepalive",
      { ID },
      CALL_TIMEOUT_MS,
    );
    const kept = Number(result.TTL) > 0;
    if (kept) this.#renewedAtMs = Math.max(this.#renewedAtMs, sentAtMs);
    return kept;
  }

  async read(): Promise<void> {
    const { kvs = [] } = await this.#client.read<{ kvs?: EtcdKeyValue[] }>(
      "kv/range",
      keysUnder(this.#prefix),
      CALL_TIMEOUT_MS,
    );
    const under = (folder: string) =>
      kvs.flatMap(({ key, value, lease }) => {
        const path = fromBase64(key).slice(this.#prefix.length);
        return path.startsWith(`${folder}/`)
          ? [{ name: path.slice(folder.length + 1), value: fromBase64(value), lease }]
          : [];
      });
    const owners = under("owners");
    const instances = under("instances");
    this.instances = instances.map(({ name }) => name);
    this.hasNamesake =
      this.#lease !== undefined &&
      instances.some(({ name, lease }) => name === this.#instance && lease !== this.#lease);
    this.owners = new Map(owners.map(({ name, value }) => [name, value]));
    this.#mine = new Set(owners.filter(({ lease }) => lease === this.#lease).map(({ name }) => name));
  }

  /** Wins each cluster that has no owner. */
  async campaign(clusters: readonly string[], onWon: (cluster: string) => void): Promise<void> {
    if (clusters.length === 0) return;
    await pLimit(16).map(clusters, async (cluster) => {
      const key = this.#key("owners", cluster);
      const put = { key, value: toBase64(this.#instance), lease: this.#lease };
      if (!(await this.#transact({ key, target: "CREATE", create_revision: "0" }, { request_put: put }))) return;
      this.#mine.add(cluster);
      onWon(cluster);
    });
  }

  async resign(clusters: readonly string[]): Promise<void> {
    if (clusters.length === 0) return;
    for (const cluster of clusters) this.#mine.delete(cluster);
    await pLimit(16).map(clusters, (cluster) => {
      const key = this.#key("owners", cluster);
      return this.#transact({ key, target: "LEASE", lease: this.#lease }, { request_delete_range: { key } });
    });
  }

  /** Frees every cluster at once, so that nobody waits for the lease to run out. */
  async leave(): Promise<void> {
    this.#mine.clear();
    if (this.#lease) await this.#client.write("lease/revoke", { ID: this.#lease }, CALL_TIMEOUT_MS);
  }

  async #transact(compare: object, success: object): Promise<boolean> {
    const reply = await this.#client.write<{ succeeded?: boolean }>(
      "kv/txn",
      { compare: [compare], success: [success] },
      CALL_TIMEOUT_MS,
    );
    return reply.succeeded === true;
  }

  #key(folder: string, name: string): string {
    return toBase64(`${this.#prefix}${folder}/${name}`);
  }
}
