export interface UpdateOptions {
  /** What another instance did may yet make `change` throw, so until that is known nobody must see its result. */
  readonly refusable?: boolean;
}

/** Versioned JSON documents that outlast a restart, by collection and key. */
export interface Journal {
  /** Every document, from memory. Treat them as immutable. */
  all<Doc>(collection: string): ReadonlyMap<string, Doc>;
  /**
   * Replaces a document with what `change` makes of the current one; `undefined` removes it, and the same object
   * leaves it alone. `change` may run more than once, so it must be pure; if it throws, so does this.
   * Otherwise resolves with whether the result is durable. If not, it is kept and written later.
   * Among several instances, durable means that all of them can see it.
   */
  update<Doc>(
    collection: string,
    key: string,
    change: (current: Doc | undefined) => Doc | undefined,
    options?: UpdateOptions,
  ): Promise<boolean>;
  collections(): string[];
  onChange(listener: (collection: string, key: string) => void): void;
  /** The last write reached a disk, here or in etcd. */
  readonly writable: boolean;
  close(): Promise<void>;
}

/** The version of the documents that this release writes. */
export const JOURNAL_FORMAT = 1;

/** A journal that lives and dies with its process, and the base of those that do not. */
export class MemoryJournal implements Journal {
  writable = true;
  readonly #collections = new Map<string, Map<string, unknown>>();
  readonly #listeners: ((collection: string, key: string) => void)[] = [];

  all<Doc>(collection: string): Map<string, Doc> {
    const documents = this.#collections.get(collection) ?? new Map();
    this.#collections.set(collection, documents);
    return documents;
  }

  async update<Doc>(
    collection: string,
    key: string,
    change: (current: Doc | undefined) => Doc | undefined,
  ): Promise<boolean> {
    const current = this.all<Doc>(collection).get(key);
    const next = change(current);
    if (next !== current) this.set(collection, key, next);
    return this.persist(collection, key, next !== current);
  }

  onChange(listener: (collection: string, key: string) => void): void {
    this.#listeners.push(listener);
  }

  collections(): string[] {
    return [...this.#collections.keys()];
  }

  async close(): Promise<void> {}

  protected set(collection: string, key: string, document: unknown): void {
    if (document === undefined) this.all(collection).delete(key);
    else this.all(collection).set(key, document);
    for (const listener of this.#listeners) listener(collection, key);
  }

  /** Resolves once the document as it is now in memory is durable, or has failed to become so. */
  protected async persist(_collection: string, _key: string, _changed: boolean): Promise<boolean> {
    return true;
  }
}
