#!/usr/bin/env node
import { Command } from "commander";
import { messageOf, UserError } from "../support/errors.ts";
import { VERSION } from "../support/version.ts";
import * as audit from "./commands/audit.ts";
import * as drill from "./commands/drill.ts";
import * as fence from "./commands/fence.ts";
import * as hold from "./commands/hold.ts";
import * as incidents from "./commands/incidents.ts";
import * as init from "./commands/init.ts";
import * as provision from "./commands/provision.ts";
import * as reconcile from "./commands/reconcile.ts";
import * as recover from "./commands/recover.ts";
import * as serve from "./commands/serve.ts";
import * as status from "./commands/status.ts";
import { plain } from "./output.ts";

const program = new Command("splitguard").description("Keeps every shard at one writable primary.").version(VERSION);
for (const { register } of [init, provision, serve, status, incidents, fence, hold, reconcile, recover, audit, drill])
  register(program);

// A reader such as `head` may stop early, and a server must outlive whatever collects its log.
process.stdout.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  const isBug = error instanceof TypeError || error instanceof RangeError || error instanceof ReferenceError;
  process.stderr.write(
    `splitguard: ${plain(isBug && !(error instanceof UserError) ? String(error.stack) : messageOf(error))}\n`,
  );
  process.exitCode ||= 1;
}
// Timers and sockets that are left must not keep a finished command waiting.
process.stdout.write("", () => process.stderr.write("", () => process.exit()));
