import { setTimeout as sleep } from "node:timers/promises";

/** Time as the observer and the runner see it. The simulator supplies its own. */
export interface Clock {
  /** Monotonic: for ages and deadlines. */
  nowMs(): number;
  /** Milliseconds since the epoch: for the journal and for what must outlast a restart. */
  wallMs(): number;
  sleep(ms: number): Promise<void>;
}

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  wallMs: () => Date.now(),
  sleep: (ms) => sleep(ms),
};

export function isoNow(clock: Clock, offsetMs = 0): string {
  return new Date(clock.wallMs() + offsetMs).toISOString();
}
