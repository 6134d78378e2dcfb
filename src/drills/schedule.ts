import { DAYS, type DrillSettings } from "./config.ts";
import type { Drill, Kind } from "./record.ts";

/** A shard whose health check refused is passed over for this long. */
const SKIP_FOR_MS = 3600_000;

/**
 * The drill that is due, if one is: the cluster that has waited longest, with its least recent kind.
 * `drills` are newest first. `sinceMs` is when the schedule was first seen, so that adding it starts nothing at once.
 */
export function dueDrill(
  { schedule, clusters }: DrillSettings,
  drills: readonly Drill[],
  isEligible: (cluster: string) => boolean,
  sinceMs: number,
  nowMs: number,
): { cluster: string; kind: Kind } | undefined {
  if (!schedule) return undefined;
  const now = new Date(nowMs);
  const [hour, [from, to]] = [now.getUTCHours(), schedule.hours_utc];
  const inHours = from < to ? hour >= from && hour < to : hour >= from || hour < to;
  if (!inHours || !schedule.days.some((day) => day === DAYS[now.getUTCDay()])) return undefined;

  const lastMs = (among: readonly Drill[], matches: (drill: Drill) => boolean) =>
    Date.parse(among.find(matches)?.started_at ?? "") || 0;
  const ran = ({ status }: Drill) => status !== "skipped";
  if (
    nowMs <
    Math.max(
      sinceMs,
      lastMs(drills, (drill) => drill.scheduled && ran(drill)),
    ) +
      schedule.every
  )
    return undefined;

  const byCluster = new Map<string, Drill[]>();
  for (const drill of drills) byCluster.set(drill.cluster, [...(byCluster.get(drill.cluster) ?? []), drill]);
  const [next] = Object.entries(clusters)
    .flatMap(([cluster, { kinds }]) => {
      const own = byCluster.get(cluster) ?? [];
      const skipped = nowMs - lastMs(own, (drill) => !ran(drill)) < Math.min(SKIP_FOR_MS, schedule.every);
      if (skipped || !isEligible(cluster)) return [];
      return schedule.kinds
        .filter((kind) => kinds.includes(kind))
        .map((kind) => ({
          cluster,
          kind,
          anyMs: lastMs(own, ran),
          kindMs: lastMs(own, (drill) => ran(drill) && drill.kind === kind),
        }));
    })
    .sort((a, b) => a.anyMs - b.anyMs || a.kindMs - b.kindMs);
  return next && { cluster: next.cluster, kind: next.kind };
}
