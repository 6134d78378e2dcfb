import { MAX_ANSWER_AGE_MS } from "../core/guards.ts";
import type { Snapshot } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Runtime } from "../runtime.ts";
import { messageOf } from "../support/errors.ts";
import { isProxy, type RouterSettings, routesOf } from "./config.ts";
import { cutsIn, forgetClosed, isInForce, saveCut, waysTo } from "./cuts.ts";
import { type Comparison, compare, getsWrites, rightfulPrimary } from "./judge.ts";
import { addressFor, locate } from "./locate.ts";
import { type Move, Outdated, type Reading, type Router } from "./router.ts";

/** However often a pass is prompted. */
const MIN_PAUSE_MS = 50;
const MAX_CONFLICTS = 8;
const MAX_RETRY_MS = 30_000;

/** Where one route sends a cluster's writes. The last three are absent while no rightful primary is known. */
export interface RouteView {
  readonly cluster: string;
  readonly route: string;
  readonly targets: readonly string[];
  readonly primary?: string;
  readonly misrouted?: boolean;
  readonly reaches_primary?: boolean;
}

interface Finding {
  readonly view: RouteView;
  readonly comparison?: Comparison;
  readonly move?: Move;
}

/** Reads one router over and over, one pass at a time, and moves what is wrong where the config asks for that. */
export class RouterWatcher {
  readonly settings: RouterSettings;
  /** From the last pass. Empty after one that could not read the router. */
  routes: readonly RouteView[] = [];
  /** Absent before the first pass. */
  up?: boolean;
  error?: string;
  /** By route: why its last move failed, and when to try again. */
  readonly failures = new Map<string, { error: string; address: string; delayMs: number; retryAtMs: number }>();
  readonly #runtime: Runtime;
  readonly #router: Router;
  readonly #count: (result: "succeeded" | "failed") => void;
  readonly #ended: Promise<void>;
  #running = true;
  #prompted = false;
  #wake = () => {};
  #nextChangeAtMs = 0;

  constructor(runtime: Runtime, settings: RouterSettings, router: Router, count: (result: string) => void) {
    this.settings = settings;
    this.#runtime = runtime;
    this.#router = router;
    this.#count = count;
    this.#ended = this.#watch();
  }

  /** Any number of prompts during a pass make one more pass. */
  prompt(): void {
    this.#prompted = true;
    this.#wake();
  }

  /** Lets a change that is under way finish. */
  async stop(): Promise<void> {
    this.#running = false;
    this.#wake();
    await this.#ended;
    this.#router.close();
  }

  async #watch(): Promise<void> {
    const { clock, log } = this.#runtime;
    while (this.#running) {
      this.#prompted = false;
      const startedAtMs = clock.nowMs();
      try {
        await this.#pass();
        if (this.up !== true && this.routes.length === 0)
          log.warn(
            { router: this.settings.name },
            "the router has no route for any cluster so far; check route or routes",
          );
        [this.up, this.error] = [true, undefined];
      } catch (error) {
        if (this.error !== messageOf(error))
          log.warn({ router: this.settings.name, error: messageOf(error) }, "the router cannot be read");
        [this.up, this.error, this.routes] = [false, messageOf(error), []];
      }
      // On a large fleet a pass takes longer, and must not take the processor from the probes.
      await clock.sleep(Math.max(MIN_PAUSE_MS, Math.min(clock.nowMs() - startedAtMs, this.settings.pace)));
      if (this.#prompted || !this.#running) continue;
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, this.settings.interval);
        this.#wake = () => resolve(clearTimeout(timer));
      });
    }
  }

  async #pass(): Promise<void> {
    const { clock } = this.#runtime;
    for (let conflicts = 0; ; conflicts++) {
      const reading = await this.#router.read();
      const due = (await this.#survey(reading)).filter((move) => this.#isDue(move));
      await this.#keepCuts(reading);
      if (due.length === 0) return;
      this.#prompted = true;
      if (clock.nowMs() < this.#nextChangeAtMs) return;
      const moves = await this.#confirm(reading, due.slice(0, this.settings.batch));
      const failed = moves.length === 0 ? new Map() : await reading.point(moves).catch((error: unknown) => error);
      if (failed instanceof Outdated && conflicts < MAX_CONFLICTS) {
        await clock.sleep(Math.random() * MIN_PAUSE_MS * (conflicts + 1));
        continue;
      }
      this.#nextChangeAtMs = clock.nowMs() + this.settings.pace;
      return this.#readBack(moves, (route) => (failed instanceof Map ? failed.get(route) : messageOf(failed)));
    }
  }

  /** Publishes what the reading shows, and returns the moves that would put it right. */
  async #survey(reading: Reading): Promise<Move[]> {
    const { settings } = this;
    const expectsAll = settings.routes !== undefined || (settings.converge && !isProxy(settings));
    const findings = await Promise.all(
      this.#runtime.fleet.clusters.flatMap((cluster) =>
        routesOf(settings, cluster.name)
          .filter((route) => expectsAll || reading.routes.has(route))
          .map((route) => this.#examine(reading, route, cluster.snapshot())),
      ),
    );
    this.routes = findings.map(({ view }) => view);
    for (const { view, comparison } of findings) if (comparison?.settled) this.failures.delete(view.route);
    return findings.flatMap(({ move }) => move ?? []);
  }

  async #examine(reading: Reading, route: string, snapshot: Snapshot): Promise<Finding> {
    const { cluster } = snapshot;
    const destinations = await locate(this.settings, reading.routes.get(route) ?? [], snapshot.nodes);
    const targets = [...new Set(destinations.filter(getsWrites).map(({ node, address }) => node?.name ?? address))];
    const primary = rightfulPrimary(snapshot);
    if (!primary) return { view: { cluster, route, targets } };
    const comparison = compare(destinations, primary);
    const { right, wrong, reaches, settled } = comparison;
    const move = { cluster, route, node: primary.name, address: addressFor(this.settings, primary), right, wrong };
    return {
      view: { cluster, route, targets, primary: primary.name, misrouted: wrong.length > 0, reaches_primary: reaches },
      comparison,
      move: settled ? undefined : move,
    };
  }

  #isDue({ cluster, route, node, address }: Move): boolean {
    const { fleet, clock } = this.#runtime;
    const failure = this.failures.get(route);
    if (failure?.address === address && clock.nowMs() < failure.retryAtMs) return false;
    return this.#mayConverge(fleet.get(cluster), node);
  }

  #mayConverge(cluster: ObservedCluster | undefined, node: string): boolean {
    const { holds, journal } = this.#runtime;
    if (!this.#running || !this.settings.converge || !cluster?.link || !this.#actsOn(cluster)) return false;
    const isCut = cutsIn(journal).some(
      (cut) => cut.cluster === cluster.name && cut.node === node && isInForce(this.#runtime, cut),
    );
    return !isCut && !holds.covering(cluster.name) && !cluster.report?.leadership.hold;
  }

  #actsOn(cluster: ObservedCluster): boolean {
    return cluster.settings.mode !== "observe" && this.#runtime.actsOn(cluster.name);
  }

  /** Asks the nodes and the authority again. That comes after the reading, so an older answer never replaces a newer. */
  async #confirm(reading: Reading, moves: readonly Move[]): Promise<Move[]> {
    const { fleet, clock } = this.#runtime;
    const confirmed = await Promise.all(
      moves.map(async ({ cluster: name, route }) => {
        const snapshot = await fleet.get(name)?.look();
        return { snapshot, move: snapshot && (await this.#examine(reading, route, snapshot)).move };
      }),
    );
    return confirmed.flatMap(({ snapshot, move }) => {
      const cluster = fleet.get(move?.cluster ?? "");
      const fresh =
        clock.nowMs() - (snapshot?.leadership?.askedAtMs ?? Number.NEGATIVE_INFINITY) <= MAX_ANSWER_AGE_MS &&
        cluster?.report?.leadership.term === snapshot?.leadership?.term;
      return move && fresh && this.#mayConverge(cluster, move.node) ? [move] : [];
    });
  }

  async #readBack(moves: readonly Move[], errorOf: (route: string) => string | undefined): Promise<void> {
    if (moves.length === 0) return;
    const { clock, log, fleet } = this.#runtime;
    await clock.sleep(MIN_PAUSE_MS);
    const reading = await this.#router.read();
    for (const { cluster, route, node, address } of moves) {
      const nodes = fleet.get(cluster)?.snapshot().nodes ?? [];
      const target = nodes.find(({ name }) => name === node);
      const settled =
        target && compare(await locate(this.settings, reading.routes.get(route) ?? [], nodes), target).settled;
      const context = { router: this.settings.name, cluster, route, node };
      this.#count(settled ? "succeeded" : "failed");
      if (settled) {
        log.info(context, "moved a route to the primary");
        continue;
      }
      const error = errorOf(route) ?? "the router accepted the change, but does not show it";
      const before = this.failures.get(route);
      if (before?.error !== error) log.error({ ...context, error }, "a route could not be moved");
      const delayMs = Math.min(MAX_RETRY_MS, 2 * (before?.delayMs ?? this.settings.pace));
      this.failures.set(route, { error, address, delayMs, retryAtMs: clock.nowMs() + delayMs });
    }
    await this.#survey(reading);
  }

  /** A proxy forgets a cut when it is reloaded. And PgBouncer stays paused when someone points it at the new primary. */
  async #keepCuts(reading: Reading): Promise<void> {
    const { journal, fleet, log } = this.#runtime;
    for (const cut of cutsIn(journal).filter(({ router }) => router === this.settings.name)) {
      const cluster = fleet.get(cut.cluster);
      const snapshot = cluster?.snapshot();
      const node = snapshot?.nodes.find(({ name }) => name === cut.node);
      if (!cluster || !snapshot || !node || !this.#actsOn(cluster)) continue;
      try {
        const ways = await waysTo(this.settings, reading, cut.route, snapshot, node);
        const reopened = ways.filter(getsWrites);
        if (!isInForce(this.#runtime, cut)) continue;
        if (reopened.length > 0) {
          void saveCut(journal, {
            ...cut,
            closed: reopened.filter(({ state }) => state === "open").map(({ id }) => id),
          });
          await reading.cut?.(cut.route, reopened);
        } else if (ways.length === 0 && cut.closed.length > 0) {
          await reading.restore?.(cut.route, cut.closed, false);
          await forgetClosed(journal, cut);
        }
      } catch (error) {
        log.error({ ...cut, error: messageOf(error) }, "a cut route could not be kept as it should be");
      }
    }
  }
}
