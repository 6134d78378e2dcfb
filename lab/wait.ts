import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { messageOf } from "../src/support/errors.ts";

type Truthy<T> = Exclude<T, false | 0 | "" | null | undefined>;

/** Thrown by a condition to end the wait at once, when waiting longer cannot help. */
export class Hopeless extends Error {}

/** Polls until `condition` gives a truthy value, and returns it. A condition that throws is tried again. */
export async function waitFor<T>(
  what: string,
  condition: () => T | Promise<T>,
  timeoutMs = 60_000,
): Promise<Truthy<T>> {
  const startedMs = performance.now();
  const expired = Symbol("expired");
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise<typeof expired>((resolve) => {
    timer = setTimeout(resolve, timeoutMs, expired);
  });
  let last = "the condition never returned";
  try {
    for (let pauseMs = 20; performance.now() - startedMs < timeoutMs; pauseMs = Math.min(pauseMs * 1.5, 250)) {
      try {
        const value = await Promise.race([condition(), deadline]);
        if (value === expired) break;
        if (value) return value as Truthy<T>;
        last = `last result: ${inspect(value)}`;
      } catch (error) {
        if (error instanceof Hopeless) throw new Error(`Gave up waiting for ${what}: ${error.message}`);
        last = `last error: ${messageOf(error)}`;
      }
      await sleep(pauseMs);
    }
  } finally {
    clearTimeout(timer);
  }
  throw new Error(`Waited ${timeoutMs / 1000} s for ${what}; ${last}`);
}
