import type { Hold } from "../core/incident.ts";
import { type Clock, isoNow } from "../support/clock.ts";
import type { Journal } from "./journal.ts";

export const HOLDS = "holds";
export const WHOLE_FLEET = "*";

export class Holds {
  readonly #journal: Journal;
  readonly #clock: Clock;
  readonly #endsAtMs = new WeakMap<Hold, number>();

  constructor(journal: Journal, clock: Clock) {
    this.#journal = journal;
    this.#clock = clock;
  }

  /** Those in force. */
  list(): Hold[] {
    return [...this.#journal.all<Hold>(HOLDS).values()].filter((hold) => this.#inForce(hold));
  }

  covering(cluster: string): Hold | undefined {
    const holds = this.#journal.all<Hold>(HOLDS);
    return [holds.get(cluster), holds.get(WHOLE_FLEET)].find((hold) => hold && this.#inForce(hold));
  }

  /** `durable` is false when the hold is in force but would not outlast a restart. */
  async place(cluster: string, forMs: number, reason: string, actor: string): Promise<Hold & { durable: boolean }> {
    const hold = { cluster, until: isoNow(this.#clock, forMs), reason, actor };
    return { ...hold, durable: await this.#journal.update<Hold>(HOLDS, cluster, () => hold) };
  }

  async release(cluster: string): Promise<void> {
    await this.#journal.update(HOLDS, cluster, () => undefined);
  }

  /** By both clocks, so that a jump of the wall clock cannot end a hold early. */
  #inForce(hold: Hold): boolean {
    const leftMs = Date.parse(hold.until) - this.#clock.wallMs();
    const endsAtMs = this.#endsAtMs.get(hold) ?? this.#clock.nowMs() + leftMs;
    this.#endsAtMs.set(hold, endsAtMs);
    return leftMs > 0 || endsAtMs > this.#clock.nowMs();
  }
}
