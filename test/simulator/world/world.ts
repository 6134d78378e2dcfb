import type { Mode } from "../../../src/core/incident.ts";
import type { Policy } from "../../../src/playbooks/context.ts";
import type { Random } from "../random.ts";
import { Spell, type Timeline } from "../timeline.ts";
import { Etcd } from "./etcd.ts";
import { Gateway } from "./gateway.ts";
import { Shard, type ShardSetup } from "./shard.ts";

export const PREFIX = "/splitguard/";

/** What is fixed for one schedule. */
export interface Setup {
  readonly shards: readonly ShardSetup[];
  readonly mode: Mode;
  readonly policy: Policy;
  /** `separate`: each has its own journal and acts. `shared`: they coordinate through etcd. */
  readonly instances: "one" | "separate" | "shared";
  /** For `shared`. With `sameEtcd`, whatever befalls Patroni's etcd befalls theirs. */
  readonly replication: { readonly instances: number; readonly leaseTtlMs: number; readonly sameEtcd: boolean };
  /** A second fence layer, which shuts out the clients alone or splitguard as well. */
  readonly firewall?: "clients" | "everyone";
  /** The reconcile playbook follows each fence. */
  readonly reconciles: boolean;
  readonly probeIntervalMs: number;
  /** splitguard's timers fire on multiples of this, as on a busy machine. A coarse grid makes a schedule cheap. */
  readonly timerGridMs: number;
}

/** Everything outside splitguard. It knows nothing of the rules. */
export class World {
  readonly setup: Setup;
  readonly timeline: Timeline;
  readonly random: Random;
  /** Patroni's. */
  readonly etcd: Etcd;
  /** The etcd that instances share. */
  readonly commons: Etcd;
  readonly gateway: Gateway;
  readonly shards: Shard[];
  readonly firewallBroken: Spell;

  constructor(setup: Setup, timeline: Timeline, random: Random) {
    this.setup = setup;
    this.timeline = timeline;
    this.random = random;
    this.etcd = new Etcd(timeline);
    this.commons = new Etcd(timeline);
    this.gateway = new Gateway(this.commons);
    this.shards = setup.shards.map((shard, index) => new Shard(`s${index + 1}`, shard, this.etcd, timeline, random));
    this.firewallBroken = new Spell(timeline);
  }

  shard(name: string): Shard {
    const shard = this.shards[Number(name.slice(1)) - 1];
    if (!shard) throw new Error(`the world has no shard ${name}`);
    return shard;
  }
}
