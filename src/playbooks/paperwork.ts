import { type Step, termOf } from "../core/decide.ts";
import { isoNow } from "../support/clock.ts";
import type { PlaybookContext } from "./context.ts";
import { fenceSteps, incidentFor, recordVerdict, type Scene, verdictRecord } from "./records.ts";
import type { Grip } from "./target.ts";

/** The steps that only write to the journal. */

export async function propose(
  context: PlaybookContext,
  scene: Scene,
  { status, reason, guards }: Extract<Step, { do: "propose" }>,
): Promise<void> {
  const blank = incidentFor(context, scene);
  const steps = fenceSteps(context, scene);
  const plan = context.plans.draft({
    kind: "fence",
    term: termOf(scene.snapshot),
    steps,
    reason,
    destructive: false,
    status,
  });
  const { name } = scene.node;
  await context.book.update(
    blank.id,
    (draft) => {
      const notes = recordVerdict(draft, scene, verdictRecord(scene.verdict), isoNow(context.clock));
      Object.assign(draft, { guards, plan, outcome: undefined, closed_at: undefined });
      if (draft.fence?.status === "armed") draft.fence = undefined;
      const note =
        status === "waiting"
          ? { kind: "plan-proposed", message: `The fence on ${name} waits for approval as plan ${plan.id}: ${reason}` }
          : { kind: "plan-observed", message: `Would fence ${name}, but ${reason}.` };
      return [...notes, note];
    },
    blank,
  );
}

export async function voidPlan(
  { book }: PlaybookContext,
  id: string,
  planId: string | undefined,
  reason: string,
): Promise<void> {
  await book.update(id, ({ plan }) => {
    if (!plan || plan.id !== planId || plan.status === "rejected") return undefined;
    plan.status = "void";
    return { kind: "plan-void", message: `Plan ${plan.id} is void: ${reason}.` };
  });
}

export async function resolve({ book, clock }: PlaybookContext, id: string, reason: string): Promise<void> {
  await book.update(id, (draft) => {
    if (draft.outcome) return undefined;
    Object.assign(draft, { outcome: "resolved", closed_at: isoNow(clock) });
    if (draft.plan?.status === "waiting") draft.plan.status = "void";
    return { kind: "resolved", message: `Resolved: ${reason}.` };
  });
}

/** Journals the intent of a fence ahead of a lease expiry. Resolves with whether that is durable. */
export async function arm(
  context: PlaybookContext,
  scene: Scene,
  { inspection: { previous } }: Grip,
): Promise<boolean> {
  const blank = incidentFor(context, scene);
  const term = termOf(scene.snapshot);
  const started_at = isoNow(context.clock);
  const { book } = context;
  const durable = await book.update(
    blank.id,
    (draft) => {
      draft.fence = { status: "armed", kind: "last-writer", term, automatic: true, started_at, layers: [], previous };
      return undefined;
    },
    blank,
  );
  if (durable || book.journalWritable) return true;
  // An armed fence does not wait for the journal, so one that is only in memory must not stay armed.
  if (scene.incident) await book.update(blank.id, (draft) => void Object.assign(draft, { fence: blank.fence }));
  else await book.discard(blank.id);
  return false;
}
