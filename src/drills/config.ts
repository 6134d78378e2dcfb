import { z } from "zod";
import { address, duration, type FileFields } from "../config/fields.ts";
import { commandWith, environmentFields } from "../playbooks/layers/config.ts";
import { type Drill, KINDS, type Kind, PHASES } from "./record.ts";

export const DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"] as const;

const command = commandWith(["cluster", "node", "host", "port", "candidate"]);
const upTo = (maxMs: number, limit: string) => duration.refine((ms) => ms <= maxMs, `must be at most ${limit}`);
const hour = z.int().min(0).max(24);

const budgets = z
  .strictObject({
    detection: duration,
    promotion: duration,
    propagation: duration,
    client_recovery: duration,
    lost_writes: z.int().min(0),
  })
  .partial()
  .default({});
const fault = z.strictObject({ inject: command, undo: command, budgets });

export const drillsSchema = (fields: FileFields) =>
  z
    .strictObject({
      /** The clusters that are open to drills, each with the address that its clients use. */
      clusters: z.record(
        z.string(),
        z.strictObject({ through: address, kinds: z.array(z.enum(KINDS)).default([...KINDS]) }),
      ),
      login: fields.login,
      database: z.string().min(1).optional(),
      faults: z
        .strictObject({ switchover: fault.partial({ undo: true }), kill: fault, freeze: fault, partition: fault })
        .partial(),
      budgets,
      command_timeout: upTo(120_000, "2m").prefault("30s"),
      failover_timeout: upTo(900_000, "15m").prefault("2m"),
      rejoin_timeout: upTo(900_000, "15m").prefault("1m"),
      ...environmentFields(fields),
      schedule: z
        .strictObject({
          every: duration,
          kinds: z.array(z.enum(KINDS)).min(1).default(["switchover"]),
          days: z
            .array(z.enum(DAYS))
            .min(1)
            .default([...DAYS]),
          hours_utc: z
            .tuple([hour, hour], "expected the first hour and the hour at which it ends, such as [9, 16]")
            .refine(([from, to]) => from !== to, "the window is empty")
            .default([0, 24]),
        })
        .optional(),
    })
    .refine(({ schedule, faults }) => schedule?.kinds.every((kind) => faults[kind]) ?? true, {
      path: ["schedule", "kinds"],
      error: "each kind needs its commands under faults",
    })
    .transform((settings) => ({ ...settings, cwd: fields.baseDir }))
    .optional();

export type DrillSettings = NonNullable<z.output<ReturnType<typeof drillsSchema>>>;

export function openingOf(settings: DrillSettings | undefined, cluster: string) {
  return settings && Object.hasOwn(settings.clusters, cluster) ? settings.clusters[cluster] : undefined;
}

/** Phases in seconds, and lost writes as a count. Two writers have no budget: they fail the drill. */
export function budgetsOf(settings: DrillSettings | undefined, kind: Kind) {
  const { lost_writes, ...phasesMs } = { ...settings?.budgets, ...settings?.faults[kind]?.budgets };
  const seconds: Drill["seconds"] = Object.fromEntries(Object.entries(phasesMs).map(([name, ms]) => [name, ms / 1000]));
  return { seconds, lost_writes };
}

export function viewOf(settings: DrillSettings | undefined, drill: Drill) {
  const budgets = budgetsOf(settings, drill.kind);
  const exceeds = (value: number | undefined, budget = Number.POSITIVE_INFINITY) => (value ?? 0) > budget;
  const over_budget: string[] = PHASES.filter((phase) => exceeds(drill.seconds[phase], budgets.seconds[phase]));
  if (exceeds(drill.writes?.lost, budgets.lost_writes)) over_budget.push("lost_writes");
  return { ...drill, budgets, over_budget };
}

export type DrillView = ReturnType<typeof viewOf>;
