import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { IncidentView } from "../../http/views.ts";
import { UserError } from "../../support/errors.ts";
import { clientOf, type ServerOptions, serverCommand } from "../command.ts";
import { confirm, plain, printResult } from "../output.ts";

const POLL_MS = 250;
/** How long a finished comparison may take to turn into a plan. */
const PLAN_POLLS = 40;

type Options = ServerOptions & { yes?: boolean; rebuild?: boolean };

export function register(program: Command): void {
  serverCommand(program, "replay <id>", "put an incident's lost rows back: show the plan, approve it and follow it")
    .option("--yes", "do not ask")
    .action((id, options) => carryOut(id, "replay", options));
  serverCommand(
    program,
    "rejoin <id>",
    "bring an incident's node back: lift its fence if it is in recovery, else rebuild it",
  )
    .option("--rebuild", "erase the node and copy it anew, even if lifting its fence might do")
    .option("--yes", "do not ask")
    .action((id, options) => carryOut(id, options.rebuild ? "rebuild" : "rejoin", options));
  serverCommand(program, "postmortem <id>", "print an incident's timeline as Markdown").action(async (id, options) => {
    const page = await (await clientOf(options))<{ markdown: string }>("GET", ["incidents", id, "postmortem"]);
    printResult(options, page, () => page.markdown.trimEnd());
  });
}

async function carryOut(id: string, request: "replay" | "rejoin" | "rebuild", options: Options): Promise<void> {
  const [api, { renderCase }] = await Promise.all([clientOf(options), import("../render-incident.ts")]);
  let incident = await api<IncidentView>("POST", ["incidents", id, request], {});
  const pollWhile = async (pending: () => unknown) => {
    while (pending() && !incident.outcome) {
      await sleep(POLL_MS);
      incident = await api<IncidentView>("GET", ["incidents", id]);
    }
  };
  const waiting = () =>
    incident.plan?.status === "waiting" && (request !== "replay" || incident.plan.kind === "replay");
  if (!waiting()) process.stderr.write("Comparing the lost rows with the survivor...\n");
  await pollWhile(() => !waiting() && incident.reconciliation?.stale && !incident.reconciliation.error);
  let polls = 0;
  await pollWhile(() => !waiting() && incident.reconciliation?.outstanding?.replayable && polls++ < PLAN_POLLS);
  const { plan, reconciliation } = incident;
  if (!plan || !waiting()) {
    if (reconciliation?.outstanding?.transactions === 0) {
      return printResult(options, incident, () => "The survivor already has every recovered row.");
    }
    throw new UserError(
      reconciliation?.error ?? `nothing can be replayed; the report in ${reconciliation?.recovery_dir} says why`,
    );
  }

  await confirm(options, renderCase(incident), `Approve the ${plan.kind} plan ${plan.id}?`);
  incident = await api<IncidentView>("POST", ["incidents", id, "approve"], { plan: plan.id });
  const seen = incident.events.length;
  if (incident.plan?.status === "waiting") {
    return printResult(options, incident, () => `Approved plan ${plan.id}. It needs another person's approval too.`);
  }
  await pollWhile(() => incident.plan?.id === plan.id && incident.plan.status === "approved");
  const since = incident.events.slice(seen);
  printResult(options, incident, () => plain(since.map(({ message }) => message).join("\n")));
  const succeeded = { replay: "replayed", release: "fence-lifted", rebuild: "rebuilt", fence: "" }[plan.kind];
  const ownStatus = incident.plan?.id === plan.id ? incident.plan.status : undefined;
  if (ownStatus !== "done" && !since.some(({ kind }) => kind === succeeded)) process.exitCode = 1;
}
