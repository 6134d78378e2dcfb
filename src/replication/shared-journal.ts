import pLimit from "p-limit";
import type { EtcdClient } from "../etcd/client.ts";
import type { Journal } from "../incidents/journal.ts";
import { AUTHORITIES } from "../observe/fleet.ts";
import { ROSTERS } from "../observe/roster.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { mergeDocuments } from "./merge.ts";
import { Mirror } from "./mirror.ts";

/** Documents that were changed without etcd, and the epoch of etcd's journal as last seen. */
const UNSHARED = "unshared";
const EPOCH = "epoch";
/** What an instance has seen for itself is its own. */
const OWN_COLLECTIONS = [ROSTERS, AUTHORITIES, UNSHARED, EPOCH];
const MAX_CONFLICTS = 20;

type Change = (current: unknown) => unknown;

/**
 * The journal in etcd, with the folder as a full copy. A change shows here at once and is then written with a
 * compare-and-swap, running again if another instance came first. Without etcd it stays in the folder, and is
 * merged when etcd returns.
 */
export class SharedJournal implements Journal {
  online = false;
  readonly #local: Journal;
  readonly #mirror: Mirror;
  readonly #log: Log;
  readonly #queues = new Map<string, Promise<unknown>>();
  readonly #depths = new Map<string, number>();
  #syncing?: Promise<void>;
  #everSynced = false;

  constructor(local: Journal, client: EtcdClient, prefix: string, log: Log) {
    this.#local = local;
    this.#log = log;
    this.#mirror = new Mirror(client, prefix, (path) => this.#adopt(path));
    this.#mirror.watch(() => void this.sync());
  }

  get writable(): boolean {
    return this.online || this.#local.writable;
  }

  all<Doc>(collection: string): ReadonlyMap<string, Doc> {
    return this.#local.all(collection);
  }

  collections(): string[] {
    return this.#local.collections();
  }

  onChange(listener: (collection: string, key: string) => void): void {
    this.#local.onChange(listener);
  }

  /** Resolves with true only when every instance can see the result. */
  async update<Doc>(
    collection: string,
    key: string,
    change: (current: Doc | undefined) => Doc | undefined,
  ): Promise<boolean> {
    if (OWN_COLLECTIONS.includes(collection)) return this.#local.update(collection, key, change);
    const path = `${collection}/${key}`;
    const next = change(this.all<Doc>(collection).get(key));
    // The queue is joined before the change shows, since whoever hears of it may change the document in turn.
    const shared = this.#enqueue(path, () => this.#share(path, change as Change));
    const saved = this.#local.update(collection, key, () => next);
    return (await shared) || saved.then(() => false);
  }

  /** Catches up with etcd, and hands it what was changed without it. Never rejects. */
  sync(): Promise<void> {
    this.#syncing ??= this.#sync().finally(() => {
      this.#syncing = undefined;
    });
    return this.#syncing;
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#queues.values());
    await this.#local.close();
  }

  async #sync(): Promise<void> {
    try {
      const readAll = await this.#mirror.pull();
      const { epoch } = this.#mirror;
      // An etcd that is new to us, or lost its data, gets the whole folder rather than emptying it.
      if (epoch !== this.all(EPOCH).get(EPOCH)) {
        await Promise.all(this.#localPaths().map((path) => this.#markUnshared(path)));
        await this.#local.update(EPOCH, EPOCH, () => epoch);
      }
      if (readAll) for (const path of new Set([...this.#localPaths(), ...this.#mirror.paths()])) this.#adopt(path);
      if (!this.online) this.#log.info("the journal is shared through etcd");
      this.online = true;
      await pLimit(8).map([...this.all(UNSHARED).keys()], (path) =>
        this.#enqueue(path, () => this.#share(path, (current) => current)),
      );
    } catch (error) {
      this.#goOffline(error);
    }
    this.#everSynced = true;
  }

  async #share(path: string, change: Change): Promise<boolean> {
    const [collection, key] = splitPath(path);
    for (let conflicts = 0; this.online && conflicts < MAX_CONFLICTS; conflicts++) {
      const theirs = this.#mirror.get(path);
      // The folder's copy of an unshared document has this change in it already.
      const unshared = this.all(UNSHARED).has(path);
      const ours = this.all(collection).get(key);
      const next = unshared ? mergeDocuments(collection, ours, theirs) : change(theirs);
      const written = next === theirs || (await this.#mirror.swap(path, next).catch((error) => this.#goOffline(error)));
      if (!written) continue;
      if (!unshared) return true;
      // Changes that queued up behind this one were in the folder's copy too, so the mark stays until the last.
      if (this.#depths.get(path) === 1) await this.#local.update(UNSHARED, path, () => undefined);
      return true;
    }
    await this.#markUnshared(path);
    return false;
  }

  /** One write at a time for each document. After the last, etcd's version of it is the one that shows. */
  #enqueue(path: string, write: () => Promise<boolean>): Promise<boolean> {
    this.#depths.set(path, (this.#depths.get(path) ?? 0) + 1);
    const result = Promise.resolve(this.#queues.get(path))
      .then(write)
      .finally(() => {
        const depth = (this.#depths.get(path) ?? 1) - 1;
        if (depth > 0) return void this.#depths.set(path, depth);
        this.#depths.delete(path);
        this.#queues.delete(path);
        this.#adopt(path);
      });
    this.#queues.set(
      path,
      result.catch(() => {}),
    );
    return result;
  }

  #adopt(path: string): void {
    const sameEpoch = this.#mirror.epoch !== undefined && this.#mirror.epoch === this.all(EPOCH).get(EPOCH);
    if (!sameEpoch || this.#depths.has(path) || this.all(UNSHARED).has(path)) return;
    const theirs = this.#mirror.get(path);
    void this.#local.update(...splitPath(path), (ours) =>
      JSON.stringify(ours) === JSON.stringify(theirs) ? ours : theirs,
    );
  }

  #markUnshared(path: string): Promise<boolean> {
    return this.#local.update(UNSHARED, path, () => true);
  }

  #localPaths(): string[] {
    return this.collections()
      .filter((collection) => !OWN_COLLECTIONS.includes(collection))
      .flatMap((collection) => [...this.all(collection).keys()].map((key) => `${collection}/${key}`));
  }

  #goOffline(error: unknown): false {
    if (this.online || !this.#everSynced)
      this.#log.error({ error: messageOf(error) }, "etcd cannot be reached; working from the local journal");
    this.online = false;
    return false;
  }
}

function splitPath(path: string): [collection: string, key: string] {
  const slash = path.indexOf("/");
  return [path.slice(0, slash), path.slice(slash + 1)];
}
