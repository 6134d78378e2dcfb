import type { Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";

/** How one shard really was, from `atMs` until the next moment. */
export interface Moment {
  readonly atMs: number;
  readonly holder?: Server;
  readonly term: string;
  readonly paused: boolean;
  readonly primaries: readonly Server[];
  readonly fenced: readonly Server[];
  /** Their member keys are in the store. */
  readonly registered: readonly Server[];
  /** Standbys that Patroni may promote, with an agent that is awake. */
  readonly candidates: readonly Server[];
}

/** The ground truth of one shard over time. */
export class History {
  readonly #shard: Shard;
  readonly #moments: Moment[] = [];

  constructor(shard: Shard) {
    this.#shard = shard;
    shard.onChange = () => this.#record();
    this.#record();
  }

  /** Whether this was so at any time from `sinceMs` until now. */
  ever(sinceMs: number, holds: (moment: Moment) => boolean): boolean {
    this.#record();
    for (let index = this.#moments.length - 1; index >= 0; index--) {
      const moment = this.#moments[index] as Moment;
      if (holds(moment)) return true;
      if (moment.atMs < sinceMs) break;
    }
    return false;
  }

  always(sinceMs: number, holds: (moment: Moment) => boolean): boolean {
    return !this.ever(sinceMs, (moment) => !holds(moment));
  }

  #record(): void {
    const { timeline, holder, term, paused, servers, agents } = this.#shard;
    const listed = agents.filter(({ registered }) => registered);
    this.#moments.push({
      atMs: timeline.nowMs,
      holder,
      term,
      paused,
      primaries: servers.filter(({ isPrimary }) => isPrimary),
      fenced: servers.filter(({ fenced }) => fenced),
      registered: listed.map(({ server }) => server),
      candidates: listed.filter(({ eligible, state }) => eligible && state === "running").map(({ server }) => server),
    });
  }
}
