import { type Shard, startLedger } from "../../lab/index.ts";
import { isQuick, median, printTable, spread, verdict } from "../support/index.ts";
import { type Arena, inArena, retire, type Side, staggered, type Trial } from "./arena.ts";
import { peerWebhookMs } from "./peer.ts";

/** Milliseconds from pg_promote() to the last acknowledged write, or for the peer to its webhook. */
async function runTrial({ peerWebhook, splitguard }: Arena<Trial>, { shard, side }: Trial & { shard: Shard }) {
  const [standby] = await shard.standbys();
  if (!standby) throw new Error(`${shard.scope} has no standby`);
  const session = await standby.postgres.connect();
  const ledger = await startLedger(standby.postgres, { stubborn: true });
  // Its own agent would demote it at the next cycle, and neither side should get the credit for that.
  standby.freeze();
  const promotedMs = Date.now();
  await session.query("SELECT pg_promote(wait => false)");
  try {
    if (side === "peer") return { side, ms: (await peerWebhookMs(peerWebhook, shard)) - promotedMs };
    await splitguard.waitForMetric("splitguard_node_fenced", { cluster: shard.scope, node: standby.name }, 1);
    await ledger.waitUntilRefused();
    return { side, ms: (ledger.lastAckMs ?? promotedMs) - promotedMs };
  } finally {
    await ledger.stop();
    await retire(shard);
  }
}

/** Someone promotes a standby by hand, beside a healthy leader. */
export async function promotionByHand(): Promise<void> {
  const plan = Array.from(
    { length: isQuick ? 2 : 6 },
    (_, index): Trial => ({ side: index % 2 === 0 ? "splitguard" : "peer", loopWait: 10, ttl: 30, nodes: 2 }),
  );
  const outcomes: { side: Side; ms: number }[] = [];
  for (let wave = 0; wave < (isQuick ? 1 : 2); wave++) {
    outcomes.push(
      ...(await inArena(plan, (arena) => staggered(arena.trials, 3000, (trial) => runTrial(arena, trial)))),
    );
  }
  const times = (side: Side) => outcomes.filter((outcome) => outcome.side === side).map(({ ms }) => ms);
  printTable(
    ["from pg_promote() to", "runs", "ms"],
    [
      ["the last acknowledged write, with splitguard", times("splitguard").length, spread(times("splitguard"))],
      ["the peer's webhook", times("peer").length, spread(times("peer"))],
    ],
  );
  const ratio = median(times("splitguard")) / median(times("peer"));
  console.log(`Ratio of medians ${ratio.toFixed(2)}, target at most 0.33: ${verdict(ratio <= 1 / 3)}`);
}
