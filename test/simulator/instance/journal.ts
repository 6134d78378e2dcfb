import type { Incident } from "../../../src/core/incident.ts";
import { type Journal, MemoryJournal } from "../../../src/incidents/journal.ts";
import { Spell, type Timeline } from "../timeline.ts";
import type { Onlooker } from "./onlooker.ts";
import { Failure, type Process } from "./process.ts";

const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 2000;
const FULL = new Failure("no space left on device");

/** A data folder. */
export class Disk {
  readonly unwritable: Spell;
  readonly collections = new Map<string, Map<string, unknown>>();

  constructor(timeline: Timeline) {
    this.unwritable = new Spell(timeline);
  }

  all<Doc>(collection: string): Map<string, Doc> {
    const documents = this.collections.get(collection) ?? new Map();
    this.collections.set(collection, documents);
    return documents;
  }

  write(collection: string, key: string, document: unknown): void {
    if (this.unwritable.on) throw FULL;
    if (document === undefined) this.all(collection).delete(key);
    else this.all(collection).set(key, document);
  }
}

/** One instance's own journal: a change is in memory at once, and durable a little later, or not. */
export class OwnJournal extends MemoryJournal {
  readonly #process: Process;
  readonly #disk: Disk;
  readonly #writes = new Map<string, Promise<boolean>>();
  readonly #unsaved = new Set<string>();

  constructor(process: Process) {
    super();
    this.#process = process;
    this.#disk = process.host.disk;
    for (const [collection, documents] of this.#disk.collections) {
      for (const [key, document] of documents) this.all(collection).set(key, document);
    }
  }

  override async close(): Promise<void> {
    await Promise.all(this.#writes.values());
  }

  protected override persist(collection: string, key: string, changed: boolean): Promise<boolean> {
    const earlier = this.#writes.get(`${collection}/${key}`) ?? Promise.resolve(true);
    if (!changed && !this.#unsaved.has(`${collection}/${key}`)) return earlier;
    const write = earlier.then(() => this.#save(collection, key));
    this.#writes.set(`${collection}/${key}`, write);
    return write;
  }

  async #save(collection: string, key: string): Promise<boolean> {
    const document = this.all(collection).get(key);
    try {
      await this.#process.call({
        step: collection === "incidents" ? "journal" : undefined,
        timeoutMs: WRITE_TIMEOUT_MS,
        arrives: () => true,
        serve: () => this.#disk.write(collection, key, document),
      });
      this.#unsaved.delete(`${collection}/${key}`);
      this.writable = true;
    } catch {
      this.#unsaved.add(`${collection}/${key}`);
      this.writable = false;
      this.#process.after(RETRY_MS, () => void this.persist(collection, key, true));
    }
    return this.writable;
  }
}

/** Shows the onlooker each change that the watchdog makes to an incident. */
export function overlook(journal: Journal, process: Process, onlooker: Onlooker): Journal {
  const watched = <Doc>(change: (current: Doc | undefined) => Doc | undefined) => {
    let runs = 0;
    return (before: Doc | undefined) => {
      const after = change(before);
      if (after && process.state !== "dead")
        onlooker.journalled(process, before as Incident | undefined, after as unknown as Incident, runs++ > 0);
      return after;
    };
  };
  return {
    all: (collection) => journal.all(collection),
    update: (collection, key, change, ...rest) =>
      journal.update(collection, key, collection === "incidents" ? watched(change) : change, ...rest),
    collections: () => journal.collections(),
    onChange: (listener) => journal.onChange(listener),
    get writable() {
      return journal.writable;
    },
    close: () => journal.close(),
  };
}
