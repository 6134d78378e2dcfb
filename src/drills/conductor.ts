import { randomBytes } from "node:crypto";
import type { Runtime } from "../runtime.ts";
import { isoNow } from "../support/clock.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { Pacer } from "../support/pacer.ts";
import { preflight, previewOf } from "./preflight.ts";
import { amend, DRILLS, type Drill, drillsIn, isUnfinished, type Kind } from "./record.ts";
import { DrillRun, longestMs } from "./run.ts";
import { dueDrill } from "./schedule.ts";
import { undoFault } from "./undo.ts";

const SCHEDULE = "drill-schedule";
const UNDO_RETRY_MS = 5000;
/** For each cluster, kind and status. */
const KEPT_RESULTS = 20;

export interface Order {
  readonly kind: Kind;
  readonly cluster: string;
  readonly actor: string;
  readonly scheduled?: boolean;
  /** The term that the person confirmed the drill for. */
  readonly term?: string;
}

/** Runs one drill at a time, starts those that are scheduled, and cleans up after any that was cut short. */
export class Conductor {
  readonly #runtime: Runtime;
  readonly #pacer = new Pacer();
  #run?: DrillRun;
  #starting = false;
  #stopped = false;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Resolves with the drill's id once it is under way. */
  async start(order: Order): Promise<string> {
    if (this.#starting) throw new UserError("no drill: another is being started", 409);
    this.#starting = true;
    try {
      const scenario = await preflight(this.#runtime, order.kind, order.cluster);
      if (order.term !== undefined && order.term !== previewOf(scenario).term)
        throw new UserError("no drill: leadership has changed since it was confirmed", 409);
      const id = await this.#record(order, longestMs(scenario), { status: "running", node: scenario.primary.name });
      this.#run = new DrillRun(this.#runtime, scenario, id);
      // Another instance may have started one at the same moment.
      if (drillsIn(this.#runtime.journal).some((other) => other.id !== id && isUnfinished(other)))
        this.#run.interrupt("another drill is under way");
      if (this.#stopped) this.#run.interrupt("splitguard was stopped");
      return id;
    } finally {
      this.#starting = false;
    }
  }

  /** Call about once a second. */
  tick(): void {
    const { journal, clock, config } = this.#runtime;
    if (this.#starting || this.#stopped) return;
    const unfinished = [...journal.all<Drill>(DRILLS).values()].filter(isUnfinished);
    for (const drill of unfinished) {
      const inHand = drill.id === this.#run?.id && drill.status === "running";
      const abandoned = clock.wallMs() > Date.parse(drill.deadline) && this.#runtime.actsOn(drill.cluster);
      const isOurs = !config.replication || drill.instance === config.instance;
      if (!inHand && (isOurs || abandoned))
        this.#pacer.every(drill.id, UNDO_RETRY_MS, clock.nowMs(), () => this.#cleanUp(drill));
    }
    const periodMs = Math.min(60_000, config.drills?.schedule?.every ?? 0);
    if (unfinished.length === 0) this.#pacer.every(SCHEDULE, periodMs, clock.nowMs(), () => this.#followSchedule());
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#run?.interrupt("splitguard was stopped");
    await this.#run?.ended;
  }

  async #cleanUp({ id, status, instance }: Drill): Promise<void> {
    const { journal, clock } = this.#runtime;
    await undoFault(this.#runtime, id);
    if (status !== "running") return;
    const problems = [`${instance} ended in the middle of the drill`];
    await amend(journal, id, (draft) => Object.assign(draft, { status: "aborted", ended_at: isoNow(clock), problems }));
  }

  async #followSchedule(): Promise<void> {
    const { journal, clock, config, fleet, log } = this.#runtime;
    const since = journal.all<{ at: string }>(SCHEDULE).get("since")?.at;
    if (Boolean(since) !== Boolean(config.drills?.schedule))
      await journal.update(SCHEDULE, "since", () => (since ? undefined : { at: isoNow(clock) }));
    if (!config.drills || !since) return;
    // Every instance picks the same drill, and the one that acts on that cluster runs it.
    const isEligible = (cluster: string) => fleet.has(cluster) && fleet.get(cluster)?.settings.mode !== "observe";
    const due = dueDrill(config.drills, drillsIn(journal), isEligible, Date.parse(since), clock.wallMs());
    if (!due || !this.#runtime.actsOn(due.cluster)) return;
    const order = { ...due, actor: "splitguard", scheduled: true };
    await this.start(order).catch(async (error) => {
      log.warn({ ...due, error: messageOf(error) }, "skipped a scheduled drill");
      await this.#record(order, 0, { status: "skipped", ended_at: isoNow(clock), problems: [messageOf(error)] });
    });
  }

  async #record(order: Order, lastsMs: number, state: Partial<Drill> & Pick<Drill, "status">): Promise<string> {
    const { journal, clock, config, log } = this.#runtime;
    const { kind, cluster, actor, scheduled = false } = order;
    const started_at = isoNow(clock);
    const id = `${started_at.slice(0, 10).replaceAll("-", "")}-${randomBytes(3).toString("hex")}`;
    const blank = { steps: [], problems: [], seconds: {}, started_at, deadline: isoNow(clock, lastsMs) };
    const drill: Drill = { id, kind, cluster, actor, scheduled, instance: config.instance, ...blank, ...state };
    await journal.update(DRILLS, id, () => drill);
    if (state.status === "running") log.info({ drill: id, kind, cluster, actor }, "a drill has started");

    const counts = new Map<string, number>();
    for (const old of drillsIn(journal).filter((each) => each.cluster === cluster && each.kind === kind)) {
      counts.set(old.status, (counts.get(old.status) ?? 0) + 1);
      if ((counts.get(old.status) ?? 0) > KEPT_RESULTS && !isUnfinished(old))
        void journal.update(DRILLS, old.id, () => undefined);
    }
    return id;
  }
}
