import { type Command, Option } from "commander";
import type { Mode } from "../../core/incident.ts";
import { type CommonOptions, printingCommand } from "../command.ts";

export type InitOptions = CommonOptions & { mode: Mode; force?: boolean };

export function register(program: Command): void {
  printingCommand(
    program,
    "init [file]",
    "write a config from a patroni.yml or orchestrator's JSON, and try every connection",
  )
    .addOption(
      new Option("--mode <mode>", "the mode to write").choices(["observe", "approve", "auto"]).default("approve"),
    )
    .option("--force", "replace an existing config; its passwords and tokens are kept")
    .action(async (file: string | undefined, options: InitOptions) =>
      (await import("../../init/run.ts")).init(file, options),
    );
}
