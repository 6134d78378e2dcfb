import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import {
  createLedgerTable,
  type Etcd,
  Lab,
  type Pager,
  prepareSplitguard,
  type Shard,
  type ShardOptions,
  type Splitguard,
  startEtcd,
  startShard,
  waitFor,
} from "../../lab/index.ts";
import { startPeer } from "./peer.ts";

export type Side = "splitguard" | "peer";

export interface Trial {
  side: Side;
  loopWait: 1 | 10;
  ttl?: number;
  failsafe?: boolean;
  nodes?: number;
}

export interface Arena<T extends Trial> {
  lab: Lab;
  etcd: Etcd;
  splitguard: Splitguard;
  peerWebhook: Pager;
  trials: (T & { shard: Shard })[];
}

/** It starts with the lab's short timings, since a 10 s loop would slow every step of the bootstrap. */
async function startTrialShard(lab: Lab, etcd: Etcd, trial: Trial): Promise<Shard> {
  const options: ShardOptions = { etcd, nodes: trial.nodes ?? 3, dynamic: { failsafe_mode: trial.failsafe ?? false } };
  const shard = await startShard(lab, { ...options, ttl: trial.ttl ?? (trial.loopWait === 10 ? 21 : undefined) });
  await createLedgerTable((await shard.leader()).postgres);
  if (trial.failsafe) {
    const members = async () => Object.keys(JSON.parse((await etcd.get(`${shard.keyPrefix}failsafe`)) ?? "{}"));
    await waitFor("the failsafe key to list every member", async () => (await members()).length === shard.nodes.length);
  }
  if (trial.loopWait !== 1) await shard.patchConfig({ loop_wait: trial.loopWait });
  return shard;
}

/** These are the usual causes of a slow trial, and the log is about to go with the lab. */
function printSetbacks(splitguard: Splitguard): void {
  const setbacks = splitguard.log().match(/^.*(the disk did not answer|"fence-failed").*$/gm) ?? [];
  for (const line of setbacks) console.log(`splitguard logged: ${line}`);
}

/**
 * Gives each trial a new shard, on one 3-member etcd, with fsync on. One splitguard with default settings sees them
 * all, but only observes the peer's, since a fence would hide the event from the peer.
 */
export async function inArena<T extends Trial, Result>(
  plan: T[],
  work: (arena: Arena<T>) => Promise<Result>,
): Promise<Result> {
  const lab = new Lab({ fsync: true });
  try {
    const etcd = await startEtcd(lab, { members: 3 });
    const splitguard = await prepareSplitguard(lab, { etcd });
    const prepare = async (trial: T) => {
      const shard = await startTrialShard(lab, etcd, trial);
      await splitguard.provision(shard);
      return { ...trial, shard };
    };
    const fewAtOnce = pLimit(4);
    const trials = await Promise.all(plan.map((trial) => fewAtOnce(prepare, trial)));
    // The set-up copied gigabytes without flushing them, and every fsync of a trial would wait behind that.
    await lab.run(["sync", "--file-system", lab.dir]);
    const peerShards = trials.filter(({ side }) => side === "peer").map(({ shard }) => shard);
    splitguard.configure({ clusters: peerShards.map(({ scope }) => ({ name: scope, mode: "observe" })) });
    const [peerWebhook] = await Promise.all([startPeer(lab, peerShards), splitguard.start()]);
    for (const { shard } of trials) await splitguard.waitWatching(shard);
    const result = await work({ lab, etcd, splitguard, peerWebhook, trials });
    printSetbacks(splitguard);
    return result;
  } finally {
    await lab.stop();
  }
}

/** Starts one job every `gapMs` or so. The jitter keeps faults out of step with probes and scrapes. */
export function staggered<Item, Result>(items: Item[], gapMs: number, job: (item: Item) => Promise<Result>) {
  return Promise.all(items.map((item, index) => sleep(index * gapMs + Math.random() * 1000).then(() => job(item))));
}

/** A finished shard must not load the machine while others are being timed. */
export async function retire({ nodes }: Shard): Promise<void> {
  await Promise.all(nodes.map((node) => node.crash()));
}
