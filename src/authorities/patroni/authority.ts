import type { Clock } from "../../support/clock.ts";
import { messageOf } from "../../support/errors.ts";
import { claimRightOfWay } from "../../support/right-of-way.ts";
import type { Authority, AuthorityMemory, ClusterReport, Member, ReportListener, Voter } from "../authority.ts";
import type { Agents } from "./agents.ts";
import { Continuity } from "./continuity.ts";
import { groupByScope, parseScope, scopeOf } from "./keys.ts";
import { Polling } from "./polling.ts";
import { Scope } from "./scope.ts";
import type { PatroniStore } from "./store.ts";

/** How far back to look for members whose keys have expired. */
const REVISIONS_BACK = [2n, 8n, 64n, 1024n];

/** Patroni, as seen through its store and its agents. */
export class PatroniAuthority implements Authority {
  readonly name: string;
  readonly engine = "postgres";
  readonly #store: PatroniStore;
  readonly #agents: Agents;
  readonly #clock: Clock;
  readonly #continuity: Continuity;
  readonly #scopes = new Map<string, Scope>();
  readonly #polling: Polling;
  #listener: ReportListener = () => {};
  #voters: readonly Voter[] = [];
  #isWatched = (_cluster: string) => true;

  constructor(name: string, store: PatroniStore, agents: Agents, memory: AuthorityMemory, clock: Clock) {
    this.name = name;
    this.#store = store;
    this.#agents = agents;
    this.#clock = clock;
    this.#continuity = new Continuity(memory);
    this.#polling = new Polling(
      {
        scopes: () => [...this.#scopes.values()].filter(({ name }) => this.#isWatched(name)),
        isWatched: (scope) => this.#scopes.get(scope.name) === scope && this.#isWatched(scope.name),
        keys: (scope) => this.#read(scope),
        lease: (scope) => this.#readLease(scope),
        agent: (scope, member) => this.#askAgent(scope, member),
        voters: () => this.askVoters(),
      },
      clock,
    );
    for (const scope of this.#continuity.upsetBefore) this.#scope(scope).upset(clock.nowMs());
  }

  async discover(listener: ReportListener): Promise<void> {
    this.#listener = listener;
    const failure = await this.#read();
    if (failure !== undefined) throw new Error(failure);
  }

  follow(listener: ReportListener): void {
    this.#listener = listener;
    this.#store.watch((key) => {
      const scope = this.#scopes.get(scopeOf(key) ?? "");
      if (!scope || !key.endsWith("/leader")) return;
      if (scope.lease?.overdue) claimRightOfWay(this.#clock);
      void this.#read(scope);
    });
    this.#polling.start();
  }

  async ask(cluster: string): Promise<ClusterReport> {
    const scope = this.#scope(cluster);
    await this.#read(scope);
    return scope.report(this.#clock.nowMs());
  }

  async askAgents(cluster: string): Promise<void> {
    const scope = this.#scope(cluster);
    await Promise.all([
      this.#readLease(scope),
      ...[...scope.apiUrls.keys()].map((member) => this.#askAgent(scope, member)),
    ]);
  }

  async formerMembers(cluster: string): Promise<Member[]> {
    const scope = this.#scope(cluster);
    const { leader, failedOver } = scope.keys;
    const from = leader?.createRevision ?? this.#continuity.mark?.revision ?? 0n;
    const found = new Map<string, Member>();
    // The history key appears only a cycle after a promotion, so a young term is looked behind as well.
    const young = (this.#continuity.mark?.revision ?? 0n) - from < 64n;
    for (const back of leader && !failedOver && !young ? [] : REVISIONS_BACK.filter((step) => step < from)) {
      const past = await this.#store.readAt?.(`${cluster}/`, from - back).catch(() => undefined);
      if (!past) break;
      for (const member of parseScope(cluster, past.keys).members)
        if (!found.has(member.name)) found.set(member.name, member);
    }
    return [...found.values()].filter(({ name }) => !scope.keys.members.some((listed) => listed.name === name));
  }

  introduce(cluster: string, member: string, apiUrl: string | undefined): void {
    const { apiUrls } = this.#scope(cluster);
    if (!apiUrls.has(member)) apiUrls.set(member, apiUrl);
  }

  forget(cluster: string, member: string | undefined): void {
    if (member === undefined) this.#scopes.delete(cluster);
    else this.#scopes.get(cluster)?.apiUrls.delete(member);
  }

  focus(isWatched: (cluster: string) => boolean): void {
    this.#isWatched = isWatched;
  }

  async rebuild(cluster: string, member: string): Promise<void> {
    const apiUrl = this.#scope(cluster).apiUrls.get(member);
    if (!apiUrl) throw new Error(`the REST address of ${member} is not known`);
    await this.#agents.reinitialize(apiUrl);
  }

  voters(): readonly Voter[] {
    return this.#voters;
  }

  async askVoters(): Promise<void> {
    const unknown = () =>
      this.#voters.map((voter) => ({ ...voter, healthy: voter.healthy === undefined ? undefined : false }));
    this.#voters = await this.#store.voters().catch(unknown);
  }

  close(): void {
    this.#polling.stop();
    this.#listener = () => {};
    this.#store.close();
    this.#agents.close();
  }

  /** Reads one scope, or all. Resolves with the reason when that fails. */
  async #read(only?: Scope): Promise<string | undefined> {
    const askedAtMs = this.#clock.nowMs();
    const judge = this.#continuity.expect();
    const affected = () => (only ? [only] : [...this.#scopes.values()]);
    let failure: string | undefined;
    try {
      const answer = await this.#store.read(only ? `${only.name}/` : "");
      const continuity = judge(answer);
      if (continuity === "stale") return undefined;
      const nowMs = this.#clock.nowMs();
      const keys = groupByScope(answer.keys);
      if (!only) for (const name of keys.keys()) this.#scope(name);
      if (continuity === "broken") for (const scope of this.#scopes.values()) scope.upset(nowMs);
      for (const scope of affected()) scope.answered(keys.get(scope.name) ?? [], answer.revision, askedAtMs, nowMs);
      if (!only || continuity === "broken") {
        this.#continuity.save(
          [...this.#scopes.values()].filter(({ isUpset }) => isUpset).map(({ name }) => name),
          nowMs,
        );
      }
    } catch (error) {
      failure = `no answer under quorum (${messageOf(error)})`;
      for (const scope of affected()) scope.failed(failure, askedAtMs);
    }
    for (const scope of affected()) this.#report(scope);
    return failure;
  }

  async #readLease(scope: Scope): Promise<void> {
    const id = scope.keys.leader?.lease;
    if (!id) return;
    scope.leaseRead(id, await this.#store.lease(id).catch(() => undefined));
    this.#report(scope);
  }

  async #askAgent(scope: Scope, member: string): Promise<void> {
    const apiUrl = scope.apiUrls.get(member);
    scope.agentAnswered(member, apiUrl ? await this.#agents.status(apiUrl) : "silent", this.#clock.nowMs());
    this.#report(scope);
  }

  #report(scope: Scope): void {
    if (this.#scopes.get(scope.name) !== scope) return;
    const nowMs = this.#clock.nowMs();
    this.#listener(scope.report(nowMs));
    this.#polling.review(scope, nowMs);
  }

  #scope(name: string): Scope {
    const scope = this.#scopes.get(name) ?? new Scope(name);
    this.#scopes.set(name, scope);
    return scope;
  }
}
