import type { Clock } from "./clock.ts";

/** A fence has stopped commits by then, or is waiting for something other than this process. */
const RIGHT_OF_WAY_MS = 50;
/** Routine work finds the next fence, so a run of fences may hold one piece of it up for only this long in all. */
const PATIENCE_MS = 150;

/** By clock, as all parts of one instance share theirs. */
const claimedUntilMs = new WeakMap<Clock, number>();

/** A fence is about to run. Each of its round trips would otherwise queue behind routine work on the whole fleet. */
export function claimRightOfWay(clock: Clock): void {
  claimedUntilMs.set(clock, clock.nowMs() + RIGHT_OF_WAY_MS);
}

/** For one piece of routine work, which calls the result between its steps. */
export function givingWay(clock: Clock): () => Promise<void> {
  let patienceMs = PATIENCE_MS;
  return async () => {
    const waitMs = Math.min(patienceMs, (claimedUntilMs.get(clock) ?? 0) - clock.nowMs());
    if (waitMs <= 0) return;
    patienceMs -= waitMs;
    await clock.sleep(waitMs);
  };
}
