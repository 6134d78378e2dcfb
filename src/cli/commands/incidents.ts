import { type Command, Option } from "commander";
import type { IncidentView } from "../../http/views.ts";
import { UserError } from "../../support/errors.ts";
import { clientOf, type ServerOptions, serverCommand } from "../command.ts";
import { confirm, plain, printResult } from "../output.ts";

const renderers = () => import("../render-incident.ts");
/** Accepted, so that a script can give every command the same flag. */
const neverAsks = () => new Option("--yes").hideHelp();

export function register(program: Command): void {
  serverCommand(program, "incidents [id]", "list the incidents, newest first, or show one")
    .option("--open", "only those that are open")
    .option("--limit <count>", "how many ended incidents to list", "50")
    .action(show);
  serverCommand(program, "approve <id>", "show an incident's waiting plan, and approve that plan only")
    .option("--yes", "do not ask")
    .option("--plan <id>", "refuse unless this is the waiting plan")
    .action((id, options) => decide("approve", id, options));
  serverCommand(program, "reject <id>", "reject an incident's waiting plan, without asking")
    .addOption(neverAsks())
    .option("--plan <id>", "refuse unless this is the waiting plan")
    .action((id, options) => decide("reject", id, options));
  serverCommand(program, "close <id>", "end an incident; a fence that is up stays up")
    .option("--reason <text>", "recorded on the incident")
    .addOption(neverAsks())
    .action(close);
}

async function show(id: string | undefined, options: ServerOptions & { open?: boolean; limit: string }): Promise<void> {
  if (!/^[1-9]\d*$/.test(options.limit)) throw new UserError("--limit: expected a whole number above 0");
  const [api, { renderIncident, renderIncidents }] = await Promise.all([clientOf(options), renderers()]);
  if (id !== undefined) {
    const incident = await api<IncidentView>("GET", ["incidents", id]);
    return printResult(options, incident, () => renderIncident(incident));
  }
  const incidents = await api<IncidentView[]>("GET", ["incidents"], undefined, {
    open: String(options.open ?? false),
    limit: options.limit,
  });
  printResult(options, incidents, () => renderIncidents(incidents));
}

async function decide(
  verb: "approve" | "reject",
  id: string,
  options: ServerOptions & { yes?: boolean; plan?: string },
): Promise<void> {
  const [api, { renderCase }] = await Promise.all([clientOf(options), renderers()]);
  const incident = await api<IncidentView>("GET", ["incidents", id]);
  const { plan } = incident;
  if (plan?.status !== "waiting") throw new UserError(`incident ${id} has no waiting plan; it is ${incident.state}`);
  if ((options.plan ?? plan.id) !== plan.id)
    throw new UserError(`plan ${options.plan} is not waiting; the ${plan.kind} plan ${plan.id} is`);
  if (verb === "approve") await confirm(options, renderCase(incident), `Approve plan ${plan.id}?`);
  const decided = await api<IncidentView>("POST", ["incidents", id, verb], { plan: plan.id });
  const missing = (decided.plan?.approvals_required ?? 0) - (decided.plan?.approvals.length ?? 0);
  const next = missing > 0 ? `It needs ${missing} more.` : `Follow it with: splitguard incidents ${id}`;
  printResult(options, decided, () =>
    verb === "approve" ? `Approved plan ${plan.id}. ${next}` : `Rejected plan ${plan.id}.`,
  );
}

async function close(id: string, options: ServerOptions & { reason?: string }): Promise<void> {
  const api = await clientOf(options);
  const incident = await api<IncidentView>("POST", ["incidents", id, "close"], { reason: options.reason });
  const fenced =
    incident.fence?.status === "verified" ? ` ${incident.node} is still fenced; splitguard unfence lifts that.` : "";
  printResult(options, incident, () => plain(`Closed incident ${id}.${fenced}`));
}
