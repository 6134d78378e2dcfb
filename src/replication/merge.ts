import { isDeepStrictEqual } from "node:util";
import type { Hold, Incident, IncidentEvent, Plan } from "../core/incident.ts";
import { DRILLS, type Drill, isUnfinished } from "../drills/record.ts";
import { INCIDENTS } from "../incidents/book.ts";
import { HOLDS } from "../incidents/holds.ts";
import { POSTINGS, type Posting } from "../slack/postings.ts";

/** Of two versions, the one that stands higher wins: the longer hold, and whatever has got further. */
const STANDINGS: Record<string, (document: never) => string | number> = {
  [HOLDS]: ({ until }: Hold) => until,
  [DRILLS]: (drill: Drill) => (isUnfinished(drill) ? drill.steps.length : Number.POSITIVE_INFINITY),
  [POSTINGS]: ({ thread, updated_at }: Posting) => `${thread?.at ?? ""} ${updated_at ?? ""}`,
};

/** Compares as stored, where a key that is undefined is absent. */
export function isSameDocument(a: unknown, b: unknown): boolean {
  const stored = (document: unknown) => JSON.parse(JSON.stringify(document ?? null));
  return a === b || JSON.stringify(a) === JSON.stringify(b) || isDeepStrictEqual(stored(a), stored(b));
}

/**
 * Joins a document that was changed here without etcd to what etcd has. `base` is the version from which ours was
 * made, where that is known. No incident event is lost, and no plan that has run or ended comes back to life.
 */
export function mergeDocuments(collection: string, base: unknown, ours: unknown, theirs: unknown): unknown {
  if (theirs === undefined || isSameDocument(theirs, base)) return ours;
  if (ours === undefined || isSameDocument(ours, base)) return theirs;
  if (collection === INCIDENTS)
    return mergeIncidents(base as Incident | undefined, ours as Incident, theirs as Incident);
  const standing = STANDINGS[collection];
  return standing && standing(theirs as never) > standing(ours as never) ? theirs : ours;
}

/** Whether our incident's last event is missing from theirs. One that has ended may have been deleted there. */
export function isAhead(collection: string, ours: unknown, theirs: unknown): boolean {
  if (collection !== INCIDENTS) return false;
  const [{ events, outcome }, other] = [ours as Incident, theirs as Incident | undefined];
  const last = events.at(-1);
  return last !== undefined && (other ? !other.events.some((event) => isSameEvent(event, last)) : !outcome);
}

function isSameEvent(a: IncidentEvent, b: IncidentEvent): boolean {
  return a.at === b.at && isSameDocument(a, b);
}

/** The first knows of the second's plan, and has gone on to one that the second never saw. */
function hasReplacedPlan(first: Incident, second: Incident): boolean {
  const knows = ({ events }: Incident, { plan }: Incident) =>
    plan !== undefined && events.some(({ message }) => message.includes(`plan ${plan.id}`));
  return knows(first, second) && !knows(second, first);
}

function mergeIncidents(base: Incident | undefined, ours: Incident, theirs: Incident): Incident {
  const lastEventAt = ({ events }: Incident) => events.at(-1)?.at ?? "";
  const [later, earlier] = lastEventAt(ours) >= lastEventAt(theirs) ? [ours, theirs] : [theirs, ours];
  const fields = Object.keys({ ...earlier, ...later }) as (keyof Incident)[];
  const untouched = (side: Incident, field: keyof Incident) => base && isSameDocument(side[field], base[field]);
  const merged: Incident = { ...later };
  for (const field of fields) if (untouched(later, field)) Object.assign(merged, { [field]: earlier[field] });

  const { plan } = later;
  if (plan && plan.id === earlier.plan?.id && progressOf(earlier.plan) > progressOf(plan)) merged.plan = earlier.plan;
  if (plan && progressOf(plan) < 2 && plan.id !== earlier.plan?.id && hasReplacedPlan(earlier, later))
    merged.plan = earlier.plan;
  const started = earlier.reconciliation?.started_plan;
  if (merged.reconciliation && started !== undefined && started === merged.plan?.id)
    merged.reconciliation = { ...merged.reconciliation, started_plan: started };

  const events = new Map([...theirs.events, ...ours.events].map((event) => [JSON.stringify(event), event]));
  merged.events = [...events.values()].sort((a, b) => a.at.localeCompare(b.at));
  // Each side went on to a plan that the other knows nothing of, so this one may have run or been rejected there.
  const contested = plan?.id !== earlier.plan?.id && !untouched(earlier, "plan") && events.size > later.events.length;
  if (contested && merged.plan === plan && plan?.status === "approved" && plan.kind !== "fence")
    merged.plan = { ...plan, status: "void" };
  return merged;
}

function progressOf({ status }: Plan): number {
  return status === "waiting" || status === "observed" ? 0 : status === "approved" ? 1 : 2;
}
