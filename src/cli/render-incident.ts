import { actionLine, leadershipLine, planTitle, waitingPlan } from "../console/briefing.ts";
import { fenceMayBeUp, type GuardResult } from "../core/incident.ts";
import type { IncidentView } from "../http/views.ts";
import { formatLsn } from "../support/format.ts";
import { colour, plain } from "./output.ts";
import { table } from "./table.ts";

const OUTCOME_COLOURS = { pass: "green", ask: "yellow", refuse: "red" } as const;
const shortTime = (iso: string) => iso.replace("T", " ").replace(/\.\d+Z$/, "Z");

export function renderIncidents(incidents: IncidentView[]): string {
  if (incidents.length === 0) return "No incidents.";
  const list = table(
    ["ID", "OPENED", "CLUSTER", "NODE", "STATE", "VERDICT"],
    incidents.map(({ id, opened_at, cluster, node, state, verdict }) =>
      [id, shortTime(opened_at), cluster, node, state, verdict.row].map(plain),
    ),
  );
  return [list, incidents.flatMap((incident) => howToApprove(incident) ?? []).join("\n")].filter(Boolean).join("\n\n");
}

function howToApprove(incident: IncidentView): string | undefined {
  const plan = waitingPlan(incident);
  return plan && plain(`To ${planTitle(incident, plan)} in ${incident.cluster}: splitguard approve ${incident.id}`);
}

export function renderGuards(guards: GuardResult[]): string {
  return table(
    ["RULE", "RESULT", "WHY"],
    guards.map(({ rule, outcome, reason }) => [rule, colour(OUTCOME_COLOURS[outcome], outcome), plain(reason)]),
  );
}

export function renderSteps(steps: string[]): string {
  return steps.map((step, index) => `  ${index + 1}. ${plain(step)}`).join("\n");
}

/** What a person needs to decide: the verdict, both sides, the plan, and for a fence its guards. */
export function renderCase(incident: IncidentView, withGuards = incident.plan?.kind === "fence"): string {
  const { id, cluster, node, state, verdict, sides, guards, plan, reconciliation, evidence_dir } = incident;
  const headline = [
    `Incident ${id}: ${cluster} / ${node}, ${state}`,
    `Cause:  ${verdict.summary}`,
    `Leader: ${leadershipLine(incident)}`,
    `Action: ${actionLine(incident)}`,
  ];
  const sideRows = sides.map((side) => [
    plain(side.node),
    side.role,
    side.holds_lease ? "held" : "",
    String(side.timeline ?? ""),
    side.position_bytes === undefined ? "" : formatLsn(side.position_bytes),
    String(reconciliation?.commits?.[side.node] ?? "not known"),
  ]);
  const lost = reconciliation?.lost;
  const evidence = reconciliation && [
    `Evidence: ${reconciliation.evidence}${evidence_dir ? `, in ${evidence_dir}` : ""}`,
    ...(reconciliation.error ? [`  error: ${reconciliation.error}`] : []),
    ...reconciliation.gaps.map((gap) => `  gap: ${gap}`),
    ...(lost
      ? [
          `Lost: ${reconciliation.gaps.length > 0 ? "incomplete, at least " : ""}${lost.transactions} transactions, ${lost.rows} rows (${lost.conflicts} in conflict, ${lost.held} held)${reconciliation.recovery_dir ? `, in ${reconciliation.recovery_dir}` : ""}`,
        ]
      : []),
  ];
  const approvals = plan?.approvals.length
    ? `, approved by ${plan.approvals.map(({ actor }) => actor).join(", ")}`
    : "";
  return [
    plain(headline.join("\n")),
    sides.length > 0 && table(["NODE", "ROLE", "LEASE", "TL", "POSITION", "COMMITS SINCE FORK"], sideRows),
    withGuards && guards.length > 0 && renderGuards(guards),
    evidence && plain(evidence.join("\n")),
    plan &&
      `${plain(`Plan ${plan.id} (${plan.kind}${plan.destructive ? ", destructive" : ""}) is ${plan.status}${approvals}: ${plan.reason}`)}\n${renderSteps(plan.steps)}`,
  ]
    .filter(Boolean)
    .join("\n\n");
}

export function renderIncident(incident: IncidentView): string {
  const events = incident.events.map(({ at, actor, message }) => [at.replace("T", " "), actor, message].map(plain));
  const undo = fenceMayBeUp(incident) && incident.fence?.undo;
  return [
    renderCase(incident, true),
    table(["TIME", "ACTOR", "EVENT"], events),
    undo && `To lift the fence without splitguard:\n${plain(undo)}`,
    howToApprove(incident),
  ]
    .filter(Boolean)
    .join("\n\n");
}
