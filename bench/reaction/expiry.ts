import { recordChanges } from "../../lab/etcd-watch.ts";
import { type Shard, startLedger, waitFor } from "../../lab/index.ts";
import { messageOf } from "../../src/support/errors.ts";
import { isQuick, median, printTable, spread, verdict } from "../support/index.ts";
import { type Arena, inArena, retire, type Side, type Trial } from "./arena.ts";
import { peerWebhookMs } from "./peer.ts";

const BUDGET_MS = 50;

type ExpiryTrial = Trial & { fault: "frozen" | "killed" };
type Outcome = ExpiryTrial & { lost: number; lastAckAfterExpiryMs: number };

const CELLS = ([1, 10] as const).flatMap((loopWait) =>
  (["frozen", "killed"] as const).flatMap((fault) => [false, true].map((failsafe) => ({ loopWait, fault, failsafe }))),
);

async function runTrial(
  arena: Arena<ExpiryTrial>,
  trial: ExpiryTrial & { shard: Shard },
  onExpiry: () => void,
): Promise<Outcome> {
  const { shard, fault, side } = trial;
  const old = await shard.leader();
  const leaderKey = await recordChanges(arena.lab, arena.etcd, `${shard.keyPrefix}leader`);
  const ledger = await startLedger(old.postgres, { stubborn: true });
  if (fault === "frozen") old.freeze();
  else await old.kill();

  await waitFor("the lease to expire", () => leaderKey.some(({ value }) => value === undefined)).finally(onExpiry);
  const successor = await shard.leader({ not: old });
  // The peer is given a perfect fence: only what was acknowledged before its webhook arrived counts against it.
  const cutOffMs = side === "peer" ? await peerWebhookMs(arena.peerWebhook, shard) : Number.POSITIVE_INFINITY;
  if (side === "splitguard") {
    await ledger.waitUntilRefused(5, 10_000).catch(() => console.log(`${shard.scope} was never fenced`));
  }
  await ledger.stop();

  const missing = new Set(await ledger.lost(successor.postgres));
  await retire(shard);
  const counted = ledger.acks.filter(({ atMs }) => atMs <= cutOffMs);
  const expiredMs = leaderKey.find(({ value }) => value === undefined)?.atMs ?? Number.NaN;
  return {
    ...trial,
    lost: counted.filter(({ id }) => missing.has(id)).length,
    lastAckAfterExpiryMs: (counted.at(-1)?.atMs ?? Number.NaN) - expiredMs,
  };
}

function report(outcomes: Outcome[]): void {
  const of = (side: Side, from = outcomes) => from.filter((outcome) => outcome.side === side);
  const lost = (side: Side, from?: Outcome[]) => of(side, from).map((outcome) => outcome.lost);
  const delays = (side: Side, from?: Outcome[]) => of(side, from).map((outcome) => outcome.lastAckAfterExpiryMs);
  const figures = (from: Outcome[]) => [
    `${of("splitguard", from).length} + ${of("peer", from).length}`,
    spread(lost("splitguard", from)),
    spread(lost("peer", from)),
    spread(delays("splitguard", from)),
  ];
  const rows = CELLS.map(({ fault, loopWait, failsafe }) => [
    fault,
    loopWait,
    failsafe ? "on" : "off",
    ...figures(outcomes.filter((o) => o.fault === fault && o.loopWait === loopWait && o.failsafe === failsafe)),
  ]);
  printTable(
    ["agent", "loop_wait", "failsafe", "runs", "lost: splitguard", "lost: peer", "expiry to last ack, ms"],
    [...rows, ["all", "", "", ...figures(outcomes)]],
  );
  const runs = of("splitguard").length;
  const lossless = lost("splitguard").filter((count) => count === 0).length;
  const inBudget = delays("splitguard").filter((ms) => ms <= BUDGET_MS).length;
  const [own, peer] = [median(delays("splitguard")), median(delays("peer"))];
  console.log(`No acknowledged write lost in ${lossless} of ${runs} runs: ${verdict(lossless === runs)}`);
  console.log(
    `Last ack within ${BUDGET_MS} ms of expiry in ${inBudget} of ${runs} runs: ${verdict(inBudget === runs)}`,
  );
  console.log(`Median from expiry: ${own} ms against the peer's ${peer} ms, ratio ${(own / peer).toFixed(4)}`);
}

/** With `inTurn`, each fault waits until the lease before it has run out. */
async function runTrials(arena: Arena<ExpiryTrial>, inTurn: boolean): Promise<Outcome[]> {
  const outcomes: Promise<Outcome | []>[] = [];
  for (const trial of arena.trials) {
    const giveUp = (error: unknown): [] => {
      console.log(`${trial.shard.scope} (${trial.side}) gave no result: ${messageOf(error).split("\n")[0]}`);
      return [];
    };
    const expired = new Promise<void>((onExpiry) =>
      outcomes.push(runTrial(arena, trial, onExpiry).catch(giveUp).finally(onExpiry)),
    );
    if (inTurn) await expired;
  }
  return (await Promise.all(outcomes)).flat();
}

/** The leader's agent fails while its PostgreSQL keeps committing: in one shard after another, or in all at once. */
export async function leaseExpiry(inTurn: boolean): Promise<void> {
  const waves = isQuick ? 1 : 6;
  const outcomes: Outcome[] = [];
  for (let wave = 0; wave < waves; wave++) {
    // Sides alternate within a wave, and each cell changes sides from one wave to the next.
    const plan = CELLS.map((cell, index): ExpiryTrial => {
      const turn = wave + index + Math.floor(index / 2);
      return { ...cell, side: turn % 2 === 0 ? "splitguard" : "peer" };
    });
    outcomes.push(...(await inArena(plan, (arena) => runTrials(arena, inTurn))));
    console.log(`wave ${wave + 1} of ${waves} done`);
  }
  report(outcomes);
}
