import { termOf } from "../core/decide.ts";
import { checkGuards } from "../core/guards.ts";
import { fenceMayBeUp, type GuardResult, type Incident } from "../core/incident.ts";
import { UserError } from "../support/errors.ts";
import type { ClusterRunner } from "./cluster-runner.ts";
import type { PlaybookContext } from "./context.ts";
import { fence } from "./fence.ts";
import { lift } from "./lift.ts";
import { fenceSteps, type Scene } from "./records.ts";
import type { Runner } from "./runner.ts";
import type { Target } from "./target.ts";

const TAKEOVER_MS = 10_000;
const POLL_MS = 50;

/** What a fence by hand would do, and what speaks against it. */
export interface FencePreview {
  term: string;
  steps: string[];
  guards: GuardResult[];
}

/** Fences and lifts that a person orders. They need no quorum and no verdict. */
export class ByHand {
  readonly #context: PlaybookContext;
  readonly #runner: Runner;

  constructor(context: PlaybookContext, runner: Runner) {
    this.#context = context;
    this.#runner = runner;
  }

  async preview(cluster: string, node: string): Promise<FencePreview> {
    const runner = this.#runnerOf(cluster);
    return this.#preview((await runner.look(node)) ?? noSuchNode(cluster, node), runner);
  }

  /** With `term`, only if leadership is still as the person saw it in the preview. */
  async fence(cluster: string, node: string, actor: string, term?: string): Promise<Incident> {
    const ended = await this.#order(cluster, node, async (scene, target, runner) => {
      const { guards, term: present } = this.#preview(scene, runner);
      if (term !== undefined && term !== present) throw new UserError("leadership has changed; look again", 409);
      const outcome = await fence(
        this.#context,
        scene,
        { do: "fence", kind: "manual", by: "approval", guards, actor },
        target,
      );
      if (outcome.status === "refused") throw refusal(outcome.guard);
      await runner.stepEnded(scene, target);
      return { status: outcome.status, incident: this.#context.plans.find(outcome.id) };
    });
    const { id } = ended.incident;
    const incident = ended.status === "interrupted" ? await this.#afterTakeover(id) : ended.incident;
    if (incident.fence?.status === "verified") return incident;
    if (incident.fence?.status === "failed") throw new UserError(`the fence failed: ${incident.fence.error}`, 502);
    throw new UserError(`the fence was interrupted, and is not verified: see \`splitguard incidents ${id}\``, 502);
  }

  /** Resolves with whether there was a fence. */
  unfence(cluster: string, node: string, actor: string): Promise<boolean> {
    const { book, plans } = this.#context;
    return this.#order(cluster, node, async (scene, target, runner) => {
      const { incident, snapshot } = scene;
      if (!scene.node.server?.fence && !target.grip?.inspection.fence && !(incident && fenceMayBeUp(incident))) {
        if (!scene.node.server) throw new UserError(`${node} does not answer: ${scene.node.error}`, 502);
        return false;
      }
      // Else the verdict that set the fence would set it again at once.
      if (incident && scene.node.server?.role !== "standby") {
        const outline = { term: termOf(snapshot), steps: [], reason: `${actor} lifted the fence`, destructive: false };
        const plan = plans.draft({ ...outline, kind: "fence", status: "rejected" });
        await book.update(
          incident.id,
          (draft) => void Object.assign(draft, { plan, outcome: undefined, closed_at: undefined }),
        );
      }
      const error = await lift(this.#context, scene, target, "ordered by hand", actor);
      await runner.stepEnded(scene, target);
      if (error !== undefined) throw new UserError(`the fence is still up: ${error}`, 502);
      return true;
    });
  }

  /** The instance that acts sees the intent, takes the lock and finishes the fence. */
  async #afterTakeover(id: string): Promise<Incident> {
    const { plans, clock } = this.#context;
    const isUnderWay = ({ plan }: Incident) => plan?.kind === "fence" && plan.status === "approved";
    for (let waitedMs = 0; isUnderWay(plans.find(id)) && waitedMs < TAKEOVER_MS; waitedMs += POLL_MS)
      await clock.sleep(POLL_MS);
    return plans.find(id);
  }

  #preview(scene: Scene, runner: ClusterRunner): FencePreview {
    const { cluster, snapshot, verdict, node } = scene;
    if (cluster.settings.mode === "observe")
      throw new UserError(`${cluster.name} is in observe mode, where nothing is fenced`, 409);
    const guards = checkGuards(snapshot, verdict, node, runner.situation(snapshot, true));
    const objection = guards.find(({ outcome }) => outcome === "refuse");
    if (objection) throw refusal(objection);
    return { term: termOf(snapshot), steps: fenceSteps(this.#context, scene), guards };
  }

  async #order<T>(
    name: string,
    node: string,
    work: (scene: Scene, target: Target, runner: ClusterRunner) => Promise<T>,
  ): Promise<T> {
    const runner = this.#runnerOf(name);
    return (await runner.order(node, (scene, target) => work(scene, target, runner))) ?? noSuchNode(name, node);
  }

  #runnerOf(cluster: string): ClusterRunner {
    return this.#runner.of(this.#context.fleet.find(cluster));
  }
}

function noSuchNode(cluster: string, node: string): never {
  throw new UserError(`${cluster} has no node ${node}`, 404);
}

function refusal({ rule, reason }: GuardResult): UserError {
  return new UserError(`refused by the rule ${rule}: ${reason}`, 409);
}
