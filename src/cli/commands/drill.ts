import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { DrillView } from "../../drills/config.ts";
import type { DrillPreview } from "../../drills/preflight.ts";
import { messageOf, UserError } from "../../support/errors.ts";
import { clientOf, type ServerOptions, serverCommand } from "../command.ts";
import { confirm, plain, printResult } from "../output.ts";

const POLL_MS = 200;
const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export function register(program: Command): void {
  serverCommand(program, "drill <kind> <cluster>", "run and time a switchover, kill, freeze or partition drill")
    .option("--yes", "do not ask")
    .action(drill);
  serverCommand(program, "drills [cluster]", "list the results of drills").action(list);
}

/** The server runs the drill, so that its fault is undone whatever becomes of this process. */
async function drill(kind: string, cluster: string, options: ServerOptions & { yes?: boolean }): Promise<void> {
  const [api, { renderDrill, renderPreview }] = await Promise.all([
    clientOf(options),
    import("../../drills/render.ts"),
  ]);
  const preview = await api<DrillPreview>("POST", ["drills"], { kind, cluster, dry_run: true });
  await confirm(options, renderPreview(preview), `Run the ${kind} drill on ${cluster}?`);

  // After a hang-up there is no terminal to write to, and the abort must still be sent.
  const say = (line: string) => process.stderr.write(`${plain(line)}\n`);
  process.stderr.on("error", () => {});
  let interrupted = false;
  for (const signal of STOP_SIGNALS) {
    process.on(signal, () => {
      interrupted = true;
      say("Stopping the drill and undoing its fault.");
    });
  }
  let state = await api<DrillView>("POST", ["drills"], { kind, cluster, term: preview.term });
  for (let shown = 0; state.status === "running"; shown = state.steps.length) {
    await sleep(POLL_MS);
    const path = ["drills", state.id];
    state = await (interrupted ? api<DrillView>("POST", [...path, "abort"]) : api<DrillView>("GET", path)).catch(
      (error) => {
        const byHand = preview.undo ? ` It undoes the fault when it is back. By hand: ${preview.undo.join(" ")}` : "";
        throw new UserError(`${messageOf(error)}.${byHand}`);
      },
    );
    for (const step of state.steps.slice(shown)) say(step);
  }
  printResult(options, state, () => renderDrill(state));
  if (state.status !== "passed" || state.over_budget.length > 0 || state.undo) process.exitCode = 1;
}

async function list(cluster: string | undefined, options: ServerOptions): Promise<void> {
  const [api, { renderDrills }] = await Promise.all([clientOf(options), import("../../drills/render.ts")]);
  const drills = await api<DrillView[]>("GET", ["drills"], undefined, cluster === undefined ? undefined : { cluster });
  printResult(options, drills, () => renderDrills(drills));
}
