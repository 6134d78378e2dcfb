import type { StoreAnswer, StoreKey } from "../../../src/authorities/patroni/store.ts";
import { Spell, type Timeline } from "../timeline.ts";

export const TTL_MS = 4000;

export interface Entry extends StoreKey {
  readonly modRevision: bigint;
  readonly version: number;
}

/** With no value, the key is deleted. */
export interface Change {
  readonly key: string;
  readonly value?: string;
  readonly lease?: string;
}

/** An etcd cluster as its clients see it: one linearizable history, with leases. */
export class Etcd {
  identity = "first";
  /** A store in use is far past its first revisions. */
  revision = 5000n;
  /** How often it was wiped or restored. */
  resets = 0;
  readonly noQuorum: Spell;
  /** Its members are down, and refuse connections. */
  readonly stopped: Spell;
  readonly #timeline: Timeline;
  readonly #followers: ((keys: string[]) => void)[] = [];
  #keys = new Map<string, Entry>();
  /** What each revision replaced, oldest first. */
  #undo: { revision: bigint; key: string; was?: Entry }[] = [];
  /** When each lease runs out. */
  readonly #leases = new Map<string, number>();
  /** Of every lease that was ever granted. */
  readonly #ttlsMs = new Map<string, number>();

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
    this.stopped = new Spell(timeline);
    this.noQuorum = new Spell(timeline);
  }

  get(key: string): Entry | undefined {
    return this.#keys.get(key);
  }

  put(key: string, value: string, lease?: string): void {
    const was = this.#keys.get(key);
    if (was?.value === value && was.lease === lease) return;
    this.commit([{ key, value, lease }]);
  }

  delete(...keys: string[]): void {
    this.commit(keys.map((key) => ({ key })));
  }

  /** In one revision. */
  commit(changes: readonly Change[]): void {
    if (changes.length === 0) return;
    const modRevision = ++this.revision;
    for (const { key, value, lease } of changes) {
      const was = this.#keys.get(key);
      const [createRevision, version] = [was?.createRevision ?? modRevision, (was?.version ?? 0) + 1];
      this.#undo.push({ revision: modRevision, key, was });
      if (value === undefined) this.#keys.delete(key);
      else this.#keys.set(key, { key, value, lease, createRevision, modRevision, version });
    }
    const keys = changes.map(({ key }) => key);
    for (const follower of this.#followers) follower(keys);
  }

  read(prefix: string, revision = this.revision): StoreAnswer {
    const keys: StoreKey[] = [];
    for (const entry of this.keysAt(revision).values()) if (entry.key.startsWith(prefix)) keys.push(entry);
    return { identity: this.identity, revision, keys };
  }

  /** Tells of the keys that each revision changes. */
  follow(follower: (keys: string[]) => void): void {
    this.#followers.push(follower);
  }

  watch(watcher: (key: string, deleted: boolean) => void): void {
    this.follow((keys) => {
      for (const key of keys) watcher(key, !this.#keys.has(key));
    });
  }

  /** Renews the lease, or grants a new one if it is gone. */
  keepAlive(id: string | undefined): string {
    return id !== undefined && this.renew(id) ? id : this.grant(TTL_MS);
  }

  grant(ttlMs: number): string {
    const id = `lease-${this.#ttlsMs.size + 1}`;
    this.#ttlsMs.set(id, ttlMs);
    this.#leases.set(id, this.#timeline.nowMs + ttlMs);
    this.#expireWhenDue(id);
    return id;
  }

  renew(id: string): boolean {
    if (this.#leases.has(id)) this.#leases.set(id, this.#timeline.nowMs + this.#ttlOf(id));
    return this.#leases.has(id);
  }

  revoke(id: string, how = "is revoked"): void {
    this.#leases.delete(id);
    const keys = [...this.#keys.values()].filter(({ lease }) => lease === id).map(({ key }) => key);
    if (keys.length === 0) return;
    this.#timeline.note("etcd", `a lease ${how}, with ${keys.join(" and ")}`);
    this.delete(...keys);
  }

  remainingMs(id: string): number | undefined {
    const expiresAtMs = this.#leases.get(id);
    return expiresAtMs === undefined ? undefined : expiresAtMs - this.#timeline.nowMs;
  }

  /** Nothing expires without quorum, and the election that ends it gives every lease its full time again. */
  loseQuorum(forMs: number): void {
    this.noQuorum.cast(forMs);
    for (const id of this.#leases.keys()) this.#leases.set(id, this.noQuorum.untilMs + this.#ttlOf(id));
  }

  /** A store that is set up anew from the same configuration has the same identity. */
  wipe(identity: string): void {
    this.identity = identity;
    this.#replace(new Map(), 1n);
  }

  /** To a snapshot from some revisions ago. */
  restore(revisionsBack: number): void {
    const revision = this.revision > BigInt(revisionsBack) ? this.revision - BigInt(revisionsBack) : 1n;
    this.#replace(new Map(this.keysAt(revision)), revision);
  }

  #replace(keys: Map<string, Entry>, revision: bigint): void {
    this.resets++;
    this.#keys = keys;
    this.revision = revision;
    this.#undo = this.#undo.filter((change) => change.revision <= revision);
    this.#leases.clear();
    for (const { lease } of keys.values()) {
      if (lease === undefined || this.#leases.has(lease)) continue;
      this.#leases.set(lease, Math.max(this.#timeline.nowMs, this.noQuorum.untilMs) + this.#ttlOf(lease));
      this.#expireWhenDue(lease);
    }
  }

  keysAt(revision = this.revision): ReadonlyMap<string, Entry> {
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
    if (remainingMs > 0.001) this.#timeline.after(remainingMs, () => this.#expireWhenDue(id));
    else this.revoke(id, "expires");
  }

  #ttlOf(id: string): number {
    return this.#ttlsMs.get(id) ?? 0;
  }
}
