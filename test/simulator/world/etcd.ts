import type { StoreAnswer, StoreKey } from "../../../src/authorities/patroni/store.ts";
import { Spell, type Timeline } from "../timeline.ts";

export const TTL_MS = 4000;

/** An etcd cluster as its clients see it: one linearizable history, with leases. */
export class Etcd {
  identity = "first";
  /** A store in use is far past its first revisions. */
  revision = 5000n;
  readonly noQuorum: Spell;
  readonly #timeline: Timeline;
  readonly #watchers: ((key: string, deleted: boolean) => void)[] = [];
  #keys = new Map<string, StoreKey>();
  /** What each revision replaced, oldest first. */
  #undo: { revision: bigint; key: string; was?: StoreKey }[] = [];
  /** When each lease runs out. */
  readonly #leases = new Map<string, number>();
  #granted = 0;

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
    this.noQuorum = new Spell(timeline);
  }

  get(key: string): StoreKey | undefined {
    return this.#keys.get(key);
  }

  put(key: string, value: string, lease?: string): void {
    const was = this.#keys.get(key);
    if (was?.value === value && was.lease === lease) return;
    this.#undo.push({ revision: ++this.revision, key, was });
    this.#keys.set(key, { key, value, lease, createRevision: was?.createRevision ?? this.revision });
    for (const watcher of this.#watchers) watcher(key, false);
  }

  /** In one revision. */
  delete(...keys: string[]): void {
    this.revision++;
    for (const key of keys) {
      this.#undo.push({ revision: this.revision, key, was: this.#keys.get(key) });
      this.#keys.delete(key);
    }
    for (const key of keys) for (const watcher of this.#watchers) watcher(key, true);
  }

  read(prefix: string, revision = this.revision): StoreAnswer {
    const keys: StoreKey[] = [];
    for (const entry of this.#keysAt(revision).values()) if (entry.key.startsWith(prefix)) keys.push(entry);
    return { identity: this.identity, revision, keys };
  }

  watch(watcher: (key: string, deleted: boolean) => void): void {
    this.#watchers.push(watcher);
  }

  /** Renews the lease, or grants a new one if it is gone. */
  keepAlive(id: string | undefined): string {
    const alive = id !== undefined && this.#leases.has(id);
    const lease = alive ? id : `lease-${++this.#granted}`;
    this.#leases.set(lease, this.#timeline.nowMs + TTL_MS);
    if (!alive) this.#expireWhenDue(lease);
    return lease;
  }

  remainingMs(id: string): number | undefined {
    const expiresAtMs = this.#leases.get(id);
    return expiresAtMs === undefined ? undefined : expiresAtMs - this.#timeline.nowMs;
  }

  /** Nothing expires without quorum, and the election that ends it gives every lease its full time again. */
  loseQuorum(forMs: number): void {
    this.noQuorum.cast(forMs);
    for (const id of this.#leases.keys()) this.#leases.set(id, this.noQuorum.untilMs + TTL_MS);
  }

  /** A store that is set up anew from the same configuration has the same identity. */
  wipe(identity: string): void {
    this.identity = identity;
    this.#replace(new Map(), 1n);
  }

  /** To a snapshot from some revisions ago. */
  restore(revisionsBack: number): void {
    const revision = this.revision > BigInt(revisionsBack) ? this.revision - BigInt(revisionsBack) : 1n;
    this.#replace(new Map(this.#keysAt(revision)), revision);
  }

  #replace(keys: Map<string, StoreKey>, revision: bigint): void {
    this.#keys = keys;
    this.revision = revision;
    this.#undo = [];
    this.#leases.clear();
    for (const { lease } of keys.values()) {
      if (lease === undefined || this.#leases.has(lease)) continue;
      this.#leases.set(lease, Math.max(this.#timeline.nowMs, this.noQuorum.untilMs) + TTL_MS);
      this.#expireWhenDue(lease);
    }
  }

  #keysAt(revision: bigint): ReadonlyMap<string, StoreKey> {
    if (revision >= this.revision) return this.#keys;
    const keys = new Map(this.#keys);
    for (const { key, was } of this.#undo.filter((change) => change.revision > revision).reverse()) {
      if (was) keys.set(key, was);
      else keys.delete(key);
    }
    return keys;
  }

  #expireWhenDue(id: string): void {
    const remainingMs = this.remainingMs(id);
    if (remainingMs === undefined) return;
    if (remainingMs > 0.001) {
      this.#timeline.after(remainingMs, () => this.#expireWhenDue(id));
      return;
    }
    this.#leases.delete(id);
    const keys = [...this.#keys.values()].filter(({ lease }) => lease === id).map(({ key }) => key);
    if (keys.length === 0) return;
    this.#timeline.note("etcd", `a lease expires, with ${keys.join(" and ")}`);
    this.delete(...keys);
  }
}
