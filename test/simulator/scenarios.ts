import { FAULTS, type FaultName, inflict, type Stage, type Strike } from "./faults.ts";
import type { Host } from "./instance/host.ts";
import type { Random } from "./random.ts";
import type { Agent } from "./world/agent.ts";
import { LOOP_WAIT_MS } from "./world/agent.ts";
import { TTL_MS } from "./world/etcd.ts";
import { commitsOnlyIn, type Server } from "./world/server.ts";
import type { Shard } from "./world/shard.ts";
import type { Setup } from "./world/world.ts";

export interface Scenario {
  /** Its share among all seeds. */
  readonly weight: number;
  setup(random: Random): Setup;
  /** Schedules the faults, and returns the time by which the last has struck. */
  script(stage: Stage): number;
  /** What this scenario promises beyond the invariants. */
  finally?(stage: Stage): void;
}

const TRIGGERS = ["observation", "webhook"] as const;
const DEPLOYMENTS = ["one", "separate", "shared"] as const;
/** A fence on a node that has retaken its lease is gone within this time. */
const LIFT_MS = 1000;
const BOUNDS = { window: 600_000, per_cluster: 3, fleet_share: 0.5 };
const FAULT_LIST = Object.entries(FAULTS).map(([name, { weight }]) => ({ name: name as FaultName, weight }));
/** The steps from which a fault counts on, to strike in the middle of a playbook. */
const STEPS = ["lock", "lock", "journal", "mark", "restore", "firewall"];
const STEP_FAULTS: FaultName[] = [
  "splitguard crashes",
  "splitguard crashes and loses its journal",
  "splitguard is paused",
  "agents wake",
];
/** By then the lease of a leader that failed at the start has run out, and another has been promoted. */
const FAILOVER_MS = TTL_MS + 3 * LOOP_WAIT_MS;

function defaults(shards: number, random: Random): Setup {
  return {
    shards: Array.from({ length: shards }, () => ({ nodes: 3, failsafe: random.chance(0.3) })),
    mode: "auto",
    policy: { triggers: TRIGGERS, bounds: BOUNDS },
    instances: "one",
    reconciles: true,
    probeIntervalMs: 1000,
    timerGridMs: 100,
  };
}

/** A random target, where a primary is likelier than a standby. */
function aim(stage: Stage, chosen: Partial<Strike> = {}): Strike {
  const { random, shards } = stage.world;
  const shard = chosen.shard ?? random.pick(shards);
  const server =
    chosen.server ?? random.pick([...shard.servers, ...shard.servers.filter(({ isPrimary }) => isPrimary)]);
  const forMs = random.between(50, random.pick([1000, 5000]));
  const host = random.pick(stage.deployment.hosts);
  return { ...stage, shard, server, agent: shard.agentOf(server) as Agent, host, forMs, ...chosen };
}

/** The first leader's agent stops for good, while its server goes on taking writes. */
function failLeader({ world }: Stage, shard: Shard): void {
  const agent = shard.agents[0] as Agent;
  const state = world.random.pick(["frozen", "dead"] as const);
  shard.change(agent.server, `its agent is ${state}`, () => Object.assign(agent, { state }));
}

function expectNoLoss({ records }: Stage, shard: Shard): void {
  const [former, holder] = [shard.servers[0] as Server, shard.holder];
  shard.advance();
  const lost = holder ? commitsOnlyIn(former, holder) : 0;
  if (!former.fenced) records.violate("loser-ends-fenced", `${shard.name}/${former.name} was not fenced`);
  else if (lost > 0) records.violate("no-write-lost", `${shard.name}/${former.name} acknowledged ${lost} lost commits`);
}

export const SCENARIOS = {
  /** Any faults, in any order, on a small fleet in any configuration. */
  chaos: {
    weight: 935,
    setup: (random) => ({
      shards: Array.from({ length: random.chance(0.05) ? 2 : 1 }, () => ({
        nodes: random.pick([2, 2, 3]),
        failsafe: random.chance(0.2),
        noCandidate: random.chance(0.05),
        listed: random.chance(0.12) ? random.pick(["stranger", "alias"] as const) : undefined,
      })),
      mode: random.pick(["auto", "auto", "auto", "auto", "auto", "approve", "approve", "observe"] as const),
      policy: {
        triggers: random.chance(0.1) ? ["webhook"] : TRIGGERS,
        bounds: { ...BOUNDS, per_cluster: random.pick([1, 3, 3]) },
      },
      instances: random.pick(["one", "one", "one", "one", "separate", "shared"] as const),
      firewall: random.chance(0.3) ? random.pick(["clients", "everyone"] as const) : undefined,
      reconciles: random.chance(0.6),
      probeIntervalMs: 1000,
      timerGridMs: random.chance(0.1) ? 100 : 500,
    }),
    script(stage) {
      const { timeline, random, shards } = stage.world;
      const expires = random.chance(0.65);
      const endMs = expires ? FAILOVER_MS : 3000;
      const shard = random.pick(shards);
      timeline.after(random.between(10, 200), () => {
        if (!expires) return;
        const name = random.pick(["agent freezes", "agent is killed"] as const);
        inflict(name, aim(stage, { shard, server: shard.servers[0], forMs: random.between(2500, 6000) }));
      });
      if (!expires) timeline.after(random.between(10, 2000), () => inflict("standby is promoted by hand", aim(stage)));
      for (let left = random.between(1, 5); left > 0; left--) {
        const atMs = random.between(random.chance(0.5) ? 10 : endMs / 2, endMs);
        timeline.after(atMs, () => inflict(random.weighted(FAULT_LIST).name, aim(stage)));
      }
      for (let left = random.between(0, 2); left > 0; left--) {
        const host = random.pick(stage.deployment.hosts);
        const name = random.chance(0.7) ? random.pick(STEP_FAULTS) : random.weighted(FAULT_LIST).name;
        host.trap(random.pick(STEPS), random.between(0, 5), (step) => {
          timeline.note(host.name, `has just taken the step "${step}"`);
          stage.records.count(`struck after the step ${step}`);
          inflict(name, aim(stage, { host }));
        });
      }
      return endMs;
    },
  },

  /** The promise: only the leader's agent fails, and no acknowledged write is lost. */
  expiry: {
    weight: 10,
    setup: (random) => ({ ...defaults(1, random), instances: random.pick(DEPLOYMENTS) }),
    script(stage) {
      const { timeline, random } = stage.world;
      timeline.after(random.between(10, 1000), () => failLeader(stage, stage.world.shard("s1")));
      return 1000 + FAILOVER_MS;
    },
    finally: (stage) => expectNoLoss(stage, stage.world.shard("s1")),
  },

  /** The window that no check can close: the agent wakes, and retakes its lease, between the look and the step. */
  retake: {
    weight: 10,
    setup: (random) => ({ ...defaults(1, random), instances: random.pick(DEPLOYMENTS) }),
    script(stage) {
      const { timeline, random, etcd } = stage.world;
      const shard = stage.world.shard("s1");
      const agent = shard.agents[0] as Agent;
      const expectUnfenced = () => {
        if (shard.holder !== agent.server || !agent.server.fenced) return;
        stage.records.violate("leader-ends-unfenced", `s1/a is still fenced ${LIFT_MS} ms after it retook the lease`);
      };
      timeline.after(10, () => failLeader(stage, shard));
      etcd.watch((key, deleted) => {
        if (key !== "s1/leader" || !deleted) return;
        timeline.after(random.fraction() * random.pick([4, 80]), () => {
          agent.resume();
          timeline.after(LIFT_MS, expectUnfenced);
        });
      });
      return TTL_MS + 2 * LIFT_MS;
    },
  },

  /** One of two instances is paused or dies in the middle of a fence. The other finishes it, or lifts it. */
  takeover: {
    weight: 20,
    setup: (random) => ({
      ...defaults(1, random),
      instances: random.pick(["separate", "shared"] as const),
      firewall: random.pick([undefined, "clients"] as const),
      timerGridMs: 250,
    }),
    script(stage) {
      const { timeline, random } = stage.world;
      const host = stage.deployment.hosts[0] as Host;
      const name = random.chance(0.8) ? "splitguard is paused" : "splitguard crashes";
      timeline.after(10, () => failLeader(stage, stage.world.shard("s1")));
      timeline.after(TTL_MS - 1, () =>
        host.trap("look", random.between(0, 7), () =>
          inflict(name, aim(stage, { host, forMs: random.between(500, 5000) })),
        ),
      );
      if (random.chance(0.6))
        timeline.after(TTL_MS + random.between(1, 2500), () => inflict("agents wake", aim(stage)));
      return FAILOVER_MS;
    },
  },

  /** A loser with commits of its own is fenced, and its agent wakes to rewind it while the copy is in trouble. */
  rejoin: {
    weight: 20,
    setup: (random) => ({
      ...defaults(1, random),
      mode: random.pick(["auto", "auto", "approve"] as const),
      instances: random.pick(DEPLOYMENTS),
      timerGridMs: 500,
    }),
    script(stage) {
      const { timeline, random } = stage.world;
      const shard = stage.world.shard("s1");
      const server = shard.servers[1] as Server;
      const agent = shard.agentOf(server) as Agent;
      const later = (name: FaultName) => timeline.after(random.between(200, 5000), () => inflict(name, aim(stage)));
      timeline.after(100, () =>
        shard.change(server, "is promoted by hand, with its agent frozen", () => {
          agent.state = "frozen";
          server.promote(2);
        }),
      );
      if (random.chance(0.7)) timeline.after(200, () => inflict("evidence cannot be copied", aim(stage)));
      later("agents wake");
      // The same node diverges again, perhaps before anyone has seen it rejoin.
      stage.deployment.hosts[0]?.trap("unmark", 0, () =>
        timeline.after(random.between(1, 1500), () => {
          if (random.chance(0.3) && server.up && server.source?.isPrimary)
            shard.change(server, "is promoted by hand again", () => server.promote(server.timeline + 1));
        }),
      );
      later(random.weighted(FAULT_LIST).name);
      return 10_000;
    },
  },

  /** A zone dies. Half the leaders go with their hosts; a quarter lose only their agent, and go on taking writes. */
  zone: {
    weight: 2,
    setup: (random) => ({
      ...defaults(random.pick([8, 8, 24]), random),
      instances: random.pick(["one", "one", "shared"] as const),
      firewall: random.pick([undefined, "clients", "everyone"] as const),
    }),
    script(stage) {
      const { timeline, shards, random } = stage.world;
      for (const [index, shard] of shards.entries()) {
        const server = shard.servers[index % 4 === 3 ? 2 : 0];
        // The dead hosts come first, so that they could use up the fleet's bound.
        if (index % 4 === 0) timeline.after(random.between(100, 3000), () => failLeader(stage, shard));
        else timeline.after(100, () => inflict("host dies", aim(stage, { shard, server, forMs: 60_000 })));
      }
      return 3000 + FAILOVER_MS;
    },
    finally(stage) {
      for (const [index, shard] of stage.world.shards.entries()) if (index % 4 === 0) expectNoLoss(stage, shard);
    },
  },

  /** Only etcd is in trouble, so nothing may be fenced. */
  wobble: {
    weight: 3,
    setup: (random) => ({ ...defaults(4, random), firewall: "clients", timerGridMs: 250 }),
    script(stage) {
      const { timeline, random } = stage.world;
      const names: FaultName[] = [
        "etcd loses quorum",
        "etcd is wiped",
        "etcd is restored from a snapshot",
        "etcd answers from the past",
        "splitguard is cut off from etcd",
        "answers come late",
        "watch goes silent",
      ];
      for (let left = random.between(1, 4); left > 0; left--) {
        timeline.after(random.between(100, 5000), () => inflict(random.pick(names), aim(stage)));
      }
      return 5000 + FAILOVER_MS;
    },
    finally({ records }) {
      const [fence] = records.automatic;
      if (fence) records.violate("quorum", `${fence.shard.name}/${fence.server.name} was fenced over trouble in etcd`);
    },
  },
} satisfies Record<string, Scenario>;

export type ScenarioName = keyof typeof SCENARIOS;
