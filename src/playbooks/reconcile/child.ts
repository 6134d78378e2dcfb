import { constants, setPriority } from "node:os";
import { extname } from "node:path";
import type { TaskInput, TaskName, TaskResult } from "./tasks.ts";

const CHILD_MAIN = new URL(`./child-main${extname(import.meta.url)}`, import.meta.url);

/** Runs a task where it cannot delay a fence: in another process, at low priority. Secrets travel by IPC. */
export async function inChild<Name extends TaskName>(
  name: Name,
  input: TaskInput<Name>,
  cancelSignal: AbortSignal,
): Promise<TaskResult<Name>> {
  const { execaNode } = await import("execa");
  const child = execaNode(CHILD_MAIN, { ipcInput: { name, input }, cancelSignal, stdout: "ignore", reject: false });
  if (child.pid !== undefined) setPriority(child.pid, constants.priority.PRIORITY_BELOW_NORMAL);
  const { ipcOutput, signal, exitCode, stderr } = await child;
  const answer = ipcOutput[0] as { result: TaskResult<Name>; error?: string } | undefined;
  if (!answer) {
    cancelSignal.throwIfAborted();
    const cause = stderr.match(/^.*error\b.*$/im)?.[0] ?? "no answer";
    throw new Error(`its process ended with ${signal ?? `exit code ${exitCode}`}: ${cause}`);
  }
  if (answer.error !== undefined) throw new Error(answer.error);
  return answer.result;
}
