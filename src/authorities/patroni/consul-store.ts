import pLimit from "p-limit";
import { z } from "zod";
import type { Voter } from "../authority.ts";
import { ConsulClient } from "./consul-client.ts";
import type { ConsulSettings } from "./consul-config.ts";
import { parseJson, parseScope, scopeOf } from "./keys.ts";
import type { PatroniStore, StoreAnswer, StoreKey } from "./store.ts";

const SMALL_READ_MS = 1500;
const FLEET_READ_MS = 3000;
/** Consul lets a session live for twice its TTL, so Patroni asks for half of its own. */
const SESSION_TTL_FACTOR = 2;
const ABSENT_KEY = ".splitguard-never-written";
const CONSISTENT = { consistent: "" };

interface ConsulEntry {
  Key: string;
  Value: string | null;
  CreateIndex: number;
  ModifyIndex: number;
  LockIndex: number;
  Session?: string;
}

type Entry = StoreKey & { readonly modified: bigint };

/** Every key of the namespace, as it was at one revision. */
interface FleetRead {
  readonly revision: bigint;
  readonly entries: ReadonlyMap<string, Entry>;
}

const sessions = z.array(z.object({ TTL: z.string().regex(/^[\d.]+s$/) }));
const health = z.object({
  Servers: z.array(z.object({ Name: z.string(), Healthy: z.boolean(), Voter: z.boolean() })).min(1),
});

class ConsulStore implements PatroniStore {
  readonly #client: ConsulClient;
  readonly #identity: string;
  readonly #root: string;
  /** A whole fleet's sessions fall due together, and must not queue ahead of a read of keys. */
  readonly #unhurried = pLimit(2);
  #fleet?: FleetRead;

  /** `namespace` starts and ends with a slash. */
  constructor(settings: ConsulSettings, namespace: string) {
    this.#client = new ConsulClient(settings);
    // Consul gives a cluster no id. A replaced one shows in its indexes instead.
    this.#identity = `consul/${settings.datacenter ?? ""}`;
    this.#root = namespace.slice(1);
  }

  /**
   * The index of a recursive read covers only its own keys, and falls when their tombstones are collected. That of
   * an absent key covers the whole store, and its read is refused where a recursive one would just come back empty.
   * Asked in this order, the keys are exactly as they were at the higher of the two.
   */
  async read(prefix: string): Promise<StoreAnswer> {
    const before = this.#fleet;
    const whole = await this.#kv(ABSENT_KEY, CONSISTENT, SMALL_READ_MS);
    const own = await this.#kv<ConsulEntry>(
      prefix,
      { ...CONSISTENT, recurse: "" },
      prefix ? SMALL_READ_MS : FLEET_READ_MS,
    );
    const revision = BigInt(Math.max(whole.index, own.index));
    const keys = own.items.map((item) => this.#entryOf(item));
    const rewritten = before !== undefined && keys.some((entry) => contradicts(entry, before));
    if (rewritten || (before && revision < before.revision)) this.#fleet = undefined;
    else if (!prefix) this.#fleet = { revision, entries: new Map(keys.map((entry) => [entry.key, entry])) };
    // A restore need not lower any index, so it is reported as a revision that went back.
    return { identity: this.#identity, revision: rewritten ? 0n : revision, keys };
  }

  async lease(id: string): Promise<{ ttlSeconds: number } | undefined> {
    const { text } = await this.#unhurried(() =>
      this.#client.get({ path: `session/info/${id}`, timeoutMs: SMALL_READ_MS }),
    );
    const [session] = parseJson(text, sessions) ?? [];
    if (session) return { ttlSeconds: Number.parseFloat(session.TTL) * SESSION_TTL_FACTOR };
    // A session that the token may not read looks like none. While it holds a key, Patroni's own setting stands in.
    const scope = scopeOf([...(this.#fleet?.entries.values() ?? [])].find(({ lease }) => lease === id)?.key ?? "");
    const config = this.#fleet?.entries.get(`${scope}/config`);
    return scope && config ? { ttlSeconds: parseScope(scope, [config]).config.ttl } : undefined;
  }

  /** Keys change in every cycle of every cluster, but sessions only when one begins or ends: a renewal is no write. */
  watch(onChange: (key: string, deleted: boolean) => void): void {
    this.#client.follow("session/list", async () => {
      const held = [...(this.#fleet?.entries.values() ?? [])].filter(({ lease }) => lease !== undefined);
      const listing = await this.#kv<string>("", { keys: "" }, FLEET_READ_MS).catch(() => undefined);
      const present = new Set(listing?.items);
      for (const { key } of listing ? held : []) if (!present.has(this.#root + key)) onChange(key, true);
    });
  }

  /** Health needs a token that may read `operator`. An unhealthy cluster answers with 429. */
  async voters(): Promise<Voter[]> {
    const timeoutMs = SMALL_READ_MS;
    const reply = await this.#client.get({ path: "operator/autopilot/health", timeoutMs, accept: [403, 429] });
    const servers = parseJson(reply.text, health)?.Servers;
    if (servers)
      return servers.map(({ Name, Healthy, Voter }) => ({ name: Name, urls: [], healthy: Healthy, learner: !Voter }));
    const peers = await this.#client.get({ path: "status/peers", timeoutMs });
    return z
      .array(z.string())
      .parse(JSON.parse(peers.text))
      .map((name) => ({ name, urls: [], learner: false }));
  }

  close(): void {
    this.#client.close();
  }

  async #kv<Item>(
    key: string,
    query: Record<string, string>,
    timeoutMs: number,
  ): Promise<{ index: number; items: Item[] }> {
    const path = `kv/${this.#root}${key}`;
    const { status, text, index } = await this.#client.get({ path, query, timeoutMs, accept: [404] });
    if (index === undefined) throw new Error("the answer has no X-Consul-Index, so it is not Consul's");
    return { index, items: status === 200 ? JSON.parse(text) : [] };
  }

  #entryOf({ Key, Value, CreateIndex, ModifyIndex, LockIndex, Session }: ConsulEntry): Entry {
    return {
      key: Key.slice(this.#root.length),
      value: Buffer.from(Value ?? "", "base64").toString(),
      // A key that is released and acquired again keeps its CreateIndex. Each lock takes an index, so sums never repeat.
      createRevision: BigInt(CreateIndex + Math.max(0, LockIndex - 1)),
      lease: Session || undefined,
      modified: BigInt(ModifyIndex),
    };
  }
}

/** A key that claims to be unchanged since an earlier read must have been in it. */
function contradicts({ key, modified }: Entry, earlier: FleetRead): boolean {
  return modified <= earlier.revision && earlier.entries.get(key)?.modified !== modified;
}

export function consulStore(settings: ConsulSettings, namespace: string): PatroniStore {
  return new ConsulStore(settings, namespace);
}
