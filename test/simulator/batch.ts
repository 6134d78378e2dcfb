import { parentPort } from "node:worker_threads";
import type { Invariant } from "./checks/violation.ts";
import type { ScenarioName } from "./scenarios.ts";
import { type Outcome, play } from "./schedule.ts";
import type { Setup } from "./world/world.ts";

export interface Batch {
  readonly firstSeed: number;
  readonly count: number;
  readonly scenario?: ScenarioName;
  /** Takes the place of what the seed would choose. */
  readonly setup?: Partial<Setup>;
  readonly traced?: boolean;
  /** Ends the batch at the first schedule that violates this. */
  readonly until?: Invariant;
}

export interface Tally {
  schedules: number;
  simulatedMs: number;
  counts: Record<string, number>;
  /** The schedules that failed, and any that were traced. */
  outcomes: Outcome[];
}

async function playBatch({ firstSeed, count, until, ...options }: Batch): Promise<Tally> {
  const tally: Tally = { schedules: 0, simulatedMs: 0, counts: {}, outcomes: [] };
  for (let seed = firstSeed; seed < firstSeed + count; seed++) {
    const outcome = await play(seed, options).catch((cause) => {
      throw new Error(`the simulator itself failed on seed ${seed}`, { cause });
    });
    tally.schedules++;
    tally.simulatedMs += outcome.simulatedMs;
    for (const [what, times] of Object.entries(outcome.counts)) tally.counts[what] = (tally.counts[what] ?? 0) + times;
    if (outcome.violations.length > 0 || options.traced) tally.outcomes.push(outcome);
    if (outcome.violations.some(({ invariant }) => invariant === until)) break;
  }
  return tally;
}

parentPort?.on("message", async (batch: Batch) => parentPort?.postMessage(await playBatch(batch)));
