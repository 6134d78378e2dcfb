import type { StoreAnswer, StoreKey } from "./store.ts";

/**
 * A namespace as last read, so that the next read need fetch only the keys written since. Such a read does not show
 * deletions, but it counts the keys that exist: the copy is whole exactly when it has as many.
 */
export class NamespaceCopy {
  answer: StoreAnswer;
  #keys: Map<string, StoreKey>;

  constructor(whole: StoreAnswer) {
    this.answer = whole;
    this.#keys = byName(whole.keys);
  }

  /**
   * `written` has the keys written since the copy's revision. `deleted` has the revision of each deletion that was
   * heard of, and loses those that are applied. After `false` the copy is of no further use.
   */
  advance(written: StoreAnswer, count: number, deleted: Map<string, bigint>): boolean {
    const { identity, revision } = written;
    if (identity !== this.answer.identity || revision < this.answer.revision) return false;
    const keys = this.#keys;
    const known = keys.size;
    for (const entry of written.keys) keys.set(entry.key, entry);
    const grew = keys.size > known;
    for (const [key, deletedAt] of deleted) {
      if (deletedAt > revision) continue;
      if ((keys.get(key)?.createRevision ?? deletedAt) < deletedAt) keys.delete(key);
      deleted.delete(key);
    }
    if (keys.size !== count) return false;
    const same = written.keys.length === 0 && count === known;
    const listed = same ? this.answer.keys : [...keys.values()];
    if (grew) this.#keys = byName((listed as StoreKey[]).sort((a, b) => (a.key < b.key ? -1 : 1)));
    this.answer = { identity, revision, keys: listed };
    return true;
  }
}

const byName = (keys: readonly StoreKey[]) => new Map(keys.map((entry) => [entry.key, entry]));
