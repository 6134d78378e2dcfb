import { type ChildProcess, fork } from "node:child_process";
import { setPriority } from "node:os";
import { extname } from "node:path";
import type { EngineName } from "../../core/snapshot.ts";

const CHILD_MAIN = new URL(`./child-main${extname(import.meta.url)}`, import.meta.url);
/** Below the watchdog, but not so far that a busy host starves a copy, which races a rewind. */
const START_NICENESS = 2;
const SPARE_LIVES_MS = 30_000;

let spare: { child: ChildProcess; timer: NodeJS.Timeout } | undefined;

function start(engine: EngineName | undefined): ChildProcess {
  const child = fork(CHILD_MAIN, engine ? [engine] : [], {
    // In the watchdog's session, the scheduler would take its CPU out of the watchdog's own share.
    detached: true,
    serialization: "advanced",
    stdio: ["ignore", "ignore", "pipe", "ipc"],
  });
  child.on("error", () => {});
  lower(child, START_NICENESS);
  return child;
}

export function lower({ pid }: ChildProcess, niceness: number): void {
  try {
    if (pid !== undefined) setPriority(pid, niceness);
  } catch {
    // It has ended, or splitguard itself runs lower still.
  }
}

/** Starts a child ahead of a copy that is likely to come, as starting one takes longer than most copies. */
export function keepSpare(engine: EngineName): void {
  if (spare?.child.connected) return void spare.timer.refresh();
  const child = start(engine);
  spare = { child, timer: setTimeout(() => child.kill(), SPARE_LIVES_MS).unref() };
}

export function takeChild(): ChildProcess {
  const taken = spare;
  spare = undefined;
  clearTimeout(taken?.timer);
  return taken?.child.connected && !taken.child.killed ? taken.child : start(undefined);
}
