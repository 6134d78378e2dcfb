import type { Clock } from "../../support/clock.ts";
import { Pacer } from "../../support/pacer.ts";
import { spreadOver } from "../../support/spread.ts";
import { AGENT_POLL_MS, type Scope } from "./scope.ts";

const ROUND_MS = 1000;
const CLOSE_ROUND_MS = 100;
const SCOPES_PER_BATCH = 32;
const VOTER_POLL_MS = 5000;
const URGENT_AGENT_POLL_MS = 250;
/** Keeps a large fleet's first questions from timing out behind each other. */
const FIRST_QUESTIONS_PER_ROUND = 200;
/** Past this many urgent scopes, one read of the whole fleet is cheaper than one for each. */
const MAX_SINGLE_READS = 16;
/** Multiples of it fall evenly between 0 and 1, however many there are. */
const GOLDEN_RATIO = 0.618034;

/** None of these rejects. */
export interface Questions {
  /** The scopes that this instance watches. */
  scopes(): Scope[];
  isWatched(scope: Scope): boolean;
  /** Of one scope, or of all. */
  keys(scope?: Scope): Promise<unknown>;
  lease(scope: Scope): Promise<unknown>;
  agent(scope: Scope, member: string): Promise<unknown>;
  voters(): Promise<unknown>;
}

/** When to ask what: a slow round over the whole fleet, and a fast one over the scopes whose leader may change. */
export class Polling {
  readonly #ask: Questions;
  readonly #clock: Clock;
  readonly #store = new Pacer();
  readonly #pacers = new WeakMap<Scope, { store: Pacer; agents: Pacer }>();
  readonly #close = new Set<Scope>();
  #paced = 0;
  #running = false;
  #followingClosely = false;

  constructor(ask: Questions, clock: Clock) {
    this.#ask = ask;
    this.#clock = clock;
  }

  start(): void {
    this.#running = true;
    void this.#goRound();
  }

  stop(): void {
    this.#running = false;
  }

  /** Call after any news of a scope. */
  review(scope: Scope, nowMs: number): void {
    if (!this.#running || !scope.needsCloseWatch(nowMs) || !this.#ask.isWatched(scope)) return;
    this.#close.add(scope);
    if (!this.#followingClosely) void this.#followClosely();
  }

  async #goRound(): Promise<void> {
    while (this.#running) {
      this.#store.every("keys", 0, this.#clock.nowMs(), () => this.#ask.keys());
      this.#store.every("voters", VOTER_POLL_MS, this.#clock.nowMs(), () => this.#ask.voters());
      const scopes = this.#ask.scopes();
      await spreadOver(this.#clock, ROUND_MS, scopes, SCOPES_PER_BATCH, (batch) => {
        const nowMs = this.#clock.nowMs();
        const firstQuestions = { left: (batch.length * FIRST_QUESTIONS_PER_ROUND) / scopes.length };
        for (const scope of this.#running ? batch : [])
          this.#attend(scope, nowMs, scopes.length * ROUND_MS, firstQuestions);
      });
    }
  }

  async #followClosely(): Promise<void> {
    this.#followingClosely = true;
    // The news that called for this goes to the runner first.
    await this.#clock.sleep(0);
    while (this.#running && this.#close.size > 0) {
      const nowMs = this.#clock.nowMs();
      const urgent = [...this.#close].filter((scope) => scope.isUrgent(nowMs));
      if (urgent.length > MAX_SINGLE_READS) this.#store.every("keys", 0, nowMs, () => this.#ask.keys());
      else for (const scope of urgent) this.#pacersOf(scope).store.every("keys", 0, nowMs, () => this.#ask.keys(scope));
      for (const scope of this.#close) {
        if (!scope.needsCloseWatch(nowMs) || !this.#ask.isWatched(scope)) this.#close.delete(scope);
        else this.#attend(scope, nowMs, Number.POSITIVE_INFINITY, { left: Number.POSITIVE_INFINITY });
      }
      await this.#clock.sleep(CLOSE_ROUND_MS);
    }
    this.#followingClosely = false;
  }

  /** A small fleet's leases are read every `leaseShownMs`, sooner than safety needs, to show people a fresh figure. */
  #attend(scope: Scope, nowMs: number, leaseShownMs: number, firstQuestions: { left: number }): void {
    const { store, agents } = this.#pacersOf(scope);
    if (scope.keys.leader?.lease)
      store.every("lease", Math.min(scope.leasePollMs, leaseShownMs), nowMs, () => this.#ask.lease(scope));
    const urgent = scope.isUrgent(nowMs);
    for (const member of scope.apiUrls.keys()) {
      const canWait = !agents.knows(member) && scope.agentPollMs(member) >= AGENT_POLL_MS;
      if (canWait && firstQuestions.left-- <= 0) continue;
      const periodMs = urgent ? URGENT_AGENT_POLL_MS : scope.agentPollMs(member);
      agents.every(member, periodMs, nowMs, () => this.#ask.agent(scope, member));
    }
  }

  #pacersOf(scope: Scope): { store: Pacer; agents: Pacer } {
    const known = this.#pacers.get(scope);
    if (known) return known;
    const pacers = { store: new Pacer(), agents: new Pacer((this.#paced++ * GOLDEN_RATIO) % 1) };
    this.#pacers.set(scope, pacers);
    return pacers;
  }
}
