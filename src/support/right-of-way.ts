import type { Clock } from "./clock.ts";

/** A fence has stopped commits by then, or is waiting for something other than this process. */
const RIGHT_OF_WAY_MS = 50;

/** By clock, as all parts of one instance share theirs. */
const claimedUntilMs = new WeakMap<Clock, number>();

/** A fence is about to run. Each of its round trips would otherwise queue behind routine work on the whole fleet. */
export function claimRightOfWay(clock: Clock): void {
  claimedUntilMs.set(clock, clock.nowMs() + RIGHT_OF_WAY_MS);
}

/** Waits for one claim only, so that a run of fences slows routine work but never stops it. */
export async function giveWay(clock: Clock): Promise<void> {
  const leftMs = (claimedUntilMs.get(clock) ?? 0) - clock.nowMs();
  if (leftMs > 0) await clock.sleep(leftMs);
}
