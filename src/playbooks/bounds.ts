import type { Bounds } from "../core/guards.ts";
import type { PlaybookContext } from "./context.ts";

/** The kind of the event that starts a fence which no person approved. */
export const AUTOMATIC_FENCE = "fence-automatic";
const LEAST_CLUSTERS = 3;

/** Counts recent automatic fences from the incidents' own events, so that the count outlasts a restart. */
export class FenceBudget {
  readonly #context: PlaybookContext;
  readonly #recent = new Map<string, { cluster: string; timesMs: number[] }>();

  constructor(context: PlaybookContext) {
    this.#context = context;
    for (const { id } of context.book.list()) this.#note(id);
    context.book.on("change", (id) => this.#note(id));
  }

  boundsFor(cluster: string): Bounds {
    const { window, per_cluster, fleet_share } = this.#context.policy().bounds;
    const sinceMs = this.#context.clock.wallMs() - window;
    const counts = new Map<string, number>();
    for (const [id, fences] of this.#recent) {
      const count = fences.timesMs.filter((atMs) => atMs > sinceMs).length;
      if (count === 0) this.#recent.delete(id);
      else counts.set(fences.cluster, (counts.get(fences.cluster) ?? 0) + count);
    }
    return {
      inCluster: counts.get(cluster) ?? 0,
      maxInCluster: per_cluster,
      otherClusters: counts.has(cluster) ? 0 : counts.size,
      maxClusters: Math.max(LEAST_CLUSTERS, Math.floor(this.#context.fleet.size * fleet_share)),
    };
  }

  #note(id: string): void {
    const incident = this.#context.book.get(id);
    const timesMs = incident?.events.filter(({ kind }) => kind === AUTOMATIC_FENCE).map(({ at }) => Date.parse(at));
    if (incident && timesMs?.length) this.#recent.set(id, { cluster: incident.cluster, timesMs });
  }
}
