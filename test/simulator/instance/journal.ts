import type { Incident } from "../../../src/core/incident.ts";
import { MemoryJournal } from "../../../src/incidents/journal.ts";
import { Spell, type Timeline } from "../timeline.ts";
import type { Onlooker } from "./onlooker.ts";
import { Failure, type Process } from "./process.ts";

const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 2000;
const FULL = new Failure("no space left on device");

/** What is durable: a data folder, or the store that several instances share. */
export class Disk {
  readonly unwritable: Spell;
  readonly collections = new Map<string, Map<string, unknown>>();
  readonly listeners: ((collection: string, key: string) => void)[] = [];

  constructor(timeline: Timeline) {
    this.unwritable = new Spell(timeline);
  }

  all<Doc>(collection: string): Map<string, Doc> {
    const documents = this.collections.get(collection) ?? new Map();
    this.collections.set(collection, documents);
    return documents;
  }

  write(collection: string, key: string, document: unknown): void {
    if (document === undefined) this.all(collection).delete(key);
    else this.all(collection).set(key, document);
    for (const listener of this.listeners) listener(collection, key);
  }
}

/** One instance's own journal: a change is in memory at once, and durable a little later, or not. */
export class OwnJournal extends MemoryJournal {
  protected readonly process: Process;
  protected readonly disk: Disk;
  readonly #onlooker: Onlooker;
  readonly #writes = new Map<string, Promise<boolean>>();

  constructor(process: Process, onlooker: Onlooker) {
    super();
    this.process = process;
    this.disk = process.host.disk;
    this.#onlooker = onlooker;
    for (const [collection, documents] of this.disk.collections) {
      for (const [key, document] of documents) this.all(collection).set(key, document);
    }
  }

  override update<Doc>(collection: string, key: string, change: (current: Doc | undefined) => Doc | undefined) {
    return super.update<Doc>(collection, key, (current) => this.watched(collection, current, change(current)));
  }

  protected watched<Doc>(collection: string, before: Doc | undefined, after: Doc | undefined): Doc | undefined {
    if (collection === "incidents" && after && this.process.state !== "dead")
      this.#onlooker.journalled(this.process, before as Incident | undefined, after as unknown as Incident);
    return after;
  }

  protected override persist(collection: string, key: string, changed: boolean): Promise<boolean> {
    const earlier = this.#writes.get(`${collection}/${key}`) ?? Promise.resolve(true);
    if (!changed) return earlier;
    const write = earlier.then(() => this.#save(collection, key));
    this.#writes.set(`${collection}/${key}`, write);
    return write;
  }

  protected write<T>(collection: string, serve: () => T): Promise<T> {
    const step = collection === "incidents" ? "journal" : undefined;
    return this.process.call({ step, timeoutMs: WRITE_TIMEOUT_MS, arrives: () => true, serve });
  }

  async #save(collection: string, key: string): Promise<boolean> {
    const document = this.all(collection).get(key);
    try {
      await this.write(collection, () => {
        if (this.disk.unwritable.on) throw FULL;
        this.disk.write(collection, key, document);
      });
      this.writable = true;
    } catch {
      this.writable = false;
      this.process.after(RETRY_MS, () => void this.persist(collection, key, true));
    }
    return this.writable;
  }
}

/**
 * A journal that instances share. A change shows here at once, and is then made again to the stored document. The
 * others hear of it later.
 */
export class SharedJournal extends OwnJournal {
  /** The last write of each document that has some under way. */
  readonly #queues = new Map<string, Promise<unknown>>();

  constructor(process: Process, onlooker: Onlooker) {
    super(process, onlooker);
    const { host } = process;
    this.disk.listeners.push((collection, key) => {
      if (process.state === "dead") return;
      process.after(host.requestDelayMs() + host.answerDelayMs(), () => this.#adopt(collection, key));
    });
  }

  override async update<Doc>(collection: string, key: string, change: (current: Doc | undefined) => Doc | undefined) {
    const path = `${collection}/${key}`;
    const current = this.all<Doc>(collection).get(key);
    const next = change(current);
    const share = () => this.#share(collection, key, change);
    const shared = Promise.resolve(this.#queues.get(path)).then(share, share);
    this.#queues.set(path, shared);
    if (next !== current) this.set(collection, key, next);
    try {
      return await shared;
    } finally {
      if (this.#queues.get(path) === shared) this.#queues.delete(path);
      this.#adopt(collection, key);
    }
  }

  async #share<Doc>(collection: string, key: string, change: (current: Doc | undefined) => Doc | undefined) {
    const swap = () => {
      const stored = this.disk.all<Doc>(collection).get(key);
      let next: Doc | undefined;
      try {
        next = change(stored);
      } catch (refusal) {
        return { refusal };
      }
      if (next !== stored) this.disk.write(collection, key, this.watched(collection, stored, next));
      return {};
    };
    const answer = await this.write(collection, swap).catch(() => undefined);
    if (answer?.refusal) throw answer.refusal;
    return answer !== undefined;
  }

  #adopt(collection: string, key: string): void {
    if (this.process.state === "dead" || this.#queues.has(`${collection}/${key}`)) return;
    const stored = this.disk.all(collection).get(key);
    if (stored !== this.all(collection).get(key)) this.set(collection, key, stored);
  }
}
