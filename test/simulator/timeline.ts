/** Simulated time. It jumps from one event to the next, so idle time costs nothing. */
export class Timeline {
  nowMs = 0;
  /** What happened, when a trace was asked for. */
  readonly trace?: string[];
  /** Latest first. Most new events are due soon, so they are inserted near the end. */
  readonly #events: { atMs: number; run: () => void }[] = [];
  #stopped = false;

  constructor(traced: boolean) {
    this.trace = traced ? [] : undefined;
  }

  after(delayMs: number, run: () => void): void {
    const events = this.#events;
    const event = { atMs: this.nowMs + Math.max(0, delayMs), run };
    let index = events.length;
    for (let next = events[index - 1]; next && next.atMs <= event.atMs; next = events[index - 1]) {
      events[index--] = next;
      if (index === 0) break;
    }
    events[index] = event;
  }

  note(who: string, what: string): void {
    this.trace?.push(`${(this.nowMs / 1000).toFixed(3).padStart(8)}  ${who.padEnd(12)} ${what}`);
  }

  stop(): void {
    this.#stopped = true;
  }

  /** Runs one event at a time. A tick queued from a microtask comes after every promise reaction that is ready. */
  run(): Promise<void> {
    return new Promise((resolve, reject) => {
      const settled = Promise.resolve();
      const queueStep = () => process.nextTick(step);
      const step = () => {
        const event = this.#stopped ? undefined : this.#events.pop();
        if (!event) return resolve();
        this.nowMs = event.atMs;
        try {
          event.run();
        } catch (error) {
          return reject(error);
        }
        void settled.then(queueStep);
      };
      void settled.then(queueStep);
    });
  }
}

/** Something that is so for a while. Overlapping spells run together. */
export class Spell {
  untilMs = Number.NEGATIVE_INFINITY;
  readonly #timeline: Timeline;

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
  }

  get on(): boolean {
    return this.#timeline.nowMs < this.untilMs;
  }

  cast(forMs: number): void {
    this.untilMs = Math.max(this.untilMs, this.#timeline.nowMs + forMs);
  }
}
