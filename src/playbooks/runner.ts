import type { ObservedCluster } from "../observe/cluster.ts";
import { givingWay } from "../support/right-of-way.ts";
import { FenceBudget } from "./bounds.ts";
import { ClusterRunner } from "./cluster-runner.ts";
import type { PlaybookContext } from "./context.ts";

/** Changes wake a cluster at once. The rounds catch what only time changes, such as retries and expiring plans. */
const ROUND_MS = 250;
const ROUNDS_PER_IDLE_PASS = 8;
const ROUNDS_PER_CALM_PASS = 40;

/** Gives each cluster a runner of its own, so that a slow step in one never delays another. */
export class Runner {
  readonly #context: PlaybookContext;
  readonly #budget: FenceBudget;
  readonly #runners = new Map<string, ClusterRunner>();
  #running = false;

  constructor(context: PlaybookContext) {
    this.#context = context;
    this.#budget = new FenceBudget(context);
  }

  start(): void {
    const { fleet, book, requests } = this.#context;
    this.#running = true;
    fleet.on("change", (cluster) => this.wake(cluster));
    requests.onRequest((cluster) => this.wake(cluster));
    book.on("change", (id) => {
      const incident = book.get(id);
      if (incident?.plan?.status === "approved" || incident?.plan?.status === "void") this.wake(incident.cluster);
    });
    void this.#goRound();
  }

  wake(name: string): void {
    const cluster = this.#context.fleet.get(name);
    if (cluster && this.#running) void this.of(cluster).wake();
  }

  of(cluster: ObservedCluster): ClusterRunner {
    const known = this.#runners.get(cluster.name);
    if (known?.cluster === cluster) return known;
    // A reload replaced the cluster. Its new runner starts when the old one has finished its step.
    const runner = new ClusterRunner(cluster, this.#context, this.#budget, known?.stop());
    this.#runners.set(cluster.name, runner);
    return runner;
  }

  /** Finishes the steps under way, and starts no more. */
  async stop(): Promise<void> {
    // One slow step must not leave the other clusters unguarded.
    await Promise.all([...this.#runners.values()].map((runner) => runner.settled()));
    this.#running = false;
    await Promise.all([...this.#runners.values()].map((runner) => runner.stop()));
  }

  async #goRound(): Promise<void> {
    const { fleet, book, requests, clock } = this.#context;
    for (let round = 0; this.#running; round++) {
      for (const [index, { name }] of fleet.clusters.entries()) {
        const busy = book.active(name).length > 0 || requests.pending(name) !== undefined;
        const idle = (index + round) % ROUNDS_PER_IDLE_PASS === 0 && !this.#runners.get(name)?.isCalm;
        if (busy || idle || (index + round) % ROUNDS_PER_CALM_PASS === 0) this.wake(name);
      }
      for (const [name, runner] of this.#runners) {
        if (fleet.get(name)) continue;
        this.#runners.delete(name);
        void runner.stop();
      }
      await clock.sleep(ROUND_MS);
      await givingWay(clock)();
    }
  }
}
