import pLimit from "p-limit";
import type { EtcdClient } from "../etcd/client.ts";
import type { Journal } from "../incidents/journal.ts";
import { AUTHORITIES } from "../observe/fleet.ts";
import { ROSTERS } from "../observe/roster.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { isSameDocument, mergeDocuments } from "./merge.ts";
import { Mirror } from "./mirror.ts";

/** Documents that were changed without etcd, and the epoch of etcd's journal as last seen. */
const UNSHARED = "unshared";
const EPOCH = "epoch";
/** In the collection `epoch`: how many writes that epoch had, by which a restart notices a restored etcd. */
const WRITES = "writes";
/** What an instance has seen for itself is its own. */
const OWN_COLLECTIONS = [ROSTERS, AUTHORITIES, UNSHARED, EPOCH];
const MAX_CONFLICTS = 20;

/** `base` is the document before it was changed without etcd. */
type Unshared = true | { base: unknown };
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
  #uploading?: Promise<unknown>;
  #everSynced = false;

  constructor(local: Journal, client: EtcdClient, prefix: string, log: Log) {
    this.#local = local;
    this.#log = log;
    const lastSeen = { epoch: local.all<string>(EPOCH).get(EPOCH), writes: local.all<number>(EPOCH).get(WRITES) ?? 0 };
    this.#mirror = new Mirror(client, prefix, lastSeen, (path) => this.#adopt(path));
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
    const base = this.all<Doc>(collection).get(key);
    const next = change(base);
    // The queue is joined before the change shows, since whoever hears of it may change the document in turn.
    const shared = this.#enqueue(path, () => this.#share(path, change as Change, { base }));
    const saved = this.#local.update(collection, key, () => next);
    return (await shared) || saved.then(() => false);
  }

  /** Catches up with etcd, and starts to hand it what was changed without it. Never rejects. */
  sync(): Promise<void> {
    this.#syncing ??= this.#sync().finally(() => {
      this.#syncing = undefined;
    });
    return this.#syncing;
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#queues.values());
    this.online = false;
    await this.#local.close();
  }

  async #sync(): Promise<void> {
    try {
      const readAll = await this.#mirror.pull();
      const { epoch, writes } = this.#mirror;
      // An etcd that is new to us, or lost its data, gets the whole folder rather than emptying it. Nothing here
      // waits for the disk or the upload: with a large journal, that would cost this instance its clusters.
      if (epoch !== this.all(EPOCH).get(EPOCH)) {
        for (const path of this.#localPaths()) {
          // A base from the old epoch would make a version that was rolled back look like a change.
          const differs = !isSameDocument(this.#ours(path), this.#mirror.get(path));
          if (differs) void this.#local.update<Unshared>(UNSHARED, path, () => true);
        }
        void this.#local.update(EPOCH, EPOCH, () => epoch);
      }
      if (readAll) for (const path of new Set([...this.#localPaths(), ...this.#mirror.paths()])) this.#adopt(path);
      void this.#local.update(EPOCH, WRITES, () => writes);
      if (!this.online) this.#log.info("the journal is shared through etcd");
      this.online = true;
      this.#uploading ??= this.#upload()
        .catch((error) => this.#goOffline(error))
        .finally(() => {
          this.#uploading = undefined;
        });
    } catch (error) {
      this.#goOffline(error);
    }
    this.#everSynced = true;
  }

  #upload(): Promise<unknown> {
    return pLimit(8).map([...this.all(UNSHARED).keys()], (path) => {
      const owed = this.online && this.all(UNSHARED).has(path);
      return owed && this.#enqueue(path, () => this.#share(path, (current) => current, true));
    });
  }

  async #share(path: string, change: Change, ifUnshared: Unshared): Promise<boolean> {
    for (let conflicts = 0; this.online && conflicts < MAX_CONFLICTS; conflicts++) {
      const theirs = this.#mirror.get(path);
      // The folder's copy of an unshared document has this change in it already.
      const unshared = this.all<Unshared>(UNSHARED).get(path);
      const ours = this.#ours(path);
      const next = unshared
        ? mergeDocuments(splitPath(path)[0], unshared === true ? undefined : unshared.base, ours, theirs)
        : change(theirs);
      const written =
        isSameDocument(next, theirs) || (await this.#mirror.swap(path, next).catch((error) => this.#goOffline(error)));
      if (!written) continue;
      // Changes that queued up behind this one are only in the folder's copy, so the mark stays until the last.
      if (unshared)
        void this.#local.update(UNSHARED, path, () => (this.#depths.get(path) === 1 ? undefined : { base: ours }));
      return true;
    }
    await this.#markUnshared(path, ifUnshared);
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
    void this.#local.update(...splitPath(path), (ours) => (isSameDocument(ours, theirs) ? ours : theirs));
  }

  #ours(path: string): unknown {
    const [collection, key] = splitPath(path);
    return this.all(collection).get(key);
  }

  #markUnshared(path: string, mark: Unshared): Promise<boolean> {
    return this.#local.update<Unshared>(UNSHARED, path, (earlier) => earlier ?? mark);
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
