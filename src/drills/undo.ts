import type { Runtime } from "../runtime.ts";
import { messageOf } from "../support/errors.ts";
import { runCommand } from "../support/run-command.ts";
import type { DrillSettings } from "./config.ts";
import { amend, DRILLS, type Drill } from "./record.ts";

const DEFAULT_TIMEOUT_MS = 30_000;

export function runFault(settings: DrillSettings | undefined, command: string[], values: Record<string, string>) {
  const { command_timeout = DEFAULT_TIMEOUT_MS, cwd, env, env_files } = settings ?? {};
  return runCommand(command, { values, timeoutMs: command_timeout, cwd, env: { ...env, ...env_files } });
}

/** Runs a drill's undo, if one is due. Never rejects: a failure stays in the journal, to be tried again. */
export async function undoFault({ journal, config, clock, log }: Runtime, id: string): Promise<void> {
  const drill = journal.all<Drill>(DRILLS).get(id);
  if (!drill?.undo) return;
  const { undo, kind, cluster } = drill;
  const startedAtMs = clock.wallMs();
  try {
    // The config comes first, so that a broken undo can be mended. And whoever can write to a shared journal must
    // not be able to choose a command.
    const command = config.drills?.faults[kind]?.undo ?? (config.replication ? undefined : undo.command);
    if (!command) throw new Error(`the config no longer has drills.faults.${kind}.undo`);
    await runFault(config.drills, command, undo.values);
    if (startedAtMs < Date.parse(undo.injecting_until ?? "")) return;
    await amend(journal, id, (draft) => {
      draft.undo = undefined;
      draft.steps.push("The fault is undone.");
    });
    log.info({ drill: id, cluster }, "undid a drill's fault");
  } catch (failure) {
    const error = messageOf(failure);
    if (error === undo.error) return;
    log.error({ drill: id, cluster, error }, "a drill's fault could not be undone");
    await amend(journal, id, (draft) => draft.undo && Object.assign(draft.undo, { error }));
  }
}
