import { EventEmitter } from "node:events";
import { fenceMayBeUp, type Incident, type IncidentEvent } from "../core/incident.ts";
import { type Clock, isoNow } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import type { Journal, UpdateOptions } from "./journal.ts";

export const INCIDENTS = "incidents";
/** A fence that fails for days must not grow its incident without end. The middle of the story is dropped. */
const MAX_EVENTS = 500;

/** The actor of whatever no person ordered. */
export const SELF = "splitguard";

export type Note = Omit<IncidentEvent, "at" | "actor"> & { actor?: string };

/** An incident that was only prepared for an expiry has no events, and is shown to nobody. */
export const isVisible = (incident: Incident) => incident.events.length > 0;

/** The incidents in the journal. `change` is emitted with an id, and `event` once for each event recorded here. */
export class IncidentBook extends EventEmitter<{ change: [id: string]; event: [Incident, IncidentEvent] }> {
  readonly #journal: Journal;
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #randomHex: () => string;
  /** By cluster: the incidents that are open, or whose fence may be up. */
  readonly #active = new Map<string, Map<string, Incident>>();

  constructor(journal: Journal, clock: Clock, log: Log, randomHex: () => string) {
    super();
    this.setMaxListeners(0);
    this.#journal = journal;
    this.#clock = clock;
    this.#log = log;
    this.#randomHex = randomHex;
    for (const id of this.#all.keys()) this.#index(id);
    journal.onChange((collection, id) => {
      if (collection !== INCIDENTS) return;
      this.#index(id);
      this.emit("change", id);
    });
  }

  get #all(): ReadonlyMap<string, Incident> {
    return this.#journal.all<Incident>(INCIDENTS);
  }

  get journalWritable(): boolean {
    return this.#journal.writable;
  }

  get(id: string): Incident | undefined {
    return this.#all.get(id);
  }

  /** Newest first. */
  list(): Incident[] {
    return [...this.#all.values()].filter(isVisible).sort((a, b) => byOpening(b, a));
  }

  /** Oldest first. */
  active(cluster: string): Incident[] {
    const incidents = this.#active.get(cluster);
    return incidents ? [...incidents.values()].sort(byOpening) : [];
  }

  /** Of every cluster. */
  allActive(): Incident[] {
    return [...this.#active.keys()].flatMap((cluster) => this.active(cluster)).filter(isVisible);
  }

  /** Short enough to type, and it sorts by day. */
  newId(): string {
    const id = `${isoNow(this.#clock).slice(0, 10).replaceAll("-", "")}-${this.#randomHex().slice(0, 6)}`;
    return this.#all.has(id) ? this.newId() : id;
  }

  newPlanId(): string {
    return this.#randomHex().slice(0, 8);
  }

  /**
   * Edits a copy of the incident, or of `blank` when it is new, and adds the notes that `edit` returns as events.
   * `edit` may run more than once, and may throw to change nothing. Resolves with whether the result is durable.
   */
  async update(
    id: string,
    edit: (draft: Incident) => Note | Note[] | undefined,
    blank?: Incident,
    options?: UpdateOptions,
  ): Promise<boolean> {
    const at = isoNow(this.#clock);
    let recorded: [Incident, IncidentEvent][] = [];
    const change = (current = blank) => {
      if (!current) return undefined;
      const draft = structuredClone(current);
      const events = [edit(draft) ?? []].flat().map((note) => ({ at, ...note, actor: note.actor ?? SELF }));
      draft.events.push(...events);
      if (draft.events.length > MAX_EVENTS) draft.events.splice(MAX_EVENTS / 2, draft.events.length - MAX_EVENTS);
      recorded = events.map((event) => [draft, event]);
      return draft;
    };
    const durable = await this.#journal.update<Incident>(INCIDENTS, id, change, options);
    for (const [incident, event] of recorded) {
      const { cluster, node } = incident;
      const level = event.kind.endsWith("failed") ? "error" : "info";
      this.#log[level]({ incident: id, cluster, node, actor: event.actor, event: event.kind }, event.message);
      this.emit("event", incident, event);
    }
    return durable;
  }

  async remove(id: string): Promise<void> {
    await this.#journal.update(INCIDENTS, id, () => undefined);
  }

  /** Removes an incident that was only prepared, unless another instance has opened it meanwhile. */
  async discard(id: string): Promise<void> {
    await this.#journal.update<Incident>(INCIDENTS, id, (current) =>
      current && isVisible(current) ? current : undefined,
    );
  }

  #index(id: string): void {
    const incident = this.#all.get(id);
    if (incident && (!incident.outcome || fenceMayBeUp(incident))) {
      this.#active.set(incident.cluster, (this.#active.get(incident.cluster) ?? new Map()).set(id, incident));
      return;
    }
    for (const [cluster, incidents] of this.#active) {
      if (incidents.delete(id) && incidents.size === 0) this.#active.delete(cluster);
    }
  }
}

function byOpening(a: Incident, b: Incident): number {
  return a.opened_at < b.opened_at ? -1 : Number(a.opened_at > b.opened_at);
}
