import { spawn } from "node:child_process";
import { basename } from "node:path";
import type { Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import type { Secret } from "../config/secret.ts";
import { fillPlaceholders, type PlaceholderValues } from "./placeholders.ts";

const KEPT_OUTPUT_CHARS = 64 << 10;
const QUOTED_OUTPUT_CHARS = 400;
/** A program may leave a helper behind that keeps its pipes open, as ssh does with ControlPersist. */
const PIPE_GRACE_MS = 200;

export interface CommandOptions {
  /** For the `{name}` placeholders in the arguments. */
  values?: PlaceholderValues;
  timeoutMs: number;
  cwd?: string;
  /** Added to splitguard's own environment. This is the way in for secrets, which are blanked in all output. */
  env?: Readonly<Record<string, string | Secret>>;
  signal?: AbortSignal;
}

/**
 * Runs an operator's command with no shell and no input, and resolves with the end of its standard output.
 * Rejects unless it exits with 0 in time. At the deadline its whole process group is killed.
 */
export async function runCommand(template: readonly string[], options: CommandOptions): Promise<string> {
  const { values = {}, timeoutMs, cwd, env = {}, signal } = options;
  const [program = "", ...args] = fillPlaceholders(template, values);
  signal?.throwIfAborted();
  const secrets = Object.values(env).flatMap((value) => (typeof value === "string" ? [] : value.reveal()));
  const revealed = Object.entries(env).map(([name, value]) => [
    name,
    typeof value === "string" ? value : value.reveal(),
  ]);
  const child = spawn(program, args, {
    cwd,
    env: { ...process.env, ...Object.fromEntries(revealed) },
    detached: true,
    stdio: ["ignore", "pipe", "pipe"],
  });
  const [stdout, stderr] = [tailOf(child.stdout, secrets), tailOf(child.stderr, secrets)];

  let timer: NodeJS.Timeout | undefined;
  let cancel = () => {};
  const failure = await new Promise<string | undefined>((resolve) => {
    const end = (reason: string) => resolve(killGroup(child.pid) ? reason : `${reason}, and could not be killed`);
    timer = setTimeout(end, timeoutMs, `did not end within ${timeoutMs} ms`);
    cancel = () => end("was cancelled");
    signal?.addEventListener("abort", cancel);
    child.on("error", ({ code }: NodeJS.ErrnoException) =>
      resolve(`could not be started: ${code === "ENOENT" ? "there is no such program" : code}`),
    );
    child.once("exit", (code, killedBy) => {
      const outcome = killedBy ? `was ended by ${killedBy}` : code === 0 ? undefined : `exited with ${code}`;
      clearTimeout(timer);
      timer = setTimeout(resolve, PIPE_GRACE_MS, outcome);
      child.once("close", () => resolve(outcome));
    });
  });
  clearTimeout(timer);
  signal?.removeEventListener("abort", cancel);
  child.stdout?.destroy();
  child.stderr?.destroy();
  if (failure === undefined) return stdout();
  const said = oneLine(stderr()) || oneLine(stdout());
  throw new Error(`${basename(program)} ${failure}${said && `: ${said}`}`);
}

/** The end of a program's output, fit for a log line or an incident. */
export function oneLine(output: string): string {
  return stripVTControlCharacters(output)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim()
    .slice(-QUOTED_OUTPUT_CHARS);
}

function tailOf(stream: Readable | undefined, secrets: readonly string[]): () => string {
  let text = "";
  stream?.setEncoding("utf8").on("data", (chunk: string) => {
    text = (text + chunk).slice(-KEPT_OUTPUT_CHARS);
  });
  const longestFirst = secrets.toSorted((a, b) => b.length - a.length);
  return () => longestFirst.reduce((shown, secret) => shown.replaceAll(secret, "[secret]"), text);
}

function killGroup(pid: number | undefined): boolean {
  try {
    if (pid !== undefined) process.kill(-pid, "SIGKILL");
    return true;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ESRCH";
  }
}
