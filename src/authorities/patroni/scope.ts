import type { Leadership, Lease } from "../../core/snapshot.ts";
import type { ClusterReport } from "../authority.ts";
import { parseScope, type ScopeKeys } from "./keys.ts";
import { type AgentAnswer, type AgentAnswers, failsafeOf, standingOf } from "./standing.ts";
import type { StoreKey } from "./store.ts";

/** Preparing for an expiry starts at most this long before it. */
const PREPARE_SECONDS = 3;
/** An election is followed closely for this long. A post that stays vacant is not urgent any more. */
const CLOSE_WATCH_MS = 120_000;
/** A member key that lives on shows that its agent does too, so an agent has little to add while all is well. */
const CALM_AGENT_POLL_MS = 60_000;
export const AGENT_POLL_MS = 15_000;
/** What must be asked more often than this cannot wait for the round over the whole fleet. */
const CLOSE_POLL_MS = 2000;
const VACANT_AGENT_POLL_MS = 500;
/** With no holder, decisions rest on what the agents say, so their answers age quickly. */
const URGENT_ANSWER_AGE_MS = 2500;

/** All that is known of one Patroni scope. It does no I/O. */
export class Scope {
  readonly name: string;
  keys: ScopeKeys;
  /** REST URLs by member, kept after a member's key expires. */
  readonly apiUrls = new Map<string, string | undefined>();
  #raw: readonly StoreKey[] = [];
  #revision = -1n;
  #askedAtMs = Number.NEGATIVE_INFINITY;
  #failure: string | undefined = "the store has not answered yet";
  #newestTerm = 0n;
  #term = "vacant";
  #termSeenAtMs = 0;
  /** When the store was found wiped, restored or replaced. */
  #upsetAtMs?: number;
  #lease?: { id: string; ttlSeconds: number; remainingSeconds?: number };
  readonly #agents = new Map<string, { answer: AgentAnswer | "silent"; atMs: number; sinceMs: number }>();

  constructor(name: string) {
    this.name = name;
    this.keys = parseScope(name, []);
  }

  /** Answers to concurrent reads arrive in any order. One that was asked later vouches for the newest of them. */
  answered(keys: readonly StoreKey[], revision: bigint, askedAtMs: number, nowMs: number): void {
    if (askedAtMs >= this.#askedAtMs) this.#failure = undefined;
    this.#askedAtMs = Math.max(this.#askedAtMs, askedAtMs);
    if (revision < this.#revision) return;
    this.#revision = revision;
    if (!sameKeys(keys, this.#raw)) this.keys = parseScope(this.name, keys);
    this.#raw = keys;
    const { leader, members, failsafe } = this.keys;
    // A restored store may overtake its old revision unseen, but an earlier term cannot come back by any other way.
    if (leader && leader.createRevision < this.#newestTerm) this.#upsetAtMs = nowMs;
    if (leader) this.#newestTerm = leader.createRevision;
    for (const [name, url] of Object.entries(failsafe ?? {})) this.apiUrls.set(name, url);
    for (const { name, apiUrl } of members) if (apiUrl) this.apiUrls.set(name, apiUrl);

    const vacancy = this.#term.startsWith("vacant") ? this.#term : `vacant after ${this.#term}`;
    const term = leader ? `${leader.createRevision}/${leader.name}` : vacancy;
    if (term !== this.#term || this.#termSeenAtMs === 0) this.#termSeenAtMs = nowMs;
    this.#term = term;
    // A lease restored from a snapshot runs out within its ttl. One that lasts longer is being renewed.
    const { ttl, loop_wait } = this.keys.config;
    const heldForMs = nowMs - Math.max(this.#termSeenAtMs, this.#upsetAtMs ?? 0);
    if (leader && heldForMs > (Math.max(ttl, this.lease?.ttlSeconds ?? 0) + loop_wait) * 1000)
      this.#upsetAtMs = undefined;
  }

  failed(reason: string, askedAtMs: number): void {
    if (askedAtMs < this.#askedAtMs) return;
    this.#failure = reason;
    // Leases stand still without quorum and start afresh after it, so time spent there settles nothing.
    if (this.#upsetAtMs !== undefined) this.#upsetAtMs = askedAtMs;
  }

  upset(nowMs: number): void {
    this.#upsetAtMs = nowMs;
    this.#revision = -1n;
    this.#termSeenAtMs = nowMs;
  }

  get isUpset(): boolean {
    return this.#upsetAtMs !== undefined;
  }

  leaseRead(id: string, lease: { ttlSeconds: number; remainingSeconds?: number } | undefined): void {
    this.#lease = lease && { id, ...lease };
  }

  agentAnswered(member: string, answer: AgentAnswer | "silent", atMs: number): void {
    const last = this.#agents.get(member);
    // Standbys are busiest just as the lease ends. One slow answer must not cancel the one before it.
    const vouched = typeof last?.answer === "object" && !last.answer.primary && atMs - last.atMs < URGENT_ANSWER_AGE_MS;
    if (answer === "silent" && vouched) return;
    this.#agents.set(member, { answer, atMs, sinceMs: last?.answer === answer ? last.sinceMs : atMs });
  }

  get lease(): Lease | undefined {
    if (!this.#lease || this.#lease.id !== this.keys.leader?.lease) return undefined;
    const { ttlSeconds, remainingSeconds } = this.#lease;
    const renewalSeconds = this.keys.config.loop_wait;
    // The store rounds down to whole seconds, so a timely renewal can show one less than ttl - loop_wait.
    const threshold = Math.min(PREPARE_SECONDS, Math.max(0, ttlSeconds - renewalSeconds - 2));
    return {
      ttlSeconds,
      remainingSeconds,
      renewalSeconds,
      overdue: remainingSeconds === undefined ? this.#holderFellSilent(ttlSeconds) : remainingSeconds <= threshold,
    };
  }

  /** How often to ask a member's agent while leadership is not about to change. */
  agentPollMs(member: string): number {
    const { lease, keys } = this;
    if (!keys.leader) return VACANT_AGENT_POLL_MS;
    if (!lease || lease.remainingSeconds !== undefined || member !== keys.leader.name) {
      const answer = this.#agents.get(member)?.answer;
      const calm = this.#failure === undefined && typeof answer === "object" && !answer.failsafeActive;
      return calm ? CALM_AGENT_POLL_MS : AGENT_POLL_MS;
    }
    // A lease outlives its agent by at least ttl - loop_wait, and the silence must be noticed well within that.
    return Math.min(AGENT_POLL_MS, Math.max(500, (lease.ttlSeconds - lease.renewalSeconds) * 250));
  }

  /** Nothing is to be learnt until the lease could be late enough for its alert. From then on, ever more often. */
  get leasePollMs(): number {
    const { lease } = this;
    if (!lease) return 0;
    if (lease.remainingSeconds === undefined) return AGENT_POLL_MS;
    const lateSeconds = Math.max(PREPARE_SECONDS + 2, (lease.ttlSeconds - lease.renewalSeconds) / 2 - 1);
    const { remainingSeconds } = lease;
    return Math.max(250, (remainingSeconds - PREPARE_SECONDS) * 400, (remainingSeconds - lateSeconds) * 1000);
  }

  needsCloseWatch(nowMs: number): boolean {
    const { leader } = this.keys;
    if (!leader || !this.lease || this.#failure !== undefined) return this.isUrgent(nowMs);
    return Math.min(this.leasePollMs, this.agentPollMs(leader.name)) < CLOSE_POLL_MS || this.isUrgent(nowMs);
  }

  /** Where the store shows no countdown, this is the only warning. A lease that outlasts the silence is being renewed. */
  #holderFellSilent(ttlSeconds: number): boolean {
    const agent = this.#agents.get(this.keys.leader?.name ?? "");
    return agent?.answer === "silent" && agent.atMs - agent.sinceMs < 2 * ttlSeconds * 1000;
  }

  /** Leadership may change at any moment. */
  isUrgent(nowMs: number): boolean {
    if (this.#failure !== undefined || this.keys.members.length === 0) return false;
    return this.keys.leader ? this.lease?.overdue === true : nowMs - this.#termSeenAtMs < CLOSE_WATCH_MS;
  }

  report(nowMs: number): ClusterReport {
    const { keys } = this;
    const maxAgeMs = keys.leader ? CALM_AGENT_POLL_MS + 2 * AGENT_POLL_MS : URGENT_ANSWER_AGE_MS;
    const agents = new Map<string, AgentAnswer | "silent">();
    for (const [name, { answer, atMs }] of this.#agents) if (nowMs - atMs <= maxAgeMs) agents.set(name, answer);
    return {
      cluster: this.name,
      leadership: this.#leadership(agents),
      members: keys.members,
      standing: (member) => standingOf(member, keys, agents),
      settings: keys.settings,
    };
  }

  #leadership(agents: AgentAnswers): Leadership {
    const { leader, config, systemId } = this.keys;
    const unsettled =
      (this.isUpset && "the store was wiped, restored or replaced, and Patroni has not settled since") ||
      (!systemId && "the store has no system identifier for the cluster");
    return {
      trust: this.#failure !== undefined ? "no-quorum" : unsettled ? "unsettled" : "quorum",
      doubt: this.#failure ?? (unsettled || undefined),
      askedAtMs: this.#askedAtMs,
      holder: leader?.name,
      term: this.#term,
      termSeenAtMs: this.#termSeenAtMs,
      lease: this.lease,
      paused: config.pause,
      standbyCluster: config.standby_cluster,
      failsafe: failsafeOf(this.keys, agents),
      lineage: systemId,
    };
  }
}

function sameKeys(a: readonly StoreKey[], b: readonly StoreKey[]): boolean {
  return (
    a.length === b.length &&
    a.every(({ key, value, createRevision, lease }, index) => {
      const other = b[index];
      return (
        key === other?.key && value === other.value && createRevision === other.createRevision && lease === other.lease
      );
    })
  );
}
