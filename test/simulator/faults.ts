import type { Records } from "./checks/records.ts";
import type { Deployment } from "./instance/deployment.ts";
import type { Host } from "./instance/host.ts";
import type { Operator } from "./operator.ts";
import type { Spell } from "./timeline.ts";
import type { Agent } from "./world/agent.ts";
import type { Server } from "./world/server.ts";
import type { Shard } from "./world/shard.ts";
import type { World } from "./world/world.ts";

export interface Stage {
  readonly world: World;
  readonly records: Records;
  readonly deployment: Deployment;
  readonly operator: Operator;
}

/** Where a fault strikes, and for how long. Each fault uses the parts that it needs. */
export interface Strike extends Stage {
  readonly shard: Shard;
  readonly server: Server;
  readonly agent: Agent;
  readonly host: Host;
  readonly forMs: number;
}

export interface Fault {
  readonly weight: number;
  /** Whom it is about, for the trace. */
  readonly on: "server" | "shard" | "host" | "world";
  /** It keeps splitguard from seeing or acting, so that less is expected of it meanwhile. */
  readonly hinders?: true;
  /** It means something only to instances that share an etcd. */
  readonly shared?: true;
  strike(strike: Strike): void;
}

const hindrance = (weight: number, on: Fault["on"], spell: (strike: Strike) => Spell): Fault => ({
  weight,
  on,
  hinders: true,
  strike: (strike) => spell(strike).cast(strike.forMs),
});

function stopAgent({ world, shard, agent, forMs }: Strike, state: "frozen" | "dead"): void {
  if (agent.state !== "running") return;
  shard.change(agent.server, `its agent is ${state}`, () => Object.assign(agent, { state }));
  if (world.random.chance(0.7)) world.timeline.after(forMs + world.random.pick([0, 3000]), () => agent.resume());
}

function breakStore({ world, records }: Strike, change: () => void): void {
  records.storeBroke = true;
  for (const shard of world.shards) shard.advance();
  change();
  for (const shard of world.shards) shard.reread();
}

/** A wipe or a restore takes etcd down for a moment. */
function resetCommons({ world, records }: Strike, how: "wipe" | "restore"): void {
  const { commons, random, timeline } = world;
  const downMs = random.between(600, 1500);
  commons.stopped.cast(downMs);
  commons.loseQuorum(downMs);
  if (how === "wipe") commons.wipe(commons.identity);
  else commons.restore(random.between(1, random.pick([2, 8])));
  records.commonsResetAtMs = Math.max(timeline.nowMs, commons.noQuorum.untilMs);
  if (world.setup.instances === "shared") records.hinder(1500);
}

function setPaused(shard: Shard, paused: boolean): void {
  if (shard.etcd.noQuorum.on) return;
  shard.change(undefined, paused ? "is paused" : "is resumed", () => {
    shard.paused = paused;
    shard.writeConfig();
  });
}

export const FAULTS = {
  "agent freezes": { weight: 6, on: "server", strike: (strike) => stopAgent(strike, "frozen") },
  "agent is killed": { weight: 4, on: "server", strike: (strike) => stopAgent(strike, "dead") },
  "agents wake": {
    weight: 4,
    on: "shard",
    strike({ shard }) {
      for (const agent of shard.agents) agent.resume();
    },
  },
  "node is cut off from etcd and its peers": {
    weight: 3,
    on: "server",
    strike({ shard, server, forMs }) {
      shard.advance();
      server.isolated.cast(forMs + 2000);
    },
  },
  "host dies": {
    weight: 2,
    on: "server",
    strike({ world, records, shard, server, agent, forMs }) {
      shard.change(server, "is down", () => {
        server.stop();
        server.hostUp = false;
        agent.state = "dead";
      });
      world.timeline.after(forMs + 3000, () => {
        server.hostUp = true;
        records.hinder(0);
        if (world.random.chance(0.5)) agent.resume();
        else if (!server.up) shard.change(server, `comes back as a ${server.role}`, () => server.start(server.role));
      });
    },
  },
  "server restarts": {
    weight: 1,
    on: "server",
    strike: ({ shard, server }) => server.up && shard.change(server, "is back", () => server.start(server.role)),
  },
  "standby is promoted by hand": {
    weight: 5,
    on: "shard",
    strike(strike) {
      const { world, shard } = strike;
      const agent = world.random.pick(shard.agents.filter(({ server }) => server.up && server.role === "standby"));
      if (!agent) return;
      const { server } = agent;
      // An agent that is awake would put an end to it within a second.
      if (world.random.chance(0.6)) stopAgent({ ...strike, agent }, "dead");
      // Started without standby.signal, it stays on its timeline.
      const timeline = server.timeline + world.random.pick([0, 1, 1]);
      shard.change(server, `is a primary on timeline ${timeline}`, () => server.promote(timeline));
    },
  },
  switchover: {
    weight: 3,
    on: "shard",
    strike({ world, shard }) {
      const awake = shard.agents.filter(({ state, server }) => state === "running" && !server.isolated.on);
      const leader = awake.find(({ server }) => server === shard.holder);
      const next = awake.find((agent) => agent !== leader && agent.eligible);
      if (!leader || !next || world.etcd.noQuorum.on) return;
      leader.demote("a switchover");
      shard.releaseLease();
      world.timeline.after(world.random.between(1, 80), () => {
        if (!shard.holder && next.state === "running" && next.eligible && !world.etcd.noQuorum.on) next.takeLease();
      });
    },
  },
  "leader key is deleted by hand": {
    weight: 1,
    on: "shard",
    strike: ({ world, shard }) => shard.holder && !world.etcd.noQuorum.on && shard.releaseLease(),
  },
  pause: {
    weight: 2,
    on: "shard",
    strike({ world, shard, forMs }) {
      setPaused(shard, true);
      world.timeline.after(forMs + 2000, () => setPaused(shard, false));
    },
  },
  "standbys are tagged nofailover": {
    weight: 2,
    on: "shard",
    strike({ shard }) {
      for (const agent of shard.agents.filter(
        ({ server, state }) => server.role === "standby" && state === "running",
      )) {
        shard.change(agent.server, "may not be promoted", () => Object.assign(agent, { nofailover: true }));
        agent.cycle();
      }
    },
  },
  "standby is restored from a fenced node's backup": {
    weight: 1,
    on: "shard",
    strike({ shard }) {
      const source = shard.servers.find(({ gated, up }) => gated && up);
      const copy = shard.servers.find((server) => server.up && server.role === "standby" && !server.written.marker);
      if (source && copy) shard.change(copy, `is a copy of ${source.name}`, () => copy.copyFrom(source));
    },
  },
  "fence is taken down behind splitguard's back": {
    weight: 1,
    on: "shard",
    strike({ world, shard }) {
      const server = shard.servers.find(({ gated, up }) => gated && up);
      const marker = world.random.chance(0.5) ? server?.written.marker : undefined;
      if (!server) return;
      shard.change(server, marker ? "keeps only its marker" : "has no fence", () => {
        server.written = { gate: server.ownSetting, marker };
        server.reload();
      });
    },
  },
  "server ignores a fence": hindrance(2, "server", ({ server }) => server.ignoresFence),
  "firewall command fails": hindrance(1, "world", ({ world }) => world.firewallBroken),

  "etcd loses quorum": {
    weight: 3,
    on: "world",
    hinders: true,
    strike({ world, forMs }) {
      world.etcd.loseQuorum(forMs);
      if (world.setup.replication.sameEtcd) world.commons.loseQuorum(forMs);
    },
  },
  "etcd is wiped": {
    weight: 1.5,
    on: "world",
    strike(strike) {
      const { etcd, random } = strike.world;
      breakStore(strike, () => etcd.wipe(random.chance(0.5) ? etcd.identity : random.hex()));
      if (strike.world.setup.replication.sameEtcd) resetCommons(strike, "wipe");
    },
  },
  "etcd is restored from a snapshot": {
    weight: 1.5,
    on: "world",
    strike(strike) {
      const { etcd, random, setup } = strike.world;
      breakStore(strike, () => etcd.restore(random.between(1, 6)));
      if (setup.replication.sameEtcd) resetCommons(strike, "restore");
    },
  },
  "etcd answers from the past": {
    weight: 1,
    on: "host",
    hinders: true,
    strike: (strike) => breakStore(strike, () => strike.host.staleReads.cast(strike.forMs)),
  },
  "watch goes silent": { weight: 2, on: "host", strike: ({ host, forMs }) => host.watchSilent.cast(2 * forMs) },
  "answers come late": hindrance(4, "host", ({ host }) => host.slow),
  "splitguard is cut off from etcd": hindrance(2, "host", ({ host }) => host.cutFromStore),
  "splitguard is cut off from a node": {
    weight: 4,
    on: "server",
    hinders: true,
    strike: ({ host, server, forMs }) => host.cutFrom(server.address, forMs),
  },
  "a server's second address stops answering": {
    weight: 1,
    on: "shard",
    hinders: true,
    strike: ({ host, shard, forMs }) => host.cutFrom(shard.declared.alias ?? "", forMs),
  },
  "evidence cannot be copied": {
    weight: 3,
    on: "host",
    strike: ({ host, forMs }) => host.copyFails.cast(forMs + 3000),
  },
  "fencing connections lead to the holder": hindrance(1, "host", ({ host }) => host.misrouted),
  "journal cannot be written": hindrance(2, "host", ({ host }) => host.disk.unwritable),
  "splitguard crashes": {
    weight: 4,
    on: "host",
    hinders: true,
    strike: ({ deployment, host, forMs }) => deployment.crash(host, forMs, false),
  },
  "splitguard crashes and loses its journal": {
    weight: 2,
    on: "host",
    hinders: true,
    strike({ deployment, records, host, forMs }) {
      records.folderLost = true;
      deployment.crash(host, forMs, true);
    },
  },
  "splitguard is paused": {
    weight: 4,
    on: "host",
    hinders: true,
    strike: ({ deployment, host, forMs }) => deployment.freeze(host, forMs),
  },
  "splitguard is restarted": {
    weight: 2,
    on: "host",
    hinders: true,
    strike: ({ deployment, records, host, forMs }) => deployment.stop(host, forMs).then(() => records.hinder(forMs)),
  },

  "splitguard is cut off from the shared etcd": {
    ...hindrance(8, "host", ({ host }) => host.cutFromCommons),
    shared: true,
  },
  "the shared etcd's messages get lost": { ...hindrance(8, "host", ({ host }) => host.lossy), shared: true },
  "the shared etcd loses quorum": {
    weight: 5,
    on: "world",
    hinders: true,
    shared: true,
    strike: ({ world, forMs }) => world.commons.loseQuorum(forMs),
  },
  "the shared etcd is wiped": { weight: 3, on: "world", shared: true, strike: (at) => resetCommons(at, "wipe") },
  "the shared etcd is restored": { weight: 4, on: "world", shared: true, strike: (at) => resetCommons(at, "restore") },

  "alerts arrive, three times over": {
    weight: 2,
    on: "shard",
    strike({ world, operator, shard }) {
      for (const delayMs of [0, 1, world.random.between(2, 900)])
        world.timeline.after(delayMs, () => operator.alert(shard));
    },
  },
  "operator places a hold": {
    weight: 2,
    on: "shard",
    strike: ({ world, operator, shard, forMs }) => operator.hold(world.random.pick([shard, undefined]), forMs + 2000),
  },
  "operator fences": {
    weight: 1,
    on: "server",
    strike: ({ operator, shard, server }) => operator.byHand("fence", shard, server),
  },
  "operator unfences": {
    weight: 1,
    on: "server",
    strike: ({ operator, shard, server }) => operator.byHand("unfence", shard, server),
  },
} satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;

const ALL_FAULTS = Object.entries<Fault>(FAULTS).map(([name, fault]) => ({ ...fault, name: name as FaultName }));
const UNSHARED_FAULTS = ALL_FAULTS.filter(({ shared }) => !shared);

/** One at random, of those that can happen in this world. */
export function anyFault({ setup, random }: World): FaultName {
  return random.weighted(setup.instances === "shared" ? ALL_FAULTS : UNSHARED_FAULTS).name;
}

export function inflict(name: FaultName, strike: Strike): void {
  const fault: Fault = FAULTS[name];
  const { world, records, shard, server, host, forMs } = strike;
  const subject = { server: `${shard.name}/${server.name}`, shard: shard.name, host: host.name, world: "" }[fault.on];
  world.timeline.note("FAULT", [name, subject, fault.hinders && `for ${forMs} ms`].filter(Boolean).join(", "));
  records.count(`fault: ${name}`);
  if (fault.hinders) records.hinder(forMs);
  fault.strike(strike);
}
