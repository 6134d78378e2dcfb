import type { Clock } from "./clock.ts";
import { givingWay } from "./right-of-way.ts";

/** Takes `periodMs` to work through the items in even batches, so that none holds up a fence for long. */
export async function spreadOver<T>(
  clock: Clock,
  periodMs: number,
  items: readonly T[],
  perBatch: number,
  work: (batch: readonly T[]) => void,
): Promise<void> {
  const startedAtMs = clock.nowMs();
  const batches = Math.max(1, Math.ceil(items.length / perBatch));
  const giveWay = givingWay(clock);
  for (let batch = 1; batch <= batches; batch++) {
    await giveWay();
    work(items.slice((batch - 1) * perBatch, batch * perBatch));
    await clock.sleep(Math.max(1, startedAtMs + (batch * periodMs) / batches - clock.nowMs()));
  }
}
