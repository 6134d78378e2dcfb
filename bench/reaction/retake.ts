import { recordChanges } from "../../lab/etcd-watch.ts";
import { type Shard, startLedger, waitFor } from "../../lab/index.ts";
import { isQuick, printTable, spread, verdict } from "../support/index.ts";
import { type Arena, inArena, staggered, type Trial } from "./arena.ts";

/** Milliseconds from retaking the lease to the next acknowledged write. Undefined when a standby won the race. */
async function runTrial({ lab, etcd }: Arena<Trial>, shard: Shard): Promise<number | undefined> {
  const leader = await shard.leader();
  const leaderKey = await recordChanges(lab, etcd, `${shard.keyPrefix}leader`);
  const ledger = await startLedger(leader.postgres, { stubborn: true });
  try {
    leader.freeze();
    await ledger.waitUntilRefused();
    const acksBeforeFence = ledger.acks.length;
    leader.thaw();
    const taken = await waitFor("the lease to be taken", () => leaderKey.find(({ value }) => value !== undefined));
    if (taken.value !== leader.name) return undefined;
    const resumed = await waitFor(`${leader.name} to take writes again`, () => ledger.acks[acksBeforeFence]);
    return resumed.atMs - taken.atMs;
  } finally {
    await ledger.stop();
  }
}

/** The agent wakes just after its lease expired and its primary was fenced, and takes the lease back. */
export async function retakenLease(): Promise<void> {
  // Three fences in each of three clusters are the most that the default bounds allow.
  const size = isQuick ? 1 : 3;
  const plan = Array.from({ length: size }, (): Trial => ({ side: "splitguard", loopWait: 1 }));
  const times: number[] = [];
  let lostRaces = 0;
  await inArena(plan, (arena) =>
    staggered(arena.trials, 2500, async ({ shard }) => {
      for (let round = 0; round < size; round++) {
        const ms = await runTrial(arena, shard);
        if (ms === undefined) return lostRaces++;
        times.push(ms);
        await shard.waitHealthy();
      }
    }),
  );
  printTable(
    ["lease retaken", "won by a standby", "writable again after, ms"],
    [[times.length, lostRaces, spread(times)]],
  );
  console.log(`Writable within 1 s of retaking the lease: ${verdict(times.length > 0 && Math.max(...times) <= 1000)}`);
}
