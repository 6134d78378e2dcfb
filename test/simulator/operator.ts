import type { Incident, Plan } from "../../src/core/incident.ts";
import { UserError } from "../../src/support/errors.ts";
import type { Order, PlacedHold, Records } from "./checks/records.ts";
import type { Deployment } from "./instance/deployment.ts";
import type { Instance } from "./instance/instance.ts";
import type { Server } from "./world/server.ts";
import type { Shard } from "./world/shard.ts";

const ACTOR = "operator";

/** The person on call, and the Alertmanager that pages them. Both are late, and both repeat themselves. */
export class Operator {
  readonly #records: Records;
  readonly #deployment: Deployment;
  readonly #noticed = new Set<string>();
  #dueAtMs = 0;

  constructor(records: Records, deployment: Deployment) {
    this.#records = records;
    this.#deployment = deployment;
  }

  /** A click is still to come. */
  get busy(): boolean {
    return this.#records.world.timeline.nowMs < this.#dueAtMs;
  }

  attend(): void {
    const { setup, shards } = this.#records.world;
    for (const instance of this.#deployment.running) {
      for (const incident of instance.process.host.disk.all<Incident>("incidents").values()) {
        if (incident.plan?.status === "waiting") this.#answerLater(instance, incident, incident.plan);
      }
    }
    if (setup.policy.triggers.includes("observation")) return;
    for (const shard of shards) if (shard.servers.filter(({ accepts }) => accepts).length > 1) this.alert(shard);
  }

  alert(shard: Shard): void {
    for (const { watchdog } of this.#deployment.running) {
      if (watchdog.fleet.get(shard.name)) void watchdog.requests.add(shard.name, { actor: "alerts", alert: "two" });
    }
  }

  hold(shard: Shard | undefined, forMs: number): void {
    const { world, holds } = this.#records;
    const { running } = this.#deployment;
    const told = world.setup.instances === "shared" && running.length > 0 ? [world.random.pick(running)] : running;
    for (const { process, watchdog } of told) {
      const untilMs = world.timeline.nowMs + forMs - 1;
      const hold: PlacedHold = { shard, process, fromMs: Number.POSITIVE_INFINITY, untilMs };
      // A hold replaces the last one on the same subject, also one that would have lasted longer.
      for (const earlier of holds) if (earlier.shard === shard) earlier.untilMs = Math.min(earlier.untilMs, untilMs);
      holds.push(hold);
      void watchdog.holds.place(shard?.name ?? "*", forMs, "maintenance", ACTOR).then(({ durable }) => {
        hold.fromMs = world.timeline.nowMs;
        if (durable && process.host.journal === world.commons) hold.sharedAtMs = hold.fromMs;
      });
    }
  }

  byHand(kind: "fence" | "unfence", shard: Shard, server: Server): void {
    const instance = this.#records.world.random.pick(this.#deployment.running) as Instance | undefined;
    if (!instance) return;
    const order = { kind, server, journal: instance.process.host.journal };
    void this.#order(instance, order, () => instance.watchdog.byHand[kind](shard.name, server.name, ACTOR));
  }

  #answerLater({ process }: Instance, { id, cluster, address }: Incident, plan: Plan): void {
    if (this.#noticed.has(plan.id)) return;
    this.#noticed.add(plan.id);
    const { world, planTerms } = this.#records;
    const { random, timeline } = world;
    if (random.chance(0.2)) return;
    const { journal } = process.host;
    const server = world.shard(cluster).addresses.get(address) as Server;
    const click = (kind: "approve" | "reject" | "close") => {
      const instance = random.pick(this.#deployment.running.filter((each) => each.process.host.journal === journal));
      if (!instance) return;
      const { plans } = instance.watchdog;
      timeline.note(ACTOR, `clicks ${kind} on the ${plan.kind} plan ${plan.id}, at ${instance.process.host.name}`);
      const work = () => (kind === "close" ? plans.close(id, ACTOR) : plans[kind](id, plan.id, ACTOR));
      const order = { kind, server, journal, terms: planTerms.get(plan.id) };
      void this.#order(instance, plan.kind === "fence" ? order : undefined, work);
      instance.process.host.stepTaken(`${kind} ${plan.kind}`);
    };
    const kind = random.chance(0.9) ? "approve" : "reject";
    const delayMs = random.between(0, random.pick([300, 3000]));
    timeline.after(delayMs, () => click(kind));
    if (random.chance(0.3)) timeline.after(delayMs + random.between(0, 500), () => click(kind));
    // Somebody else is of another mind, at about the same time.
    if (journal === world.commons && random.chance(0.25)) {
      const other = plan.kind === "rebuild" ? "close" : kind === "approve" ? "reject" : "approve";
      timeline.after(delayMs + random.between(-200, 200), () => click(other));
    }
    this.#dueAtMs = Math.max(this.#dueAtMs, timeline.nowMs + delayMs + 500);
  }

  async #order({ process }: Instance, order: Order | undefined, work: () => Promise<unknown>): Promise<void> {
    const records = this.#records;
    const { timeline } = records.world;
    if (order) records.orders.push(order);
    process.cleanups.add(() => Object.assign(order ?? {}, { endedAtMs: timeline.nowMs }));
    try {
      await work();
    } catch (error) {
      if (process.state === "dead") return;
      if (order?.kind === "approve") order.refused = true;
      if (error instanceof UserError) timeline.note(ACTOR, `is told: ${error.message}`);
      else records.violate("no-crash", `an order failed: ${error}`);
    } finally {
      if (order) order.endedAtMs = timeline.nowMs;
    }
  }
}
