import type { Step } from "../core/decide.ts";
import { termOf } from "../core/decide.ts";
import { MAX_ANSWER_AGE_MS } from "../core/guards.ts";
import { type FenceRecord, fenceMayBeUp, type GuardResult, type Incident } from "../core/incident.ts";
import { pictureOf } from "../core/picture.ts";
import type { Note } from "../incidents/book.ts";
import { isoNow } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { AUTOMATIC_FENCE } from "./bounds.ts";
import { type PlaybookContext, SQL_LAYER } from "./context.ts";
import {
  fenceSteps,
  foundFence,
  incidentFor,
  recordVerdict,
  type Scene,
  usableLayers,
  verdictRecord,
} from "./records.ts";
import type { Grip, Target } from "./target.ts";

/** `actor` is the person who ordered the fence by hand. */
export type FenceOrder = Extract<Step, { do: "fence" }> & { actor?: string };

/** `interrupted`: the session was ended in the middle. The intent stands, for whoever acts to finish. */
export type FenceOutcome =
  { status: "verified" | "failed" | "interrupted"; id: string } | { status: "refused"; guard: GuardResult };

/** A session that dies sooner than this was ended by the server, and not by a deadline. */
const ENDED_WITHIN_MS = 2000;

const DEPOSED: FenceOutcome = {
  status: "refused",
  guard: { rule: "fresh", outcome: "refuse", reason: "another instance has taken the cluster over" },
};

/** Journals the intent, then tries the layers in order until the effect of a complete one is observed. */
export async function fence(
  context: PlaybookContext,
  scene: Scene,
  order: FenceOrder,
  target: Target,
  /** Looks again, and says whether the fence is still called for. */
  stillCalledFor: () => Promise<boolean> = async () => true,
): Promise<FenceOutcome> {
  const { book, clock } = context;
  const { cluster, snapshot, node } = scene;
  const { grip } = target;
  const objection = grip && checkConnection(grip, scene, order);
  if (objection) {
    // A session that leads to the wrong server would otherwise be kept, and refused, for ever.
    if (objection.rule !== "fresh") grip.session.close();
    return { status: "refused", guard: objection };
  }

  const before = incidentFor(context, scene);
  const { id } = before;
  const layers = usableLayers(context, scene).filter((layer) => order.by !== "resume" || layer === SQL_LAYER);
  const names = layers.map((layer) => (layer === SQL_LAYER ? layer : layer.name));
  const intent = book.update(id, (draft) => recordIntent(context, draft, scene, order, grip, names[0]), before);
  // An armed fence had its intent journalled ahead, so that no disk stands between an expiry and its fence.
  const armed = before.fence?.status === "armed" && layers[0] === SQL_LAYER;
  if (!armed && !(await intent) && !book.journalWritable && order.by === "guards") {
    await book.update(id, (draft) => {
      draft.fence = before.fence;
      draft.plan = before.plan;
      return { kind: "refused", message: "Nothing was changed, because the intent could not be journalled." };
    });
    return {
      status: "refused",
      guard: { rule: "reversible", outcome: "ask", reason: "the journal cannot be written" },
    };
  }

  // An instance that wakes from a pause finds its session ended. That is no reason to try a harsher layer.
  const isDeposed = () => order.actor === undefined && !context.actsOn(cluster.name);
  const failures = node.server ? [] : [`${SQL_LAYER}: the node does not answer`];
  for (const [index, layer] of layers.entries()) {
    const name = names[index] as string;
    if (isDeposed()) return DEPOSED;
    if (index > 0) await book.update(id, (draft) => void addLayer(draft.fence, name));
    // A layer that failed, a slow journal or a pause all take time, and no lock stops a layer outside the server.
    const askedAtMs = Math.min(
      snapshot.atMs,
      (order.by === "guards" && snapshot.leadership?.askedAtMs) || snapshot.atMs,
    );
    if ((index > 0 || clock.nowMs() - askedAtMs > MAX_ANSWER_AGE_MS) && !(await stillCalledFor())) {
      // A lift undoes every layer on record, and must not undo one that someone else applied.
      if (!before.fence?.layers.includes(name))
        await book.update(id, ({ fence: record }) => {
          if (record) record.layers = record.layers.filter((started) => started !== name);
          return undefined;
        });
      failures.push(`${name}: not tried, as a new look did not call for it`);
      break;
    }
    const startedAtMs = clock.nowMs();
    const mayBeInterrupted = layer === SQL_LAYER && grip !== undefined && !target.interrupted;
    target.interrupted = false;
    try {
      const observed = await (layer === SQL_LAYER
        ? fenceBySql(target, { kind: order.kind, incident: id, node: node.name })
        : layer.apply({ snapshot, node, engine: cluster.engine }));
      await intent;
      if (layer === SQL_LAYER || layer.complete) {
        await recordVerified(context, scene, id, name, observed, failures);
        return { status: "verified", id };
      }
      failures.push(`${name}: clients can bypass it`);
      if (before.fence?.status !== "failed")
        await book.update(id, () => ({ kind: "layer-applied", message: `${name}: ${observed}` }));
    } catch (error) {
      // Whoever takes the lock ends this session. That says nothing against the SQL fence, unless it happens twice.
      const ended = order.actor !== undefined || clock.nowMs() - startedAtMs < ENDED_WITHIN_MS;
      if (mayBeInterrupted && !target.grip && ended) {
        target.interrupted = true;
        await intent;
        return { status: "interrupted", id };
      }
      failures.push(`${name}: ${messageOf(error)}`);
    }
  }
  await intent;
  if (isDeposed()) return DEPOSED;
  await recordFailure(context, id, failures.join("; ") || "no fence layer is configured");
  return { status: "failed", id };
}

/** The probes used other connections. This one may lead to another server, or to one that has changed since. */
function checkConnection({ inspection }: Grip, { snapshot, node }: Scene, order: FenceOrder): GuardResult | undefined {
  const refuse = (rule: GuardResult["rule"], reason: string): GuardResult => ({ rule, outcome: "refuse", reason });
  if (order.by === "guards" && inspection.serverId === pictureOf(snapshot).holder?.server.serverId) {
    return refuse("not-the-leader", `the connection to ${node.name} leads to the lease holder`);
  }
  if (node.server && inspection.serverId !== node.server.serverId) {
    return refuse("member", `the connection to ${node.name} leads to another server than the one that was probed`);
  }
  if (order.by === "resume" ? !inspection.fence : order.kind !== "manual" && inspection.role !== "primary") {
    return refuse("fresh", `${node.name} has changed since it was probed`);
  }
  return undefined;
}

async function fenceBySql({ grip, error }: Target, marker: Parameters<Grip["session"]["apply"]>[0]): Promise<string> {
  if (!grip) throw new Error(error ?? "the fencing session was lost");
  await grip.session.apply(marker, grip.inspection.previous);
  return grip.session.verify();
}

function addLayer(record: FenceRecord | undefined, name: string | undefined): void {
  if (record && name !== undefined && !record.layers.includes(name)) record.layers.push(name);
}

function recordIntent(
  context: PlaybookContext,
  draft: Incident,
  scene: Scene,
  order: FenceOrder,
  grip: Grip | undefined,
  firstLayer: string | undefined,
): Note[] {
  const { cluster, snapshot, node } = scene;
  const { actor } = order;
  const at = isoNow(context.clock);
  const earlier = fenceMayBeUp(draft) ? draft.fence : undefined;
  const named = scene.verdict.losers.includes(node.name);
  const found = actor
    ? { row: "by-hand", certain: false, summary: `${actor} ordered a fence on ${node.name}.` }
    : foundFence(node);
  const notes =
    named || draft.events.length === 0
      ? recordVerdict(draft, scene, named ? verdictRecord(scene.verdict) : found, at)
      : [];
  if (order.guards.length > 0) draft.guards = order.guards;

  const previous = grip?.inspection.previous ?? earlier?.previous;
  draft.fence = {
    // A retry stays `failed` until it succeeds, so that its alert does not flap.
    status: earlier?.status === "failed" ? "failed" : "intended",
    kind: order.kind,
    term: earlier && order.by === "resume" ? earlier.term : termOf(snapshot),
    automatic: order.by === "resume" ? (earlier?.automatic ?? false) : order.by === "guards",
    started_at: earlier?.started_at ?? at,
    layers: earlier?.layers ?? [],
    previous,
    undo: previous && cluster.engine.undoInstructions(node.address, previous),
    error: earlier?.error,
  };
  addLayer(draft.fence, firstLayer);
  // The node may have taken writes since its log was last copied.
  if (draft.reconciliation && (!earlier || node.server?.writable)) draft.reconciliation.final = false;

  const continues = earlier !== undefined && earlier.status !== "verified" && !actor;
  if (actor || (order.by === "guards" && !continues)) {
    const reason = actor ? "it was ordered by hand" : "every guard passed";
    const plan = context.plans.draft({
      kind: "fence",
      term: termOf(snapshot),
      steps: fenceSteps(context, scene),
      reason,
      destructive: false,
      status: "approved",
    });
    draft.plan = { ...plan, approvals: actor ? [{ actor, at }] : [], approvals_required: actor ? 1 : 0 };
  }
  if (continues) return notes;
  if (earlier && !actor)
    notes.push({ kind: "fence-breached", message: `The fence on ${node.name} no longer holds, and is set again.` });
  if (order.by === "guards")
    notes.push({ kind: AUTOMATIC_FENCE, message: `Fencing ${node.name}: every guard passed.` });
  else if (order.by === "approval")
    notes.push({
      actor,
      kind: "fence-started",
      message: `Fencing ${node.name}, as ${actor ? "ordered" : "approved"}.`,
    });
  return notes;
}

async function recordVerified(
  context: PlaybookContext,
  { cluster, node }: Scene,
  id: string,
  layer: string,
  observed: string,
  failures: string[],
): Promise<void> {
  const verifiedAtMs = context.clock.nowMs();
  const sample = await cluster.sample(node.address);
  const baseline = sample && sample.sampledAtMs >= verifiedAtMs ? sample : undefined;
  await context.book.update(id, ({ fence: record, plan }) => {
    if (!record) return undefined;
    Object.assign(record, {
      status: "verified",
      verified_by: layer,
      transactions: baseline?.transactions,
      error: undefined,
    });
    if (plan?.kind === "fence" && (plan.status === "approved" || plan.status === "failed")) plan.status = "done";
    const passedOver = failures.length > 0 ? ` Tried before: ${failures.join("; ")}.` : "";
    return { kind: "fence-verified", message: `${node.name} is fenced by ${layer}: ${observed}.${passedOver}` };
  });
}

async function recordFailure({ book }: PlaybookContext, id: string, error: string): Promise<void> {
  await book.update(id, ({ fence: record, plan, node }) => {
    if (!record) return undefined;
    const repeated = record.status === "failed" && record.error === error;
    Object.assign(record, { status: "failed", error });
    if (plan?.kind === "fence" && plan.status === "approved") plan.status = "failed";
    return repeated ? undefined : { kind: "fence-failed", message: `${node} may still accept writes. ${error}` };
  });
}
