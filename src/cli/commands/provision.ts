import { type Command, Option } from "commander";
import { type CommonOptions, configOf, printingCommand } from "../command.ts";

export interface ProvisionOptions extends CommonOptions {
  adminUrl?: string;
  cluster?: string;
  all?: boolean;
  print?: boolean;
}

export function register(program: Command): void {
  const verbs = {
    provision: "create the configured logins, with least privilege, on a primary",
    deprovision: "remove what provision created; refused while a fence is up",
  } as const;
  for (const verb of ["provision", "deprovision"] as const) {
    const subcommand = printingCommand(program, verb, verbs[verb])
      .addOption(
        new Option(
          "--admin-url <url>",
          "a superuser on the primary, as postgres://user@host:port or mysql://user@host:port; put the password in PGPASSWORD or MYSQL_PWD",
        ).env("SPLITGUARD_ADMIN_URL"),
      )
      .option("--all", "find every cluster's primary, and log in as postgres or root, or as the URL's user")
      .option("--cluster <name>", "as --all, for one cluster")
      .action(async (options: ProvisionOptions) =>
        (await import("../provisioning.ts")).run(verb, await configOf(options), options),
      );
    if (verb === "provision") subcommand.option("--print", "show the SQL, and run nothing");
  }
}
