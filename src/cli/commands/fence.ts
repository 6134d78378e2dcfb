import type { Command } from "commander";
import type { IncidentView } from "../../http/views.ts";
import type { FencePreview } from "../../playbooks/by-hand.ts";
import { UserError } from "../../support/errors.ts";
import { clientOf, configOf, type ServerOptions, serverCommand } from "../command.ts";
import { confirm, plain, printResult } from "../output.ts";

type Options = ServerOptions & { yes?: boolean; direct?: boolean; address?: string };

export function register(program: Command): void {
  serverCommand(program, "fence <cluster> <node>", "fence a node by hand; only a person lifts that fence")
    .option("--yes", "do not ask")
    .action(fence);
  serverCommand(program, "unfence <cluster> <node>", "lift a node's fence")
    .option("--yes", "do not ask")
    .option("--direct", "log in to the node itself, with no server; lifts the SQL fence only")
    .option("--address <host:port>", "with --direct: where the node is, when nothing else can tell")
    .action(unfence);
  serverCommand(program, "forget <cluster> <node>", "stop probing a node that is gone for good").action(forget);
}

async function fence(cluster: string, node: string, options: Options): Promise<void> {
  const [api, { renderGuards, renderSteps }] = await Promise.all([clientOf(options), import("../render-incident.ts")]);
  const path = ["clusters", cluster, "nodes", node, "fence"];
  const { term, steps, guards } = await api<FencePreview>("POST", path, { dry_run: true });
  const outage = guards.some(({ rule, outcome }) => rule === "not-the-leader" && outcome !== "pass");
  const warning = outage
    ? plain(`\n\n${node} holds the lease. It will keep it, so writes stay down until you lift the fence.`)
    : "";
  await confirm(options, `${renderGuards(guards)}\n\n${renderSteps(steps)}${warning}`, `Fence ${node} in ${cluster}?`);
  const incident = await api<IncidentView>("POST", path, { term });
  const verified = incident.events.findLast(({ kind }) => kind === "fence-verified")?.message;
  printResult(options, incident, () => plain(`${verified} Incident ${incident.id}.`));
}

async function unfence(cluster: string, node: string, options: Options): Promise<void> {
  if (options.address && !options.direct) throw new UserError("--address goes with --direct");
  const risk = `If ${node} is a primary and another node leads, both will accept writes. If its agent runs, it may rewind ${node} and erase what diverged.`;
  await confirm(options, plain(risk), `Lift the fence on ${node} in ${cluster}?`);
  const lifted = options.direct
    ? await (await import("../unfence-direct.ts")).unfenceDirectly(
        await configOf(options),
        cluster,
        node,
        options.address,
      )
    : (await (await clientOf(options))<{ lifted: boolean }>("POST", ["clusters", cluster, "nodes", node, "unfence"]))
        .lifted;
  const note = options.direct
    ? " A running splitguard fences a wrong primary again, unless you put the cluster on hold."
    : "";
  printResult(options, { lifted }, () =>
    plain(lifted ? `Lifted the fence on ${node}.${note}` : `${node} has no fence.`),
  );
}

async function forget(cluster: string, node: string, options: Options): Promise<void> {
  const result = await (await clientOf(options))("DELETE", ["clusters", cluster, "nodes", node]);
  printResult(options, result, () => plain(`Forgot ${node}. It is probed again if its manager lists it.`));
}
