// Cleans up after one lab. The lab reports what it starts on standard input, and the end of that input is the order
// to clean up. So nothing is left behind even when the lab's own process is killed with SIGKILL.
import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { isAlive, postmasterOf, signal, withDescendants } from "./process-table.mjs";

const [labDir] = process.argv.slice(2);
const started = new Set();
const dataDirs = [];
const commands = [];

for await (const line of createInterface({ input: process.stdin })) {
  const report = JSON.parse(line);
  if (report.started) started.add(report.started);
  if (report.ended) started.delete(report.ended);
  if (report.dataDir) dataDirs.push(report.dataDir);
  if (report.command) commands.unshift(report.command);
}

async function untilEnded(pids, timeoutMs) {
  const deadline = performance.now() + timeoutMs;
  while (pids.some(isAlive) && performance.now() < deadline) await sleep(10);
}

// Stopped first, so that no agent starts another server meanwhile.
for (const pid of started) signal(pid, "SIGSTOP");
const postmasters = dataDirs.flatMap((dataDir) => postmasterOf(dataDir) ?? []);
const everything = withDescendants([...started, ...postmasters]);

// SIGQUIT lets a postmaster release its System V shared memory, which SIGKILL would leak.
for (const pid of postmasters) signal(pid, "SIGQUIT");
for (const pid of withDescendants(postmasters)) signal(pid, "SIGCONT");
await untilEnded(postmasters, 3000);

for (const pid of started) signal(-pid, "SIGKILL");
for (const pid of withDescendants(everything.filter(isAlive))) signal(pid, "SIGKILL");
await untilEnded(everything, 10_000);

for (const [program, ...args] of commands) spawnSync(program, args, { timeout: 10_000 });
if (!process.env.LAB_KEEP_FILES) rmSync(labDir, { recursive: true, force: true, maxRetries: 10 });
