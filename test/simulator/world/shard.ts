import type { StoreKey } from "../../../src/authorities/patroni/store.ts";
import type { Random } from "../random.ts";
import type { Timeline } from "../timeline.ts";
import { Agent, LOOP_WAIT_MS, MAX_LAG } from "./agent.ts";
import { type Etcd, TTL_MS } from "./etcd.ts";
import { Server } from "./server.ts";

const MS_PER_COMMIT = 10;
/** The leader publishes its position only this many commits apart, which spares the reader most of its parsing. */
const PUBLISH_EVERY = 300;

export interface ShardSetup {
  readonly nodes: number;
  readonly failsafe: boolean;
  /** Every standby is tagged nofailover. */
  readonly noCandidate?: boolean;
  /** No rewind works, so a node that diverged must be rebuilt. */
  readonly noRewind?: boolean;
  /** The config also lists an unrelated primary, or a second address of the first node. */
  readonly listed?: "stranger" | "alias";
}

/** One Patroni scope: its servers, their agents, and a client on each primary that commits as long as it can. */
export class Shard {
  readonly name: string;
  readonly etcd: Etcd;
  readonly timeline: Timeline;
  readonly random: Random;
  readonly lineage: string;
  readonly failsafeMode: boolean;
  readonly rewinds: boolean;
  readonly agents: Agent[];
  readonly servers: Server[];
  readonly stranger?: Server;
  /** The nodes that splitguard's config lists. */
  readonly declared: Record<string, string> = {};
  readonly addresses = new Map<string, Server>();
  paused = false;
  lastHolder?: Server;
  promotedTimeline = 1;
  publishedPosition = 0;
  /** Before this, no standby has got round to the vacancy. */
  electionOpensAtMs = 0;
  onChange = () => {};
  readonly #keyNames = new Map<string, string>();
  #advancedToTick = 0;

  constructor(name: string, setup: ShardSetup, etcd: Etcd, timeline: Timeline, random: Random) {
    this.name = name;
    this.etcd = etcd;
    this.timeline = timeline;
    this.random = random;
    this.lineage = `system of ${name}`;
    this.failsafeMode = setup.failsafe;
    this.rewinds = !setup.noRewind;
    const root = { from: 0 };
    const ownSetting = random.pick([null, "auto_explain"]);
    const server = (node: string, lineage: string) => new Server(name, node, lineage, root, ownSetting, timeline);
    this.servers = ["a", "b", "c"].slice(0, setup.nodes).map((node) => server(node, this.lineage));
    this.agents = this.servers.map((each) => new Agent(this, each));
    for (const each of this.servers) this.addresses.set(each.address, each);

    const first = this.servers[0] as Server;
    first.role = "primary";
    if (setup.listed === "stranger") {
      this.stranger = server("stranger", "another system");
      this.stranger.role = "primary";
    }
    if (setup.listed) {
      const address = `${setup.listed}.${name}:5432`;
      this.declared[setup.listed] = address;
      this.addresses.set(address, this.stranger ?? first);
    }
    for (const agent of this.agents) {
      agent.nofailover = setup.noCandidate === true && agent.server !== first;
      agent.cycle();
      agent.loopForever(random.between(1, LOOP_WAIT_MS));
    }
    etcd.watch((key, deleted) => key.startsWith(`${name}/`) && this.#keyChanged(key, deleted));
    this.lastHolder = first;
  }

  get holder(): Server | undefined {
    const name = this.key("leader")?.value;
    return this.servers.find((server) => server.name === name);
  }

  get term(): string {
    const leader = this.key("leader");
    return leader ? `${leader.value} since ${leader.createRevision}` : "vacant";
  }

  /** A failover or a promotion is about to happen. */
  get changing(): boolean {
    const { holder } = this;
    const awake = this.agents.filter(({ state }) => state === "running");
    if (!holder) return !this.paused && awake.some(({ eligible, server }) => eligible || server.isPrimary);
    return !holder.isPrimary || !awake.some(({ server }) => server === holder && !server.isolated.on);
  }

  agentOf(server: Server): Agent | undefined {
    return this.agents.find((agent) => agent.server === server);
  }

  key(name: string): StoreKey | undefined {
    return this.etcd.get(this.#keyName(name));
  }

  put(name: string, value: string, lease?: string): void {
    this.etcd.put(this.#keyName(name), value, lease);
  }

  releaseLease(): void {
    this.etcd.delete(this.#keyName("leader"));
  }

  /** The keys that a leader keeps up, and writes again after a wipe. */
  publish(leader: Server): void {
    this.put("initialize", this.lineage);
    if (!this.key("config")) this.writeConfig();
    if (this.failsafeMode && !this.key("failsafe")) {
      const members = this.agents.map(({ server, apiUrl }) => [server.name, apiUrl]);
      this.put("failsafe", JSON.stringify(Object.fromEntries(members)));
    }
    const moved = leader.position - this.publishedPosition;
    if (!leader.isPrimary || leader.gated || (moved >= 0 && moved < PUBLISH_EVERY && this.key("status"))) return;
    this.put("status", `{"optime":${leader.position}}`);
    this.reread();
  }

  writeConfig(): void {
    const timing = { ttl: TTL_MS / 1000, loop_wait: LOOP_WAIT_MS / 1000, maximum_lag_on_failover: MAX_LAG };
    this.put("config", JSON.stringify({ ...timing, pause: this.paused, failsafe_mode: this.failsafeMode }));
  }

  /** Agents go by what the store says, also after a restore. Without a config key they keep the one they had. */
  reread(): void {
    this.paused = this.key("config")?.value.includes('"pause":true') ?? this.paused;
    this.publishedPosition = Number(/\d+/.exec(this.key("status")?.value ?? "")?.[0] ?? 0);
    this.onChange();
  }

  /** Every change goes through here, so that the commits before it are counted under the old state. */
  change(server: Server | undefined, what: string, change: () => unknown): void {
    this.advance();
    this.timeline.note(server ? `${this.name}/${server.name}` : this.name, what);
    change();
    this.onChange();
  }

  /** Brings every log up to now. */
  advance(): void {
    const tick = Math.floor(this.timeline.nowMs / MS_PER_COMMIT);
    const commits = tick - this.#advancedToTick;
    if (commits === 0) return;
    this.#advancedToTick = tick;
    for (const server of this.servers) if (server.accepts) server.position += commits;
    for (const server of this.servers) if (server.source && server.streaming) server.catchUp(server.source);
  }

  #keyChanged(key: string, deleted: boolean): void {
    this.lastHolder = this.holder ?? this.lastHolder;
    this.onChange();
    if (!deleted || key !== this.#keyName("leader")) return;
    // Standbys watch the leader key. They are quick when the old leader's agent refuses their call, slow when it hangs.
    const hangs = this.lastHolder && this.agentOf(this.lastHolder)?.state === "frozen";
    for (const agent of this.agents) {
      if (!hangs) this.timeline.after(this.random.between(84, 140), () => agent.cycle());
    }
    this.electionOpensAtMs = this.timeline.nowMs + (hangs ? this.random.between(300, 2000) : 84);
  }

  #keyName(name: string): string {
    const known = this.#keyNames.get(name);
    if (known) return known;
    this.#keyNames.set(name, `${this.name}/${name}`);
    return this.#keyName(name);
  }
}
