import type { AgentAnswer } from "../../../src/authorities/patroni/standing.ts";
import { Spell } from "../timeline.ts";
import { TTL_MS } from "./etcd.ts";
import { commitsOnlyIn, type Server } from "./server.ts";
import type { Shard } from "./shard.ts";

export const LOOP_WAIT_MS = 1000;
/** maximum_lag_on_failover. A commit is one byte. */
export const MAX_LAG = 150;

/** Patroni 3.0 beside one server. */
export class Agent {
  readonly server: Server;
  readonly apiUrl: string;
  state: "running" | "frozen" | "dead" = "running";
  nofailover = false;
  /** A primary that cannot reach the store has asked this agent to stand by. */
  readonly failsafe: Spell;
  readonly #shard: Shard;
  #lease?: string;
  #published = { as: "", value: "" };
  #missedLoops = 0;

  constructor(shard: Shard, server: Server) {
    this.#shard = shard;
    this.server = server;
    this.apiUrl = `http://${server.name}.${shard.name}:8008/patroni`;
    this.failsafe = new Spell(shard.timeline);
  }

  get registered(): boolean {
    return this.#shard.key(`members/${this.server.name}`) !== undefined;
  }

  /** Whether it would stand in an election, were it awake and connected. */
  get eligible(): boolean {
    const { server } = this;
    const lag = this.#shard.publishedPosition - server.position;
    return server.up && server.role === "standby" && !server.gated && !this.nofailover && lag <= MAX_LAG;
  }

  status(): AgentAnswer {
    return { primary: this.server.isPrimary, failsafeActive: this.failsafe.on, watchdogFailed: false };
  }

  loopForever(firstInMs: number): void {
    this.#shard.timeline.after(firstInMs, () => {
      this.cycle();
      this.loopForever(LOOP_WAIT_MS);
    });
  }

  resume(): void {
    if (this.state === "running" || !this.server.hostUp) return;
    const restarts = this.state === "dead";
    this.#do(restarts ? "its agent starts" : "its agent wakes", () => {
      this.state = "running";
    });
    this.cycle();
  }

  cycle(): void {
    if (this.state !== "running") return;
    const { server } = this;
    const shard = this.#shard;
    shard.advance();
    if (shard.etcd.noQuorum.on || server.isolated.on) {
      this.#withoutStore();
      return;
    }
    this.#missedLoops = 0;
    this.#lease = shard.etcd.keepAlive(this.#lease);
    if (!server.up && !shard.paused) this.#do("is started as a standby", () => server.start("standby"));
    const { holder } = shard;
    if (holder === server) this.#lead();
    else if (holder) this.#follow(holder);
    else this.#race();
    this.#register();
  }

  takeLease(): void {
    this.#lease = this.#shard.etcd.keepAlive(this.#lease);
    this.#do("takes the lease", () => this.#shard.put("leader", this.server.name, this.#lease));
    this.#lead();
  }

  demote(why: string): void {
    this.#do(`is demoted: ${why}`, () => this.server.start("standby"));
  }

  #withoutStore(): void {
    const shard = this.#shard;
    if (!this.server.isPrimary || shard.paused) return;
    const others = shard.agents.filter((other) => other !== this);
    if (shard.failsafeMode && shard.lastHolder === this.server && others.every((other) => this.#hears(other))) {
      for (const other of others) other.failsafe.cast(TTL_MS);
    } else if (++this.#missedLoops > 1) this.demote("the store does not answer");
  }

  #lead(): void {
    const { server } = this;
    const shard = this.#shard;
    if (!server.isPrimary && shard.paused) {
      this.#do("gives up the lease, as it is no primary", () => shard.releaseLease());
      return;
    }
    shard.put("leader", server.name, this.#lease);
    shard.publish(server);
    if (server.isPrimary) return;
    shard.timeline.after(shard.random.between(20, 600), () => {
      if (this.state !== "running" || shard.holder !== server || !server.up || server.isPrimary) return;
      const newest = Math.max(server.timeline, shard.promotedTimeline);
      shard.promotedTimeline = newest + 1;
      this.#do(`is promoted to timeline ${newest + 1}`, () => server.promote(newest + 1));
      shard.put("history", JSON.stringify([[newest, server.position, "no recovery target specified"]]));
    });
  }

  #follow(holder: Server): void {
    const { server } = this;
    if (this.#shard.paused) return;
    if (server.isPrimary) this.demote(`${holder.name} holds the lease`);
    if (!holder.isPrimary || holder.isolated.on) return;
    if (commitsOnlyIn(server, holder) === 0) {
      if (server.source !== holder) this.#do(`follows ${holder.name}`, () => Object.assign(server, { source: holder }));
    } else if (this.#shard.rewinds && !server.fenced && !holder.fenced) {
      // A fence locks the agent out, so it cannot see that a rewind is needed.
      this.#do(`is rewound, and loses ${commitsOnlyIn(server, holder)} commits`, () => server.copyFrom(holder));
    }
  }

  #race(): void {
    const { server } = this;
    const shard = this.#shard;
    if (server.isPrimary) {
      this.takeLease();
      return;
    }
    if (shard.paused || this.failsafe.on || shard.timeline.nowMs < shard.electionOpensAtMs) return;
    if (server.source) this.#do("stops following", () => Object.assign(server, { source: undefined }));
    const outranks = (other: Agent) =>
      other.server.isPrimary || (other.eligible && other.server.position > server.position);
    if (this.eligible && !shard.agents.some((other) => this.#hears(other) && outranks(other))) this.takeLease();
  }

  #register(): void {
    const { server, nofailover } = this;
    const as = `${server.up} ${server.role} ${server.timeline} ${nofailover}`;
    if (as !== this.#published.as) {
      const value = JSON.stringify({
        conn_url: `postgres://${server.address}/postgres`,
        api_url: this.apiUrl,
        state: server.up ? "running" : "stopped",
        role: server.role === "primary" ? "master" : "replica",
        timeline: server.timeline,
        version: "3.0.2",
        tags: nofailover ? { nofailover } : undefined,
      });
      this.#published = { as, value };
    }
    this.#shard.put(`members/${server.name}`, this.#published.value, this.#lease);
  }

  #hears(other: Agent): boolean {
    return other.state === "running" && !other.server.isolated.on && !this.server.isolated.on;
  }

  #do(what: string, change: () => unknown): void {
    this.#shard.change(this.server, what, change);
  }
}
