import { EtcdClient, type EtcdKeyValue, fromBase64, keysUnder } from "../../etcd/client.ts";
import type { EtcdSettings } from "../../etcd/config.ts";
import type { Voter } from "../authority.ts";
import { NamespaceCopy } from "./etcd-copy.ts";
import type { PatroniStore, StoreAnswer } from "./store.ts";

const CLUSTER_READ_TIMEOUT_MS = 1500;
const FLEET_READ_TIMEOUT_MS = 3000;
/** A store that was restored unseen may have other keys under the same revisions, so no copy is kept for long. */
const READS_PER_COPY = 60;

interface EtcdMember {
  ID: string;
  name?: string;
  clientURLs?: string[];
  isLearner?: boolean;
}

export class EtcdStore implements PatroniStore {
  readonly #client: EtcdClient;
  readonly #namespace: string;
  /** Which member each endpoint led to when it last answered. */
  readonly #memberAt = new Map<string, string>();
  readonly #deleted = new Map<string, bigint>();
  #kept?: { copy: NamespaceCopy; reads: number };

  /** `namespace` starts and ends with a slash. */
  constructor(settings: EtcdSettings, namespace: string) {
    this.#client = new EtcdClient(settings);
    this.#namespace = namespace;
  }

  async read(prefix: string): Promise<StoreAnswer> {
    if (prefix) return this.#range(prefix, {});
    // Taken out, so that a read beside this one, or after its failure, starts afresh.
    const kept = this.#kept;
    this.#kept = undefined;
    if (kept && kept.reads < READS_PER_COPY) {
      const { copy, reads } = kept;
      const written = await this.#range("", { min_mod_revision: String(copy.answer.revision + 1n) });
      if (copy.advance(written, written.count, this.#deleted)) {
        this.#kept = { copy, reads: reads + 1 };
        return copy.answer;
      }
    }
    this.#deleted.clear();
    const whole = await this.#range("", {});
    this.#kept = { copy: new NamespaceCopy(whole), reads: 1 };
    return whole;
  }

  readAt(prefix: string, revision: bigint): Promise<StoreAnswer> {
    return this.#range(prefix, { revision: String(revision) });
  }

  async lease(id: string): Promise<{ ttlSeconds: number; remainingSeconds: number } | undefined> {
    const { TTL = "0", grantedTTL } = await this.#client.read<{ TTL?: string; grantedTTL?: string }>(
      "lease/timetolive",
      { ID: id },
      CLUSTER_READ_TIMEOUT_MS,
    );
    // A lease that ran out and is not revoked yet has a negative TTL, but still its granted one.
    return grantedTTL ? { ttlSeconds: Number(grantedTTL), remainingSeconds: Math.max(0, Number(TTL)) } : undefined;
  }

  /** On every endpoint at once, since a frozen one stays silent. Only deletions are urgent, and they are rare. */
  watch(onChange: (key: string, deleted: boolean) => void): void {
    let newest = 0n;
    const passed = new Set<string>();
    for (const endpoint of this.#client.endpoints) {
      void this.#client.watchAt(endpoint, { ...keysUnder(this.#namespace), filters: ["NOPUT"] }, (events) => {
        if (events.length === 0) newest = 0n;
        for (const { kv } of events) {
          const revision = BigInt(kv.mod_revision);
          if (revision > newest) passed.clear();
          if (revision < newest || passed.has(kv.key)) continue;
          newest = revision;
          passed.add(kv.key);
          const key = fromBase64(kv.key).slice(this.#namespace.length);
          this.#deleted.set(key, revision);
          onChange(key, true);
        }
      });
    }
  }

  /** A member is healthy when it serves a linearizable read. Only configured endpoints are ever contacted. */
  async voters(): Promise<Voter[]> {
    const probe = { ...keysUnder(this.#namespace), limit: "1", count_only: true, range_end: undefined };
    const { endpoints } = this.#client;
    const [{ members }, answers] = await Promise.all([
      this.#client.read<{ members: EtcdMember[] }>("cluster/member/list", {}, CLUSTER_READ_TIMEOUT_MS),
      Promise.all(
        endpoints.map((endpoint) =>
          this.#client.callAt(endpoint, "kv/range", probe, CLUSTER_READ_TIMEOUT_MS).then(
            ({ header }) => header.member_id,
            () => undefined,
          ),
        ),
      ),
    ]);
    for (const [index, id] of answers.entries()) if (id) this.#memberAt.set(endpoints[index] as string, id);
    return members.map(({ ID, name, clientURLs = [], isLearner = false }) => {
      const asked = endpoints.some((endpoint) => this.#memberAt.get(endpoint) === ID || clientURLs.includes(endpoint));
      return {
        name: name || ID,
        urls: clientURLs,
        learner: isLearner,
        healthy: asked ? answers.includes(ID) : undefined,
      };
    });
  }

  close(): void {
    this.#client.close();
  }

  /** `count` is of all keys under the prefix, also those that a filter leaves out. */
  async #range(prefix: string, options: object): Promise<StoreAnswer & { count: number }> {
    const {
      header,
      kvs = [],
      count = 0,
    } = await this.#client.read<{ kvs?: EtcdKeyValue[]; count?: string }>(
      "kv/range",
      { ...keysUnder(this.#namespace + prefix), ...options },
      prefix ? CLUSTER_READ_TIMEOUT_MS : FLEET_READ_TIMEOUT_MS,
    );
    return {
      identity: header.cluster_id,
      revision: BigInt(header.revision),
      count: Number(count),
      keys: kvs.map(({ key, value, create_revision, lease }) => ({
        key: fromBase64(key).slice(this.#namespace.length),
        value: fromBase64(value),
        createRevision: BigInt(create_revision ?? 0),
        lease,
      })),
    };
  }
}
