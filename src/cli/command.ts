import { type Command, Option } from "commander";
import type { Config } from "../config/schema.ts";

/** Commands load what they need inside their action, so that `--help` and the light ones start fast. */

export interface CommonOptions {
  "config.file": string;
  json?: boolean;
}

export interface ServerOptions extends CommonOptions {
  url?: string;
  tokenFile?: string;
}

export function command(program: Command, usage: string, description: string): Command {
  return program
    .command(usage)
    .description(description)
    .addOption(
      new Option("--config.file <path>", "the config file").env("SPLITGUARD_CONFIG").default("splitguard.yml"),
    );
}

export function printingCommand(program: Command, usage: string, description: string): Command {
  return command(program, usage, description).option("--json", "print JSON");
}

/** A command that talks to the running server. */
export function serverCommand(program: Command, usage: string, description: string): Command {
  return printingCommand(program, usage, description)
    .addOption(new Option("--url <url>", "the server, if not at the config's listen address").env("SPLITGUARD_URL"))
    .addOption(
      new Option("--token-file <path>", "your token, if not the administrator's").env("SPLITGUARD_TOKEN_FILE"),
    );
}

export async function configOf(options: CommonOptions): Promise<Config> {
  return (await import("../config/load.ts")).loadConfig(options["config.file"]);
}

export async function clientOf(options: ServerOptions) {
  return (await import("./client.ts")).connect(options);
}
