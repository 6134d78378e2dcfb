import pLimit from "p-limit";
import { INCIDENTS } from "../incidents/book.ts";
import type { Journal, UpdateOptions } from "../incidents/journal.ts";
import { AUTHORITIES } from "../observe/fleet.ts";
import { ROSTERS } from "../observe/roster.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { isAhead, isSameDocument, mergeDocuments } from "./merge.ts";
import { Mirror } from "./mirror.ts";
import type { ReplicaPorts } from "./ports.ts";
import type { Witness } from "./witness.ts";

/** Documents that were changed without etcd, and the epoch of etcd's journal as last seen. */
const UNSHARED = "unshared";
const EPOCH = "epoch";
/** In the collection `epoch`: how many writes that epoch had, and the last. By these a restart notices a restore. */
const WRITES = "writes";
const WITNESS = "witness";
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
  /** The epoch whose documents have been compared with the folder. */
  #epoch?: string;
  #syncing?: Promise<void>;
  #uploading?: Promise<unknown>;
  #everSynced = false;

  constructor(local: Journal, ports: ReplicaPorts, prefix: string, log: Log) {
    this.#local = local;
    this.#log = log;
    const seen = <Doc>(key: string) => local.all<Doc>(EPOCH).get(key);
    this.#epoch = seen<string>(EPOCH);
    const lastSeen = { epoch: this.#epoch, writes: seen<number>(WRITES) ?? 0, witness: seen<Witness>(WITNESS) };
    this.#mirror = new Mirror(ports, prefix, lastSeen, (path) => this.#adopt(path));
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

  /** Resolves with true only when every instance can see the result, and `change` has seen what they did before. */
  async update<Doc>(
    collection: string,
    key: string,
    change: (current: Doc | undefined) => Doc | undefined,
    { refusable }: UpdateOptions = {},
  ): Promise<boolean> {
    if (OWN_COLLECTIONS.includes(collection)) return this.#local.update(collection, key, change);
    const path = `${collection}/${key}`;
    const base = this.all<Doc>(collection).get(key);
    const next = change(base);
    // A change that makes up an id or reads the clock would give etcd another document than the folder has.
    const redo = (theirs: unknown) => (isSameDocument(theirs, base) ? next : change(theirs as Doc | undefined));
    if (refusable) {
      return this.#enqueue(path, async () => {
        if (await this.#swap(path, redo)) return true;
        await this.#local.update(collection, key, redo);
        return this.#merge(path, { base });
      });
    }
    // The queue is joined before the change shows, since whoever hears of it may change the document in turn.
    const shared = this.#enqueue(path, async () => (await this.#swap(path, redo)) || this.#merge(path, { base }));
    const saved = this.#local.update(collection, key, () => next);
    if (await shared) {
      // Should etcd be restored, only the folder knows that a step began. A disk that has failed holds nothing up.
      if (collection === INCIDENTS && this.#local.writable) await saved;
      return true;
    }
    // The caller goes by `writable`, which a later write to a disk that has recovered may have set again.
    if (!(await saved)) await this.#local.update(collection, key, (same) => same);
    return false;
  }

  /** Catches up with etcd, and starts to hand it what was changed without it. Never rejects. */
  sync(): Promise<void> {
    this.#syncing ??= this.#sync().finally(() => {
      this.#syncing = undefined;
    });
    return this.#syncing;
  }

  /** Like `sync`, but never content with a read that had already begun. */
  async syncAnew(): Promise<void> {
    await this.#syncing;
    await this.sync();
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#queues.values());
    this.online = false;
    await this.#local.close();
  }

  async #sync(): Promise<void> {
    try {
      const readAll = await this.#mirror.pull();
      const { epoch, writes, witness } = this.#mirror;
      // An etcd that is new to us, or lost its data, gets the whole folder rather than emptying it. Nothing here
      // waits for the disk or the upload: with a large journal, that would cost this instance its clusters.
      if (readAll) {
        for (const path of this.#localPaths()) {
          const [ours, theirs] = [this.#ours(path), this.#mirror.get(path)];
          // After a restart the folder's incidents may be newer than its note of how far etcd had come.
          const differs =
            epoch === this.#epoch
              ? !this.all(UNSHARED).has(path) && isAhead(splitPath(path)[0], ours, theirs)
              : !isSameDocument(ours, theirs);
          // A base from the old epoch would make a version that was rolled back look like a change.
          if (differs) void this.#local.update<Unshared>(UNSHARED, path, () => true);
        }
        this.#epoch = epoch;
        for (const path of new Set([...this.#localPaths(), ...this.#mirror.paths()])) this.#adopt(path);
      }
      // Until the upload is over, a restart must compare again: the marks may not have reached the disk.
      if (epoch === this.all(EPOCH).get(EPOCH) || this.all(UNSHARED).size === 0) {
        for (const [key, value] of Object.entries({ [EPOCH]: epoch, [WRITES]: writes, [WITNESS]: witness }))
          if (value !== this.all(EPOCH).get(key)) void this.#local.update(EPOCH, key, () => value);
      }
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

  async #upload(): Promise<void> {
    if (this.all(UNSHARED).size === 0) return;
    await pLimit(8).map([...this.all(UNSHARED).keys()], (path) => {
      const owed = this.online && this.all(UNSHARED).has(path);
      return owed && this.#enqueue(path, () => this.#merge(path));
    });
  }

  /** Makes the change to etcd's version, unless the folder has changes that etcd lacks. */
  async #swap(path: string, change: Change): Promise<boolean> {
    for (let tries = 0; this.online && tries < MAX_CONFLICTS && !this.all(UNSHARED).has(path); tries++) {
      if (await this.#write(path, change(this.#mirror.get(path)))) return true;
    }
    return false;
  }

  /** Joins the folder's copy to etcd's, or marks it for later. Resolves with true if etcd had nothing to add. */
  async #merge(path: string, mark?: Unshared): Promise<boolean> {
    const marked = mark && this.#local.update<Unshared>(UNSHARED, path, (earlier) => earlier ?? mark);
    for (let tries = 0; this.online && tries < MAX_CONFLICTS; tries++) {
      const unshared = this.all<Unshared>(UNSHARED).get(path);
      if (!unshared) break;
      const ours = this.#ours(path);
      const base = unshared === true ? undefined : unshared.base;
      const next = mergeDocuments(splitPath(path)[0], base, ours, this.#mirror.get(path));
      if (!(await this.#write(path, next))) continue;
      // Changes that queued up behind this one are only in the folder's copy, so the mark stays until the last.
      void this.#local.update(UNSHARED, path, () => (this.#depths.get(path) === 1 ? undefined : { base: ours }));
      return isSameDocument(next, ours);
    }
    await marked;
    return false;
  }

  async #write(path: string, document: unknown): Promise<boolean> {
    if (isSameDocument(document, this.#mirror.get(path))) return true;
    return this.#mirror.swap(path, document).catch((error) => this.#goOffline(error));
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
    const sameEpoch = this.#mirror.epoch !== undefined && this.#mirror.epoch === this.#epoch;
    if (!sameEpoch || this.#depths.has(path) || this.all(UNSHARED).has(path)) return;
    const theirs = this.#mirror.get(path);
    void this.#local.update(...splitPath(path), (ours) => (isSameDocument(ours, theirs) ? ours : theirs));
  }

  #ours(path: string): unknown {
    const [collection, key] = splitPath(path);
    return this.all(collection).get(key);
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
    this.#mirror.doubt();
    return false;
  }
}

function splitPath(path: string): [collection: string, key: string] {
  const slash = path.indexOf("/");
  return [path.slice(0, slash), path.slice(slash + 1)];
}
