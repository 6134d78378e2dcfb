import type { Command } from "commander";
import type { Hold } from "../../core/incident.ts";
import { WHOLE_FLEET } from "../../incidents/holds.ts";
import { UserError } from "../../support/errors.ts";
import { clientOf, type ServerOptions, serverCommand } from "../command.ts";
import { plain, printResult } from "../output.ts";

type Options = ServerOptions & { all?: boolean; for?: string; reason?: string; release?: boolean };

export function register(program: Command): void {
  serverCommand(
    program,
    "hold [cluster]",
    "suspend automatic fences, so that each waits for a person; alone, list the holds",
  )
    .option("--all", "the whole fleet")
    .option("--for <duration>", "how long, such as 2h")
    .option("--reason <text>", "why")
    .option("--release", "end the hold now")
    .action(hold);
}

const nameOf = (cluster: string) => (cluster === WHOLE_FLEET ? "the whole fleet" : cluster);
const describe = ({ cluster, until, reason, actor }: Hold) =>
  plain(`${nameOf(cluster)} is on hold until ${until}, by ${actor}: ${reason}`);

async function hold(named: string | undefined, options: Options): Promise<void> {
  if (named !== undefined && options.all) throw new UserError("name a cluster or give --all, not both");
  const cluster = options.all ? WHOLE_FLEET : named;
  if (cluster === undefined && (options.for || options.reason || options.release))
    throw new UserError("name a cluster, or give --all");
  if (cluster !== undefined && !options.release && !(options.for && options.reason))
    throw new UserError("a hold needs --for and --reason");
  const api = await clientOf(options);
  if (cluster === undefined) {
    const holds = await api<Hold[]>("GET", ["holds"]);
    return printResult(options, holds, () => holds.map(describe).join("\n") || "No holds.");
  }
  if (options.release)
    return printResult(options, await api("DELETE", ["holds", cluster]), () =>
      plain(`Released the hold on ${nameOf(cluster)}.`),
    );
  const placed = await api<Hold & { durable: boolean }>("PUT", ["holds", cluster], {
    for: options.for,
    reason: options.reason,
  });
  const caveat = placed.durable
    ? ""
    : "\nThe hold is not stored yet, so a restart or another instance may not know of it.";
  printResult(options, placed, () => `${describe(placed)}${caveat}`);
}
