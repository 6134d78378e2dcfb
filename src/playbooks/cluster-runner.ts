import pLimit from "p-limit";
import { type Action, currentIncident, type Decision, decide, type Situation, termOf } from "../core/decide.ts";
import type { GuardResult, Incident } from "../core/incident.ts";
import { reasonToStandIn } from "../core/lift.ts";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import { diagnose } from "../core/verdict.ts";
import { isVisible, SELF } from "../incidents/book.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import { messageOf } from "../support/errors.ts";
import { claimRightOfWay } from "../support/right-of-way.ts";
import type { FenceBudget } from "./bounds.ts";
import { type PlaybookContext, SQL_LAYER } from "./context.ts";
import { fence } from "./fence.ts";
import { lift } from "./lift.ts";
import { arm, propose, resolve, voidPlan } from "./paperwork.ts";
import { recordSides, type Scene } from "./records.ts";
import { StandIn } from "./stand-in.ts";
import { addressesOf, type Target } from "./target.ts";
import { Targets } from "./targets.ts";

const ALERT_PATIENCE_MS = 5000;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = { fence: 10_000, lift: 1000, arm: 1000 };

/** Runs the playbooks of one cluster, one step at a time: lock, look again, act, verify, journal. */
export class ClusterRunner {
  readonly cluster: ObservedCluster;
  readonly targets: Targets;
  readonly #context: PlaybookContext;
  readonly #budget: FenceBudget;
  readonly #standIn: StandIn;
  readonly #exclusive = pLimit(1);
  readonly #retries = new Map<string, { atMs: number; delayMs: number }>();
  /** The last refusal of each node, so that a lasting one is counted once. */
  readonly #refusals = new Map<string, string>();
  #queued?: Promise<void>;
  #lookOrdered = false;
  #askedAtMs?: number;
  #lastStepAtMs = Number.NEGATIVE_INFINITY;
  #stopped = false;
  #sawOneWriter = false;

  constructor(
    cluster: ObservedCluster,
    context: PlaybookContext,
    budget: FenceBudget,
    after: Promise<unknown> | undefined,
  ) {
    this.cluster = cluster;
    this.#context = context;
    this.#budget = budget;
    this.#standIn = new StandIn(cluster);
    this.targets = new Targets(cluster, context.clock, (node, ended) =>
      context.log.warn(
        { cluster: cluster.name, node, rule: "verified" },
        `ended ${ended} sessions that got past the fence`,
      ),
    );
    if (after) void this.#exclusive(() => after);
  }

  /** Only a change, which wakes it anyway, can give it work. */
  get isCalm(): boolean {
    return this.#sawOneWriter && this.targets.allReady;
  }

  /** Has a pass run soon. Any number of calls before it starts share it. Never rejects. */
  wake(): Promise<void> {
    this.#queued ??= this.#exclusive(() => {
      this.#queued = undefined;
      return this.#pass();
    }).catch((error) =>
      this.#context.log.error({ cluster: this.cluster.name, error: messageOf(error) }, "a pass failed"),
    );
    return this.#queued;
  }

  /** A pass that starts with a fresh look and may open an incident, whatever the triggers are. */
  lookNow(): Promise<void> {
    this.#lookOrdered = true;
    return this.wake();
  }

  /** Runs a person's order between passes, with the node locked where it can be, and freshly seen. */
  order<T>(nodeName: string, work: (scene: Scene, target: Target) => Promise<T>): Promise<T | undefined> {
    return this.#exclusive(() => this.#withLock(nodeName, work)).finally(() => this.wake());
  }

  /** Takes no lock, since that would end whatever step another instance is running. */
  async look(nodeName: string): Promise<Scene | undefined> {
    const { cluster } = this;
    const snapshot = await cluster.look();
    const node = snapshot.nodes.find(({ name }) => name === nodeName);
    return node && { cluster, snapshot, verdict: diagnose(snapshot), node, incident: this.#incidentOf(nodeName) };
  }

  /** Resolves when the step under way has ended. */
  settled(): Promise<void> {
    return this.#exclusive(() => {});
  }

  /** Finishes the step under way, and starts no more. */
  stop(): Promise<void> {
    this.#stopped = true;
    return this.#exclusive(() => this.targets.close());
  }

  situation(snapshot: Snapshot, triggered: boolean): Situation {
    const { book, holds, clock } = this.#context;
    return {
      snapshot,
      triggered,
      mode: this.cluster.settings.mode,
      incidents: book.active(snapshot.cluster),
      hold: holds.covering(snapshot.cluster)?.reason,
      journalWritable: book.journalWritable,
      outsideLayer: this.#context.layersFor(this.cluster).some((layer) => layer !== SQL_LAYER),
      bounds: this.#budget.boundsFor(snapshot.cluster),
      lastStepAtMs: this.#lastStepAtMs,
      wallMs: clock.wallMs(),
    };
  }

  async #pass(): Promise<void> {
    const { requests, policy, actsOn } = this.#context;
    const { cluster } = this;
    this.#sawOneWriter = false;
    if (this.#stopped) return;
    if (this.targets.anyInUse) await this.#releaseUnarmed();
    if (!actsOn(cluster.name)) return this.#standBy();
    const asked = this.#lookOrdered || requests.pending(cluster.name) !== undefined;
    const triggered = asked || policy().triggers.includes("observation");
    const answered = asked ? requests.take(cluster.name) : undefined;
    this.#lookOrdered = false;

    const decideOn = (snapshot: Snapshot) => ({ snapshot, ...decide(this.situation(snapshot, triggered)) });
    let seen = decideOn(asked ? await cluster.look() : cluster.snapshot());
    const prepared = seen.actions.find((action) => this.#isPrepared(action, seen.snapshot));
    if (prepared) await this.#act(prepared, seen, this.targets.of(prepared.node));
    else {
      if (!asked && this.#needsLook(seen)) seen = decideOn(await cluster.look());
      // Leadership changed during that look, so the next one has both answers in the new term.
      if (seen.verdict.row === "leadership-changing") seen = decideOn(await cluster.look());
      for (const action of seen.actions) await this.#carryOut(action, seen, decideOn);
    }
    const unsure = seen.verdict.row === "leadership-changing" || seen.actions.some(isStale);
    // An alert may be about a node that this look did not reach, so it is good for a few more.
    this.#askedAtMs = asked ? (this.#askedAtMs ?? seen.snapshot.atMs) : undefined;
    const blind =
      seen.snapshot.nodes.some(({ server }) => !server) &&
      seen.snapshot.atMs - (this.#askedAtMs ?? 0) < ALERT_PATIENCE_MS;
    if (!unsure && !blind) answered?.();

    const snapshot = seen.actions.length > 0 ? cluster.snapshot() : seen.snapshot;
    this.#sawOneWriter =
      seen.verdict.row === "one-writer" &&
      !snapshot.leadership?.lease?.overdue &&
      !snapshot.nodes.some(({ server }) => server?.fence);
    if (seen.verdict.losers.length === 0) this.#refusals.clear();
    if (cluster.settings.mode !== "observe") this.targets.tend(snapshot);
    for (const { id } of this.#context.book.active(cluster.name)) await this.#followUp(id, snapshot);
  }

  /** Another instance acts. This one keeps its sessions ready to take over, and passes on what it was asked. */
  async #standBy(): Promise<void> {
    const { cluster } = this;
    if (cluster.settings.mode !== "observe") this.targets.tend(cluster.snapshot());
    await this.#liftInStead();
    if (!this.#lookOrdered) return;
    this.#lookOrdered = false;
    await this.#context.requests.add(cluster.name, { actor: SELF, alert: "a hook" });
    await cluster.look();
  }

  async #liftInStead(): Promise<void> {
    const owed = await this.#standIn.overdueLift();
    if (!owed) return;
    await this.#withLock(owed.name, async (scene, target) => {
      const reason = reasonToStandIn(pictureOf(scene.snapshot), scene.node);
      if (!reason || !target.grip) return;
      await lift(this.#context, scene, target, reason);
      await this.stepEnded(scene, target);
    });
  }

  /** The lock was taken before the authority was asked, so this answer already is the look again. */
  #isPrepared(action: Action, { leadership }: Snapshot): boolean {
    if (action.do !== "fence" || action.incident?.fence?.status !== "armed" || !leadership) return false;
    return (this.targets.of(action.node).grip?.lockedAtMs ?? Number.POSITIVE_INFINITY) <= leadership.askedAtMs;
  }

  /** Background samples are not simultaneous, so nothing is recorded or done on them alone. */
  #needsLook({ actions }: Decision): boolean {
    return actions.some((action) => (action.do === "refuse" ? isStale(action) : this.#isDue(action)));
  }

  #isDue(action: Action): boolean {
    if (action.do === "lift" && !this.cluster.engine.openFenceSession && !action.incident) return false;
    return this.#context.clock.nowMs() >= (this.#retries.get(`${action.do} ${action.node.name}`)?.atMs ?? 0);
  }

  async #carryOut(
    action: Action,
    seen: Decision & { snapshot: Snapshot },
    decideOn: (snapshot: Snapshot) => typeof seen,
  ): Promise<void> {
    const context = this.#context;
    const { node, incident } = action;
    if (action.do === "refuse") return this.#countRefusal(node, seen.snapshot, action.guards);
    if (action.do === "propose") {
      this.#countRefusal(node, seen.snapshot, action.guards);
      return propose(context, { ...seen, cluster: this.cluster, node, incident }, action);
    }
    if (action.do === "void-plan") return incident && voidPlan(context, incident.id, incident.plan?.id, action.reason);
    if (action.do === "resolve") return incident && resolve(context, incident.id, action.reason);
    if (!this.#isDue(action) || this.#stopped) return;
    await this.#withLock(node.name, async ({ snapshot }, target) => {
      const again = decideOn(snapshot);
      const confirmed = again.actions.find((other) => other.node.name === node.name && other.do === action.do);
      if (confirmed) await this.#act(confirmed, again, target);
    });
  }

  async #act(action: Action, seen: Decision & { snapshot: Snapshot }, target: Target): Promise<void> {
    const context = this.#context;
    const scene = { ...seen, cluster: this.cluster, node: action.node, incident: action.incident };
    let succeeded = true;
    if (action.do === "arm") succeeded = target.grip !== undefined && (await arm(context, scene, target.grip));
    else if (action.do === "lift") succeeded = (await lift(context, scene, target, action.reason)) === undefined;
    else if (action.do === "fence") {
      if (!action.incident?.fence?.error) claimRightOfWay(context.clock);
      const outcome = await fence(context, scene, action, target, () => this.#stillCalledFor(action, target));
      if (outcome.status === "refused") this.#countRefusal(action.node, seen.snapshot, [outcome.guard]);
      succeeded = outcome.status === "verified";
    } else return;

    const key = `${action.do} ${action.node.name}`;
    const delayMs = Math.min(MAX_RETRY_MS[action.do], 2 * (this.#retries.get(key)?.delayMs ?? FIRST_RETRY_MS / 2));
    if (succeeded) this.#retries.delete(key);
    else this.#retries.set(key, { delayMs, atMs: context.clock.nowMs() + delayMs });
    if (action.do !== "arm") await this.stepEnded(action, target);
  }

  /** Without its lock, an instance leaves a fence that it finds on the node to whoever took the lock over. */
  async #stillCalledFor({ node }: Action, target: Target): Promise<boolean> {
    const { actions } = decide(this.situation(await this.cluster.look(), true));
    const again = actions.find((action) => action.node.name === node.name);
    return again?.do === "fence" && (again.by !== "resume" || target.grip !== undefined);
  }

  async #withLock<T>(nodeName: string, work: (scene: Scene, target: Target) => Promise<T>): Promise<T | undefined> {
    const { cluster } = this;
    const before = cluster.snapshot();
    const known = before.nodes.find(({ name }) => name === nodeName);
    if (!known) return undefined;
    const target = this.targets.of(known);
    try {
      if (known.server && !known.server.observeOnly) await target.lock(addressesOf(known, before));
      const scene = await this.look(nodeName);
      return scene?.node.address === known.address ? await work(scene, target) : undefined;
    } finally {
      await this.#releaseUnarmed();
    }
  }

  /** Between steps, only an armed fence keeps its lock. A target that is kept is neither swept nor reopened. */
  #releaseUnarmed(): Promise<void> {
    const { cluster } = this;
    const nodes = this.#context.actsOn(cluster.name) ? cluster.snapshot().nodes : [];
    return this.targets.releaseExcept(nodes.filter(({ name }) => this.#incidentOf(name)?.fence?.status === "armed"));
  }

  #incidentOf(nodeName: string): Incident | undefined {
    return currentIncident(this.#context.book.active(this.cluster.name), nodeName);
  }

  /** Samples from before a step do not show its effect, so the node is sampled anew. */
  async stepEnded({ node }: Pick<Scene, "node">, target: Target): Promise<void> {
    this.#lastStepAtMs = this.#context.clock.nowMs();
    await target.release();
    await this.cluster.sample(node.address);
  }

  #countRefusal({ name }: NodeView, snapshot: Snapshot, guards: readonly GuardResult[]): void {
    const guard = guards.find(({ outcome }) => outcome === "refuse") ?? guards.find(({ outcome }) => outcome === "ask");
    const refusal = `${guard?.rule} ${termOf(snapshot)}`;
    if (!guard || this.#refusals.get(name) === refusal) return;
    this.#refusals.set(name, refusal);
    this.#context.onRefusal(guard);
    this.#context.log.warn({ cluster: snapshot.cluster, node: name, rule: guard.rule }, `not fenced: ${guard.reason}`);
  }

  async #followUp(id: string, snapshot: Snapshot): Promise<void> {
    const { book, reconciler, actsOn } = this.#context;
    const isOpen = (incident: Incident | undefined): incident is Incident =>
      incident !== undefined && isVisible(incident) && !incident.outcome;
    const known = book.get(id);
    // After a pause in the middle of a pass, this copy of the incident may be long out of date.
    if (!isOpen(known) || !actsOn(snapshot.cluster)) return;
    const verdict = diagnose(snapshot, [known.node]);
    const { survivor } = verdict;
    if (
      survivor !== undefined &&
      survivor !== known.survivor &&
      survivor !== known.node &&
      snapshot.leadership?.trust !== "no-quorum"
    ) {
      await book.update(id, (draft) => {
        recordSides(draft, { snapshot, verdict });
        return { kind: "survivor", message: `${survivor} leads.` };
      });
    }
    const incident = book.get(id);
    if (!isOpen(incident)) return;
    await reconciler()?.advance(incident, snapshot, {
      lift: async (reason, stillRight) =>
        (await this.#withLock(incident.node, async (scene, target) => {
          if (!stillRight(scene.snapshot)) return false;
          const error = await lift(this.#context, scene, target, reason);
          await this.stepEnded(scene, target);
          return error === undefined;
        })) ?? false,
    });
  }
}

function isStale(action: Action): boolean {
  return action.do === "refuse" && action.guards.every(({ rule, outcome }) => outcome !== "refuse" || rule === "fresh");
}
