// Plain JavaScript, because the reaper runs it without a TypeScript loader.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";

/** Sends a signal. A process that has already ended is no error. */
export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

/** The fields of /proc/PID/stat after the program's name: state, parent, group and so on. Empty once it is gone. */
export function statFields(pid) {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  } catch {
    return [];
  }
}

export function isAlive(pid) {
  const [state = "Z"] = statFields(pid);
  return state !== "Z";
}

/** The given processes, followed by all their descendants. */
export function withDescendants(pids) {
  const parents = readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .map((name) => [Number(name), Number(statFields(name)[1])]);
  const found = new Set(pids);
  for (const pid of found) {
    for (const [child, parent] of parents) if (parent === pid) found.add(child);
  }
  return [...found];
}

/** The postmaster that runs in `dataDir`, whoever started it. A stale pid file gives undefined. */
export function postmasterOf(dataDir) {
  try {
    // A single-user server writes its id negated.
    const pid = Math.abs(Number.parseInt(readFileSync(`${dataDir}/postmaster.pid`, "utf8"), 10));
    return readlinkSync(`/proc/${pid}/cwd`) === dataDir ? pid : undefined;
  } catch {
    return undefined;
  }
}
