import { termOf } from "../../core/decide.ts";
import type { Incident, Plan } from "../../core/incident.ts";
import type { SeenNode } from "../../core/picture.ts";
import { livePlan, nextStep, type ReconcileStep } from "../../core/reconcile.ts";
import { obstacleTo, outlineOf } from "../../core/reconcile-plans.ts";
import { sidesOf } from "../../core/reconcile-results.ts";
import type { ReconcileKind, Reconciliation } from "../../core/reconciliation.ts";
import type { NodeView, Snapshot } from "../../core/snapshot.ts";
import { type Facts, factsOf, follows, type Job } from "../../core/standpoint.ts";
import { diagnose } from "../../core/verdict.ts";
import type { Runtime } from "../../runtime.ts";
import { isoNow } from "../../support/clock.ts";
import { UserError } from "../../support/errors.ts";
import type { Reconciler, ReconcileTools } from "../context.ts";
import { resolve } from "../paperwork.ts";
import { incidentFor, recordSides } from "../records.ts";
import { Jobs } from "./jobs.ts";
import { Work } from "./work.ts";

const ASK_AGAIN = { replay: "replay", release: "rejoin", rebuild: "rejoin --rebuild" };

/** Carries out `nextStep`. Whatever is slow goes on in the background, so that a pass is never kept waiting. */
export class ReconcilePlaybook implements Reconciler {
  readonly #runtime: Runtime;
  readonly #jobs = new Map<string, Jobs>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  async advance({ id }: Incident, snapshot: Snapshot, tools: ReconcileTools): Promise<void> {
    const facts = this.#facts(id, snapshot);
    const step = nextStep(facts);
    if (step) await this.#take(step, facts, tools);
  }

  /** A person asks for a plan. For a replay the rows are compared anew first, so the plan comes later. */
  async request(id: string, wanted: ReconcileKind | "rejoin", actor: string): Promise<void> {
    const { plans, fleet } = this.#runtime;
    const { cluster, outcome } = plans.find(id);
    if (outcome) throw new UserError(`incident ${id} is ${outcome}`, 409);
    const facts = this.#facts(id, await fleet.find(cluster).look());
    const kind = wanted !== "rejoin" ? wanted : obstacleTo("release", facts) === undefined ? "release" : "rebuild";
    const plan = livePlan(facts.incident);
    if (plan?.kind === kind && plan.status === "waiting") return;
    const busy = plan && (plan.kind === "fence" || plan.status === "approved");
    const obstacle = busy ? `its ${plan.kind} plan is ${plan.status}` : obstacleTo(kind, facts);
    if (obstacle !== undefined) throw new UserError(`no ${wanted} for incident ${id}: ${obstacle}`, 409);
    this.#jobsOf(id).hurry();
    await this.#work(facts).note((record, draft) => {
      const displaced = livePlan(draft);
      if (displaced?.id !== plan?.id || displaced?.status === "approved")
        throw new UserError("its plan has just changed; try again", 409);
      if (displaced) {
        displaced.status = "void";
        record.offered = { ...record.offered, [displaced.kind]: undefined };
      }
      if (kind !== "replay") return { actor, ...this.#offer(kind, facts, record, draft) };
      Object.assign(record, { stale: true, error: undefined, offered: { ...record.offered, replay: undefined } });
      return { actor, kind: "replay-requested", message: "Asked for a new comparison with the survivor." };
    });
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#jobs.values()].map((jobs) => jobs.cancel()));
  }

  async #take(step: ReconcileStep, facts: Facts, tools: ReconcileTools): Promise<unknown> {
    const { clock } = this.#runtime;
    const { id, node } = facts.incident;
    const work = this.#work(facts);
    switch (step.do) {
      case "copy":
      case "top-up":
        // Whatever reads the bundle is about to be out of date.
        void this.#jobsOf(id).cancel(["recover", "verify", "upload"]);
        this.#start(step.do, facts, (signal) => work.copy(step.node, step.survivor, step.do === "copy", signal));
        return this.#noteSides(step, facts);
      case "recover":
      case "verify":
      case "upload":
        return this.#start(step.do, facts, (signal) => work[step.do](signal));
      case "follow":
        return this.#start("follow", facts, () => work.follow(step.leader));
      case "replay":
      case "rebuild":
        return this.#run(step, facts);
      case "release":
        return this.#release(step.plan, facts, tools);
      case "offer":
        return work.note((record, draft) =>
          livePlan(draft) ? undefined : this.#offer(step.kind, facts, record, draft),
        );
      case "end-plan":
        return work.note((_, { plan }) => {
          if (plan?.id !== step.plan.id || plan.kind === "fence") return undefined;
          plan.status = step.status;
          const message = `The ${plan.kind} plan ${plan.id} is over: ${step.reason}. \`splitguard ${ASK_AGAIN[plan.kind]} ${id}\` asks for a new one.`;
          return { kind: `plan-${step.status}`, message };
        });
      case "unavailable":
        return work.note((record) => {
          Object.assign(record, { evidence: "unavailable", error: step.reason });
          return {
            kind: "evidence-failed",
            message: `No evidence is copied, so what was lost is unknown: ${step.reason}.`,
          };
        });
      case "rejoined":
        return work.note((record) => {
          record.rejoined_at = isoNow(clock);
          if (facts.leader?.name === node) record.led_unseen = true;
          if (!follows(facts.node, facts.leader))
            return {
              kind: "rejoined",
              message: `${node} has been a primary again since it was demoted. This incident covers only its earlier writes.`,
            };
          return { kind: "rejoined", message: `${node} streams from ${facts.leader?.name}, with no trace of a fence.` };
        });
      case "advise":
        return work.note((record) => {
          record.advised = true;
          return { kind: "agent-needed", message: `${step.advice}.` };
        });
      case "turn-around":
        return this.#turnAround(step.node, facts);
      case "resolve":
        await resolve(this.#runtime, id, step.reason);
        await this.#jobsOf(id).cancel();
        return this.#jobs.delete(id);
    }
  }

  async #noteSides({ node, survivor }: { node: SeenNode; survivor: SeenNode }, facts: Facts): Promise<void> {
    const sides = sidesOf(facts.record, node, survivor);
    if (facts.incident.reconciliation && sides.survivor_led === facts.record.survivor_led) return;
    await this.#work(facts).note((record) => void Object.assign(record, sides));
  }

  async #turnAround(node: NodeView, facts: Facts): Promise<void> {
    const { snapshot, incident } = facts;
    const { book, fleet } = this.#runtime;
    const verdict = diagnose(snapshot);
    const blank = incidentFor(this.#runtime, {
      cluster: fleet.find(incident.cluster),
      snapshot,
      verdict,
      node,
      incident: undefined,
    });
    const summary = `${incident.node} took the lease back after ${node.name} had been promoted, so any writes on ${node.name} are lost.`;
    await book.update(
      blank.id,
      (draft) => {
        recordSides(draft, { snapshot, verdict });
        draft.verdict = { row: "lease-retaken", certain: true, summary };
        draft.reconciliation = { evidence: "copying", gaps: [] };
        return { kind: "opened", message: summary };
      },
      blank,
    );
    await this.#work(facts).note((record) => {
      record.turned_to = blank.id;
      return { kind: "turned-around", message: `${summary} They are the subject of incident ${blank.id}.` };
    });
  }

  /** Looks again, and journals the intent, before an approved plan runs. */
  async #run(step: Extract<ReconcileStep, { do: "replay" | "rebuild" }>, { incident }: Facts): Promise<void> {
    const facts = this.#facts(incident.id, await this.#runtime.fleet.find(incident.cluster).look());
    const again = nextStep(facts);
    if (again?.do !== step.do || again.plan.id !== step.plan.id) return;
    const { plan, leader } = again;
    const work = this.#work(facts);
    let open = false;
    const durable = await work.note((record, draft) => {
      // This runs again on the shared incident, which somebody may have closed through another instance.
      const ran = step.do === "rebuild" && record.started_plan === plan.id;
      open = livePlan(draft)?.id === plan.id && !ran;
      if (!open) return undefined;
      record.started_plan = plan.id;
      return { kind: `${step.do}-started`, message: `Started the ${step.do} plan ${plan.id}.` };
    });
    if (!open) return;
    this.#start(step.do, facts, async (signal) => {
      if (step.do === "replay") return work.replay(plan, leader, signal);
      if (!durable) throw new Error("its start could not be journalled, so a restart might run it twice");
      return work.rebuild(plan, signal);
    });
  }

  async #release(plan: Plan | undefined, facts: Facts, tools: ReconcileTools): Promise<void> {
    const { id } = facts.incident;
    const reason = plan
      ? `plan ${plan.id} was approved`
      : "it is in recovery, and its evidence is verified and has no gap";
    if (!(await tools.lift(reason, (snapshot) => nextStep(this.#facts(id, snapshot))?.do === "release"))) return;
    await this.#work(facts).note((record, draft) => {
      record.waiting_since = isoNow(this.#runtime.clock);
      if (plan && draft.plan?.id === plan.id) draft.plan.status = "done";
      return undefined;
    });
  }

  #offer(kind: ReconcileKind, facts: Facts, record: Reconciliation, draft: Incident) {
    const term = termOf(facts.snapshot);
    const plan = this.#runtime.plans.draft({ ...outlineOf(kind, facts), kind, term, status: "waiting" });
    draft.plan = plan;
    record.offered = { ...record.offered, [kind]: term };
    return { kind: "plan-proposed", message: `The ${kind} waits for approval as plan ${plan.id}: ${plan.reason}.` };
  }

  #start(job: Job, facts: Facts, run: (signal: AbortSignal) => Promise<void>): void {
    const { id, cluster } = facts.incident;
    const timeout = AbortSignal.timeout(this.#runtime.config.recovery.timeout);
    const work = this.#work(facts);
    void this.#jobsOf(id)
      .start(
        job,
        (signal) => run(AbortSignal.any([signal, timeout])),
        (error) => work.failed(job, error),
      )
      .then(() => this.#runtime.runner.wake(cluster));
  }

  #jobsOf(id: string): Jobs {
    const jobs = this.#jobs.get(id) ?? new Jobs(this.#runtime.clock);
    this.#jobs.set(id, jobs);
    return jobs;
  }

  #work(facts: Facts): Work {
    return new Work(this.#runtime, this.#runtime.fleet.find(facts.incident.cluster), facts);
  }

  #facts(id: string, snapshot: Snapshot): Facts {
    const { config, plans, fleet, holds, clock, book } = this.#runtime;
    const { settings, link, engine } = fleet.find(snapshot.cluster);
    const { upload_command, rebuild_command, rebuild_after } = config.recovery;
    const { evidence, replay } = settings.logins;
    return factsOf({
      ...this.#jobsOf(id).state,
      incident: plans.find(id),
      snapshot,
      mode: settings.mode,
      hold: holds.covering(snapshot.cluster)?.reason,
      wallMs: clock.wallMs(),
      instance: config.instance,
      troubled: new Set(
        book
          .active(snapshot.cluster)
          .flatMap(({ node, outcome, reconciliation }) => (outcome || reconciliation?.rejoined_at ? [] : [node])),
      ),
      can: {
        follow: engine.follow !== undefined,
        copy: evidence !== undefined,
        replay: replay !== undefined,
        upload: upload_command !== undefined,
      },
      rebuilder: link?.authority.rebuild ? "manager" : rebuild_command && "command",
      rebuildAfterMs: rebuild_after,
    });
  }
}
