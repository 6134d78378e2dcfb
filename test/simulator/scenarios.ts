import type { Invariant } from "./checks/violation.ts";
import { anyFault, type FaultName, inflict, type Stage, type Strike } from "./faults.ts";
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
/** Longer than any schedule. */
const FOR_GOOD_MS = 1_000_000;
const BOUNDS = { window: 600_000, per_cluster: 3, fleet_share: 0.5 };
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

/** What sets instances apart, or makes them forget. */
const SHARING_FAULTS: FaultName[] = [
  "splitguard is cut off from the shared etcd",
  "the shared etcd's messages get lost",
  "the shared etcd loses quorum",
  "the shared etcd is wiped",
  "the shared etcd is restored",
  "answers come late",
  "watch goes silent",
  "journal cannot be written",
  "splitguard crashes",
  "splitguard is paused",
  "splitguard is restarted",
];

const FORGETTING: FaultName[] = ["the shared etcd is restored", "the shared etcd is restored", "splitguard crashes"];

function replicationOf(random: Random): Setup["replication"] {
  return {
    instances: random.pick([2, 2, 2, 3]),
    leaseTtlMs: random.pick([2000, 3000, 5000]),
    sameEtcd: random.chance(0.5),
  };
}

function defaults(shards: number, random: Random): Setup {
  return {
    shards: Array.from({ length: shards }, () => ({ nodes: 3, failsafe: random.chance(0.3) })),
    mode: "auto",
    policy: { triggers: TRIGGERS, bounds: BOUNDS },
    instances: "one",
    replication: replicationOf(random),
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

/** The second node becomes a second writer, which no agent demotes. */
function promoteRival(shard: Shard): void {
  const server = shard.servers[1] as Server;
  shard.change(server, "is promoted by hand, with its agent frozen", () => {
    (shard.agentOf(server) as Agent).state = "frozen";
    server.promote(2);
  });
}

/** Unless all of them are down, one that acts on the first shard. */
function actingHost({ deployment }: Stage): Host {
  return deployment.actingOn("s1")[0]?.process.host ?? (deployment.hosts[0] as Host);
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
    weight: 865,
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
      replication: replicationOf(random),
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
        timeline.after(atMs, () => inflict(anyFault(stage.world), aim(stage)));
      }
      for (let left = random.between(0, 2); left > 0; left--) {
        const host = random.pick(stage.deployment.hosts);
        const name = random.chance(0.7) ? random.pick(STEP_FAULTS) : anyFault(stage.world);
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
      const name = random.chance(0.8) ? "splitguard is paused" : "splitguard crashes";
      timeline.after(10, () => failLeader(stage, stage.world.shard("s1")));
      timeline.after(TTL_MS - 1, () => {
        const host = actingHost(stage);
        host.trap("look", random.between(0, 7), () =>
          inflict(name, aim(stage, { host, forMs: random.between(500, 7000) })),
        );
      });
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
      const later = (name: FaultName) => timeline.after(random.between(200, 5000), () => inflict(name, aim(stage)));
      timeline.after(100, () => promoteRival(shard));
      if (random.chance(0.7)) timeline.after(200, () => inflict("evidence cannot be copied", aim(stage)));
      later("agents wake");
      // The same node diverges again, perhaps before anyone has seen it rejoin.
      stage.deployment.hosts[0]?.trap("unmark", 0, () =>
        timeline.after(random.between(1, 1500), () => {
          if (random.chance(0.3) && server.up && server.source?.isPrimary)
            shard.change(server, "is promoted by hand again", () => server.promote(server.timeline + 1));
        }),
      );
      later(anyFault(stage.world));
      return 10_000;
    },
  },

  /** A second writer is fenced and rebuilt on approval, while the instances lose touch with etcd and each other. */
  approvals: {
    weight: 60,
    setup: (random) => ({
      ...defaults(1, random),
      shards: [{ nodes: 2, failsafe: false, noRewind: true }],
      mode: random.pick(["auto", "approve"] as const),
      instances: "shared",
      timerGridMs: 500,
    }),
    script(stage) {
      const { timeline, random } = stage.world;
      const strike = (chosen?: Partial<Strike>) => inflict(random.pick(SHARING_FAULTS), aim(stage, chosen));
      timeline.after(100, () => promoteRival(stage.world.shard("s1")));
      const wake = () => inflict("agents wake", aim(stage));
      timeline.after(6000, wake);
      for (let left = random.between(0, 3); left > 0; left--) timeline.after(random.between(10, 8000), strike);
      for (const host of stage.deployment.hosts) {
        host.trap("verify", 0, () => timeline.after(random.between(1, 1000), wake));
        const forget = () => inflict(random.pick(FORGETTING), aim(stage, { host }));
        if (random.chance(0.7)) host.trap("rebuild", 0, () => timeline.after(random.pick([0, 50]), forget));
        for (const step of ["approve fence", "approve rebuild", "rebuild"])
          if (random.chance(0.5)) host.trap(step, random.between(0, 2), () => strike(random.pick([{ host }, {}])));
      }
      return 8000;
    },
  },

  /** The shared etcd is gone for good, and perhaps the acting instance too. Lifts and orders by hand still work. */
  outage: {
    weight: 10,
    setup(random) {
      const setup = defaults(1, random);
      return { ...setup, instances: "shared", replication: { ...setup.replication, sameEtcd: false } };
    },
    script(stage) {
      const { world, records, deployment, operator } = stage;
      const { timeline, random } = world;
      const shard = world.shard("s1");
      const [leader, ...standbys] = shard.agents as [Agent, ...Agent[]];
      // No standby gets round to the vacancy, so the fenced leader takes its lease back.
      world.etcd.watch((key, deleted) => {
        if (key === "s1/leader" && deleted) shard.electionOpensAtMs = Number.POSITIVE_INFINITY;
      });
      timeline.after(10, () => failLeader(stage, shard));
      timeline.after(random.between(1000, TTL_MS + 1000), () => {
        timeline.note("FAULT", "the shared etcd is gone");
        world.commons.loseQuorum(FOR_GOOD_MS);
        records.hinder(0);
      });
      timeline.after(TTL_MS + random.between(1000, 2000), () => {
        const host = actingHost(stage);
        if (random.chance(0.5)) return;
        timeline.note("FAULT", `${host.name} is gone`);
        deployment.crash(host, FOR_GOOD_MS, false);
      });
      timeline.after(TTL_MS + 2500, () => leader.resume());
      const { server } = random.pick(standbys);
      const expect = (fenced: boolean, invariant: Invariant) => {
        if (server.gated !== fenced) records.violate(invariant, `with etcd down, an order on ${server.name} failed`);
      };
      timeline.after(8000, () => operator.byHand("fence", shard, server));
      timeline.after(10_000, () => {
        expect(true, "loser-ends-fenced");
        operator.byHand("unfence", shard, server);
      });
      timeline.after(12_000, () => expect(false, "leader-ends-unfenced"));
      return 12_000;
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
