import { termOf } from "../core/decide.ts";
import { pictureOf } from "../core/picture.ts";
import { follows, leaderOf } from "../core/standpoint.ts";
import { watchersOf } from "../routers/feature.ts";
import type { Runtime } from "../runtime.ts";
import { isoNow } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { awaited, countWrites, measure, type Trace } from "./measure.ts";
import { objectionTo, routesFor, type Scenario } from "./preflight.ts";
import { Probe } from "./probe.ts";
import { amend, DRILLS, type Drill } from "./record.ts";
import { runFault, undoFault } from "./undo.ts";

const TICK_MS = 25;
const WARM_UP_MS = 15_000;
/** The fault stays this long after the recovery, so that a second writer has time to show. */
const LINGER_MS = 1000;

/** The longest that a drill can take, with room for its probe's own deadlines. */
export const longestMs = ({ settings }: Scenario) =>
  WARM_UP_MS + 2 * settings.command_timeout + settings.failover_timeout + settings.rejoin_timeout + 60_000;

/** One journalled drill, from its first write to its result. */
export class DrillRun {
  readonly id: string;
  /** Never rejects. */
  readonly ended: Promise<void>;
  readonly #runtime: Runtime;
  readonly #scenario: Scenario;
  readonly #probe: Probe;
  #trace?: Trace;
  #interruption?: string;

  constructor(runtime: Runtime, scenario: Scenario, id: string) {
    this.id = id;
    this.#runtime = runtime;
    this.#scenario = scenario;
    this.#probe = new Probe(scenario.cluster, scenario.settings, runtime.clock);
    this.ended = this.#run();
  }

  interrupt(reason: string): void {
    this.#interruption ??= reason;
  }

  async #run(): Promise<void> {
    const { journal, clock, log } = this.#runtime;
    const result: Partial<Drill> & Pick<Drill, "problems"> = { status: "aborted", problems: [] };
    try {
      const trace = await this.#disturb(result.problems).finally(() => undoFault(this.#runtime, this.id));
      Object.assign(result, await this.#conclude(trace, result.problems));
    } catch (error) {
      result.problems.push(messageOf(error));
    }
    await this.#probe.stop();
    await amend(journal, this.id, (draft) => Object.assign(draft, result, { ended_at: isoNow(clock) }));
    const level = result.status === "passed" ? "info" : "warn";
    log[level]({ drill: this.id, cluster: this.#scenario.cluster.name, ...result }, "a drill has ended");
  }

  /** Everything between the first write and the undo. */
  async #disturb(problems: string[]): Promise<Trace> {
    const { journal, clock } = this.#runtime;
    const { kind, settings, cluster, snapshot, primary, through, inject, undo, values } = this.#scenario;
    await this.#warmUp();
    const pending = undo && { command: undo, values, injecting_until: isoNow(clock, settings.command_timeout + 5000) };
    const durable = await amend(journal, this.id, (draft) => Object.assign(draft, { undo: pending }));
    const present = await cluster.look();
    const objection =
      (durable ? undefined : "the undo could not be journalled") ??
      (termOf(present) === termOf(snapshot) ? objectionTo(this.#runtime, present) : "leadership has changed") ??
      this.#reasonToStop();
    if (objection) {
      await amend(journal, this.id, (draft) => Object.assign(draft, { undo: undefined }));
      throw new Error(`no fault was injected: ${objection}`);
    }

    const ttlSeconds = present.leadership?.lease?.ttlSeconds;
    const [faultAtMs, fault_at] = [clock.nowMs(), isoNow(clock)];
    const trace = {
      kind,
      node: primary.name,
      acks: this.#probe.acks,
      faultAtMs,
      injectedAtMs: Number.POSITIVE_INFINITY,
      ttlMs: ttlSeconds && ttlSeconds * 1000,
      hasRouters: routesFor(this.#runtime, cluster.name).length > 0,
    };
    this.#trace = trace;
    // A switchover happens while its command runs. No command is cancelled: its far side could land after the undo.
    const observer = setInterval(() => this.#observe(), TICK_MS);
    try {
      const failure = await runFault(settings, inject, values).then(() => undefined, messageOf);
      trace.injectedAtMs = clock.nowMs();
      await amend(journal, this.id, (draft) => {
        draft.fault_at = fault_at;
        if (draft.undo) draft.undo.injecting_until = undefined;
        if (!failure)
          draft.steps.push(`The fault is injected on ${primary.name}, and writes go on through ${through}.`);
      });
      if (failure) problems.push(`the fault's command failed: ${failure}`);
      else if (await this.#until(settings.failover_timeout, () => !awaited(trace)))
        await this.#until(LINGER_MS, () => false);
      else problems.push(`after ${settings.failover_timeout / 1000} s, ${awaited(trace)}`);
    } finally {
      clearInterval(observer);
    }
    return trace;
  }

  async #warmUp(): Promise<void> {
    const { snapshot, primary, through } = this.#scenario;
    const probe = this.#probe;
    await probe.prepare(primary);
    probe.start(through, pictureOf(snapshot).members);
    const writes = (via?: string) => probe.acks.filter(({ node }) => node === via).length >= 5;
    if (!(await this.#until(WARM_UP_MS, () => writes() && writes(primary.name))))
      throw new Error("no fault was injected: the probe writer cannot commit; it needs INSERT on its table");
  }

  #observe(): void {
    const runtime = this.#runtime;
    const { cluster, primary } = this.#scenario;
    const trace = this.#trace;
    if (!trace) return;
    const nowMs = runtime.clock.nowMs();
    const snapshot = cluster.snapshot();
    const { leadership } = snapshot;
    if (leadership?.trust === "quorum" && leadership.holder !== primary.member) trace.detectedAtMs ??= nowMs;
    const leader = leaderOf(snapshot);
    if (!trace.successor && leader && leader.name !== primary.name) {
      trace.successor = leader.name;
      void amend(runtime.journal, this.id, (draft) => draft.steps.push(`${leader.name} has taken over.`));
    }
    if (trace.successor && trace.hasRouters && trace.routedAtMs === undefined) {
      const routes = routesFor(runtime, cluster.name);
      const followed = routes.every(
        (route) => route.primary === trace.successor && route.reaches_primary && !route.misrouted,
      );
      if (followed && routes.length > 0) trace.routedAtMs = nowMs;
      else for (const watcher of watchersOf(runtime)) watcher.prompt();
    }
    const fenced = runtime.book
      .active(cluster.name)
      .some(({ node, fence }) => node === primary.name && fence?.status === "verified");
    trace.stoppedAtMs = fenced ? nowMs : this.#probe.refusedAtMs.get(primary.name);
  }

  /** The writers go on while the old primary comes back, since that is when it may take writes again. */
  async #conclude(trace: Trace, problems: string[]): Promise<Partial<Drill>> {
    const { cluster, primary, settings } = this.#scenario;
    const hasRejoined = () => {
      const snapshot = cluster.snapshot();
      return follows(
        snapshot.nodes.find(({ name }) => name === primary.name),
        leaderOf(snapshot),
      );
    };
    const { successor } = trace;
    const rejoined = successor === undefined ? undefined : await this.#until(settings.rejoin_timeout, hasRejoined);
    await this.#probe.stop();
    const leader = leaderOf(await cluster.look());
    if (successor && leader?.name !== successor) problems.push(`${successor} did not stay the primary`);
    const survived = leader && (await this.#probe.idsOn(leader).catch((error) => void problems.push(messageOf(error))));
    const measured = measure(trace);
    problems.push(...measured.problems);
    const writes = survived && countWrites(trace.acks, survived);
    return {
      status: problems.length > 0 ? "failed" : "passed",
      successor,
      rejoined,
      seconds: measured.seconds,
      writes,
    };
  }

  /** Resolves with false at the deadline, and throws when the drill is to stop. */
  async #until(timeoutMs: number, done: () => boolean): Promise<boolean> {
    const { clock } = this.#runtime;
    for (const untilMs = clock.nowMs() + timeoutMs; clock.nowMs() < untilMs; await clock.sleep(TICK_MS)) {
      const reason = this.#reasonToStop();
      if (reason) throw new Error(reason);
      if (done()) return true;
    }
    return false;
  }

  #reasonToStop(): string | undefined {
    const { journal, fleet } = this.#runtime;
    const { cluster } = this.#scenario;
    const actor = journal.all<Drill>(DRILLS).get(this.id)?.abort_by;
    if (fleet.get(cluster.name) !== cluster) return "a reload changed the cluster's settings";
    return actor === undefined ? this.#interruption : `${actor} stopped it`;
  }
}
