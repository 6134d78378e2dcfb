import { plain } from "../cli/output.ts";
import { table } from "../cli/table.ts";
import { fillPlaceholders } from "../support/placeholders.ts";
import type { DrillView } from "./config.ts";
import type { DrillPreview } from "./preflight.ts";
import { PHASES } from "./record.ts";

const inSeconds = (value: number | undefined) => (value === undefined ? "-" : `${value.toFixed(2)} s`);

export function renderPreview({ node, through, inject, undo, mode }: DrillPreview): string {
  const lines = [
    `The health check passed. ${node} is the primary, and its clients will fail until another node takes over.`,
    ...(mode === "auto" ? [] : [`The mode is ${mode}, so splitguard will not fence ${node} by itself.`]),
    `  Probe:  writes through ${through}, and straight to each node`,
    `  Inject: ${inject.join(" ")}`,
    `  Undo:   ${undo?.join(" ") ?? "nothing; the new primary stays"}`,
  ];
  return plain(lines.join("\n"));
}

function remarks({ id, node, status, problems, over_budget, undo, rejoined }: DrillView): string[] {
  const command = undo && fillPlaceholders(undo.command, undo.values).join(" ");
  return [
    ...problems,
    ...(over_budget.length > 0 ? [`over budget: ${over_budget.join(", ")}`] : []),
    ...(rejoined === false ? [`${node} had not rejoined when the drill ended; see splitguard incidents`] : []),
    ...(undo && status !== "running" ? [`NOT UNDONE (${undo.error ?? "not sure yet"}). By hand: ${command}`] : []),
  ].map((remark) => plain(`${id}: ${remark}`));
}

export function renderDrill(drill: DrillView): string {
  const { id, kind, cluster, status, seconds, writes, budgets } = drill;
  const rows = PHASES.map((phase) => [
    phase.replace("_", " "),
    inSeconds(seconds[phase]),
    inSeconds(budgets.seconds[phase]),
  ]);
  const lost = writes && `${writes.lost} of ${writes.acknowledged} (${writes.lost_through_router} through the router)`;
  rows.push(["writes lost", lost ?? "-", String(budgets.lost_writes ?? "-")]);
  const figures = status === "aborted" ? [] : [table(["", "MEASURED", "BUDGET"], rows)];
  return [plain(`The ${kind} drill ${id} on ${cluster}: ${status}.`), ...figures, ...remarks(drill)].join("\n");
}

export function renderDrills(drills: readonly DrillView[]): string {
  if (drills.length === 0) return "No drill has run.";
  const phases = PHASES.map((phase) => phase.replace("_", " ").toUpperCase());
  const rows = drills.map(({ id, started_at, cluster, kind, status, seconds, writes }) => [
    ...[id, `${started_at.slice(0, 19)}Z`, plain(cluster), kind, status],
    ...PHASES.map((phase) => inSeconds(seconds[phase])),
    String(writes?.lost ?? "-"),
  ]);
  return [
    table(["ID", "STARTED", "CLUSTER", "KIND", "RESULT", ...phases, "LOST"], rows),
    ...drills.flatMap(remarks),
  ].join("\n");
}
