import { constants } from "node:os";
import { keepSpare, lower, takeChild } from "./spare.ts";
import type { TaskInput, TaskName, TaskResult } from "./tasks.ts";

const KEPT_ERROR_CHARACTERS = 8000;
const KILL_AFTER_MS = 5000;

/** Runs a task where it cannot delay a fence: in another process, at low priority. Secrets travel by IPC. */
export async function inChild<Name extends TaskName>(
  name: Name,
  input: TaskInput<Name>,
  signal: AbortSignal,
): Promise<TaskResult<Name>> {
  signal.throwIfAborted();
  const child = takeChild();
  if (name !== "preserve") lower(child, constants.priority.PRIORITY_BELOW_NORMAL);
  let answer: { result: TaskResult<Name>; error?: string } | undefined;
  let stderr = "";
  child.once("message", (message: NonNullable<typeof answer>) => {
    answer = message;
  });
  child.stderr?.on("data", (chunk) => {
    stderr = (stderr + chunk).slice(-KEPT_ERROR_CHARACTERS);
  });
  const stop = () => {
    child.kill();
    setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS).unref();
  };
  signal.addEventListener("abort", stop);
  const ending = await new Promise<string>((resolve) => {
    child.once("error", ({ message }) => resolve(message));
    child.once("close", (code, killedBy) => resolve(killedBy ?? `exit code ${code}`));
    child.send({ name, input });
  });
  signal.removeEventListener("abort", stop);
  if (!answer) {
    signal.throwIfAborted();
    throw new Error(`its process ended with ${ending}: ${stderr.match(/^.*error\b.*$/im)?.[0] ?? "no answer"}`);
  }
  // Whatever a copy finds, another copy or the recovery follows.
  if (name === "preserve" && "engine" in input) keepSpare(input.engine);
  if (answer.error !== undefined) throw new Error(answer.error);
  return answer.result;
}
