import { createInterface } from "node:readline/promises";
import { styleText } from "node:util";
import { UserError } from "../support/errors.ts";

/** Names come from stores and servers, and must not be able to drive the terminal. */
export function plain(text: string): string {
  return text.replace(/[^\P{Cc}\n]/gu, "?");
}

export function print(text: string): void {
  process.stdout.write(`${text}\n`);
}

export function printResult(options: { json?: boolean }, result: unknown, text: () => string): void {
  print(options.json ? JSON.stringify(result, null, 2) : text());
}

export function colour(style: Parameters<typeof styleText>[0], text: string): string {
  return process.stdout.isTTY && process.stdout.hasColors() ? styleText(style, text) : text;
}

/** Shows `what` and asks, unless `--yes`. It writes to stderr, so that `--json` output stays JSON. */
export async function confirm(options: { yes?: boolean }, what: string, question: string): Promise<void> {
  process.stderr.write(`${what}\n`);
  if (options.yes) return;
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    prompt.once("close", () => setImmediate(resolve, ""));
    prompt.question(`${plain(question)} [y/N] `).then(resolve, () => resolve(""));
  });
  prompt.close();
  // Only a terminal echoes the answer's line end.
  if (!process.stdin.isTTY) process.stderr.write("\n");
  if (!/^y(es)?$/i.test(answer.trim()))
    throw new UserError("not confirmed, so nothing was done; --yes skips the question");
}
