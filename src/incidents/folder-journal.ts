import { rename } from "node:fs/promises";
import pLimit from "p-limit";
import { withDeadline } from "../support/deadline.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { INCIDENTS } from "./book.ts";
import { MemoryJournal } from "./journal.ts";
import { documentFile, readJournal, writeDocument } from "./journal-files.ts";

/** A fence waits for its incident. Nothing waits for the rest, whose slowness must not have fences refused. */
const WRITE_TIMEOUT_MS = { incident: 2000, other: 30_000 };
const RETRY_MS = 2000;

/** One file per document. */
export class FolderJournal extends MemoryJournal {
  readonly #dir: string;
  readonly #log: Log;
  readonly #writes = new Map<string, Promise<boolean>>();
  readonly #waiting = new Set<string>();
  /** A write outlives its deadline. More of them would fill the thread pool, and could overtake it. */
  readonly #writing = new Map<string, Promise<unknown>>();
  readonly #unsaved = new Map<string, [collection: string, key: string]>();
  /** Bulk writes must leave threads free for the intent of a fence. */
  readonly #background = pLimit(2);
  readonly #retry: NodeJS.Timeout;

  constructor(dir: string, log: Log) {
    super();
    this.#dir = dir;
    this.#log = log;
    for (const file of readJournal(dir, (collection, key, document) => this.all(collection).set(key, document))) {
      log.error({ file }, "a journal file is damaged and is set aside; a fence that it recorded is found on its node");
      // In a read-only folder it stays where it is, and is passed over again at the next start.
      rename(file, `${file}.damaged`).catch(() => {});
    }
    this.#retry = setInterval(() => this.#saveUnsaved(), RETRY_MS).unref();
  }

  override async close(): Promise<void> {
    clearInterval(this.#retry);
    await Promise.all([...this.#writes.values(), this.#saveUnsaved()]);
  }

  protected override persist(collection: string, key: string, changed: boolean): Promise<boolean> {
    const file = documentFile(this.#dir, collection, key);
    const earlier = this.#writes.get(file);
    if (!changed && (earlier || !this.#unsaved.has(file))) return earlier ?? Promise.resolve(true);
    // A write takes the document as it is when it starts, so one that has not started covers this change too.
    if (earlier && this.#waiting.has(file)) return earlier;
    this.#waiting.add(file);
    const save = () => {
      this.#waiting.delete(file);
      return this.#save(file, collection, key);
    };
    const write = Promise.resolve(earlier).then(() => (collection === INCIDENTS ? save() : this.#background(save)));
    this.#writes.set(file, write);
    void write.then(() => this.#writes.get(file) === write && this.#writes.delete(file));
    return write;
  }

  #saveUnsaved(): Promise<unknown> {
    return Promise.all([...this.#unsaved.values()].map(([collection, key]) => this.persist(collection, key, false)));
  }

  async #save(file: string, collection: string, key: string): Promise<boolean> {
    const timeoutMs = WRITE_TIMEOUT_MS[collection === INCIDENTS ? "incident" : "other"];
    try {
      const stalled = this.#writing.get(file);
      if (stalled) await withDeadline(stalled, timeoutMs, "the disk");
      const write = writeDocument(file, key, this.all(collection).get(key));
      const forget = () => this.#writing.delete(file);
      this.#writing.set(file, write.then(forget, forget));
      await withDeadline(write, timeoutMs, "the disk");
      this.#unsaved.delete(file);
      this.writable = true;
    } catch (error) {
      if (this.#unsaved.size === 0) this.#log.error({ file, error: messageOf(error) }, "the journal cannot be written");
      this.#unsaved.set(file, [collection, key]);
      this.writable = false;
    }
    return this.writable;
  }
}
