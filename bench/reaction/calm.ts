import { setTimeout as sleep } from "node:timers/promises";
import {
  type Etcd,
  Lab,
  type Pager,
  prepareSplitguard,
  type Shard,
  startEtcd,
  startLedger,
  startShard,
  startShippedMonitoring,
  waitFor,
} from "../../lab/index.ts";
import type { IncidentView } from "../../src/http/views.ts";
import { isQuick, printTable, verdict } from "../support/index.ts";
import { startPeer } from "./peer.ts";

const TIMING = { ttl: 10, loopWait: 1, retryTimeout: 3 };
const STALL_MS = (TIMING.ttl - TIMING.loopWait - TIMING.retryTimeout) * 1000 - 200;
/** Longer than the shipped route's group_wait, so that a page on its way is counted. */
const PAGE_DELAY_MS = 8000;
const SPLIT_BRAIN_ALERTS = ["MultiplePrimariesDetected", "WritableWithoutLease"];

interface Disturbance {
  name: string;
  times: number;
  cause(shard: Shard, etcd: Etcd): Promise<unknown>;
}

const DISTURBANCES: Disturbance[] = [
  { name: "switchover", times: 20, cause: (shard) => shard.switchover() },
  {
    name: "etcd leader killed",
    times: 20,
    async cause(_, etcd) {
      await (await etcd.leader()).kill();
      await etcd.leader();
      await sleep(2000);
      await etcd.start();
    },
  },
  {
    name: "etcd quorum lost for 1.5 x ttl",
    times: 3,
    async cause(_, etcd) {
      await Promise.all(etcd.members.slice(1).map((member) => member.kill()));
      await sleep(TIMING.ttl * 1500);
      await etcd.start();
    },
  },
  {
    name: `leader's agent stalled for ${STALL_MS / 1000} s`,
    times: 12,
    async cause(shard) {
      const leader = await shard.leader();
      leader.freeze();
      await sleep(STALL_MS);
      leader.thaw();
      await sleep(1500);
    },
  },
];

const splitBrainPages = (pager: Pager) => SPLIT_BRAIN_ALERTS.flatMap((alertname) => pager.firing({ alertname })).length;

async function endure({ name, times, cause }: Disturbance) {
  const lab = new Lab({ fsync: true });
  try {
    const etcd = await startEtcd(lab, { members: 3 });
    const shard = await startShard(lab, { etcd, ...TIMING });
    const splitguard = await prepareSplitguard(lab, { etcd });
    await splitguard.provision(shard);
    const { prometheus, alertmanager, pager } = await startShippedMonitoring(lab, [splitguard]);
    splitguard.configure({ alertmanager: [alertmanager.url] });
    const [peerWebhook] = await Promise.all([startPeer(lab, [shard]), splitguard.start()]);
    await prometheus.waitScraped();
    await splitguard.waitWatching(shard);
    const fences = async () => (await splitguard.incidents<IncidentView>()).filter(({ fence }) => fence).length;

    const count = isQuick ? 1 : times;
    for (let round = 0; round < count; round++) {
      const ledger = await startLedger((await shard.leader()).postgres, { stubborn: true, rate: 20 });
      await cause(shard, etcd);
      await shard.waitHealthy();
      await ledger.stop();
    }
    await sleep(PAGE_DELAY_MS);
    const result = {
      name,
      count,
      fences: await fences(),
      pages: splitBrainPages(pager),
      peerPages: peerWebhook.firing().length,
    };

    // Zeros mean something only if a real split-brain is counted by the same means.
    const [standby] = await shard.standbys();
    standby?.freeze();
    await standby?.postgres.promote();
    await waitFor(`a real split-brain to be fenced, after: ${name}`, async () => (await fences()) > result.fences);
    await waitFor(`a real split-brain to page, after: ${name}`, () => splitBrainPages(pager) > 0);
    return result;
  } finally {
    await lab.stop();
  }
}

/** Ordinary trouble, none of which is a split-brain. Each kind has a lab of its own, and they run at once. */
export async function calm(): Promise<void> {
  const running = DISTURBANCES.map(endure);
  // If one fails, the others must still end before the next benchmark starts.
  await Promise.allSettled(running);
  const results = await Promise.all(running);
  printTable(
    ["disturbance", "times", "fences", "split-brain pages", "the peer's pages"],
    results.map(({ name, count, fences, pages, peerPages }) => [name, count, fences, pages, peerPages]),
  );
  console.log(
    `No fence and no split-brain page: ${verdict(results.every(({ fences, pages }) => fences + pages === 0))}`,
  );
}
