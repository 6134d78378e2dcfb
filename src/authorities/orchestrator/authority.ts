import pLimit from "p-limit";
import { z } from "zod";
import type { Leadership } from "../../core/snapshot.ts";
import type { Clock } from "../../support/clock.ts";
import { messageOf } from "../../support/errors.ts";
import { Pacer } from "../../support/pacer.ts";
import type { Authority, AuthorityMemory, ClusterReport, Member, ReportListener, Voter } from "../authority.ts";
import type { ClusterInfo, OrchestratorApi } from "./api.ts";
import type { OrchestratorSettings } from "./config.ts";
import { askRaft, isSound, leaderAmong, whyNoLeader } from "./raft.ts";
import {
  type Judgement,
  judge,
  masterAmong,
  ofPrimaries,
  overtakenRecovery,
  type ShardReplies,
  standingOf,
} from "./shard.ts";

const FLEET_POLL_MS = 1000;
/** As often as orchestrator itself polls. A shard whose listing changes, or whose recovery runs, is read at once. */
const SHARD_POLL_MS = 5000;
const SHARDS_AT_ONCE = 8;

const remembered = z.object({ format: z.literal(1), overtaken: z.record(z.string(), z.string()) });

interface Shard {
  /** Every member that it is known to have had. */
  readonly known: Set<string>;
  members: readonly Member[];
  replies?: ShardReplies;
  judgement: Judgement;
  termSeenAtMs: number;
  askedAtMs: number;
  /** Its rows of clusters-info when it was last read. */
  listing?: string;
  /** Why the last answer is not trusted. */
  failure?: string;
  everTrusted?: boolean;
}

/** The node to read from, and why it is not to be trusted, if it is not. */
interface Source {
  readonly url: string;
  readonly askedAtMs: number;
  readonly clusters: readonly ClusterInfo[];
  readonly failure?: string;
}

/** orchestrator, as seen through its raft leader. It has no lease, and its answers are cached. */
export class OrchestratorAuthority implements Authority {
  readonly name: string;
  readonly engine = "mysql";
  readonly #urls: readonly string[];
  readonly #api: OrchestratorApi;
  readonly #memory: AuthorityMemory;
  readonly #clock: Clock;
  readonly #shards = new Map<string, Shard>();
  /** By alias, the recovery that a change by hand has overtaken. */
  readonly #overtaken: Map<string, string>;
  #listener: ReportListener = () => {};
  #voters: readonly Voter[] = [];
  #closed = false;

  constructor({ name, urls }: OrchestratorSettings, api: OrchestratorApi, memory: AuthorityMemory, clock: Clock) {
    this.name = name;
    this.#urls = urls;
    this.#api = api;
    this.#memory = memory;
    this.#clock = clock;
    this.#overtaken = new Map(Object.entries(remembered.safeParse(memory.recall()).data?.overtaken ?? {}));
  }

  async discover(listener: ReportListener): Promise<void> {
    this.#listener = listener;
    const failure = await this.#readFleet(() => true);
    if (failure !== undefined) throw new Error(failure);
  }

  follow(listener: ReportListener): void {
    this.#listener = listener;
    void this.#poll();
  }

  async ask(alias: string): Promise<ClusterReport> {
    const askedAtMs = this.#clock.nowMs();
    await this.#source().then(
      (source) => this.#readShard(alias, source),
      (error) => this.#fail(alias, messageOf(error), askedAtMs),
    );
    return this.#reportOf(alias);
  }

  async askAgents(): Promise<void> {}

  introduce(alias: string, member: string): void {
    this.#shard(alias).known.add(member);
  }

  forget(alias: string, member: string | undefined): void {
    if (member === undefined) this.#shards.delete(alias);
    else this.#shards.get(alias)?.known.delete(member);
  }

  voters(): readonly Voter[] {
    return this.#voters;
  }

  async askVoters(): Promise<void> {
    const answers = await askRaft(this.#urls, this.#api.raftStatus, false);
    this.#voters = this.#urls.map((url) => ({
      name: new URL(url).host,
      urls: [url],
      healthy: isSound(answers.find((answer) => answer.url === url)?.status),
      learner: false,
    }));
  }

  close(): void {
    this.#closed = true;
    this.#listener = () => {};
    this.#api.close();
  }

  async #poll(): Promise<void> {
    const pacer = new Pacer();
    while (!this.#closed) {
      const nowMs = this.#clock.nowMs();
      const isDue = (shard: Shard, listing: string | undefined) =>
        listing !== shard.listing || !shard.judgement.holder || nowMs - shard.askedAtMs >= SHARD_POLL_MS;
      pacer.every("fleet", 0, nowMs, () => this.#readFleet(isDue));
      pacer.every("voters", SHARD_POLL_MS, nowMs, () => this.askVoters());
      await this.#clock.sleep(FLEET_POLL_MS);
    }
  }

  /** Without a leader any node will do for finding members, which are then watched with no authority to act on. */
  async #source(): Promise<Source> {
    const askedAtMs = this.#clock.nowMs();
    const answers = await askRaft(this.#urls, this.#api.raftStatus, true);
    const leader = leaderAmong(answers);
    const from = async (url: string) => ({ url, askedAtMs, clusters: await this.#api.clusters(url) });
    if (leader) return from(leader);
    const failure = whyNoLeader(answers);
    const anyone = await Promise.any(this.#urls.map(from)).catch(() => Promise.reject(new Error(failure)));
    return { ...anyone, failure };
  }

  /** Resolves with the reason when there is no trusted answer. */
  async #readFleet(isDue: (shard: Shard, listing: string | undefined) => boolean): Promise<string | undefined> {
    const askedAtMs = this.#clock.nowMs();
    try {
      const source = await this.#source();
      // A cluster without an alias changes its name at each failover, so there is nothing to follow it by.
      const aliased = source.clusters.filter(
        ({ ClusterName, ClusterAlias }) => ClusterAlias && ClusterAlias !== ClusterName,
      );
      const listings = new Map<string, string>();
      for (const { ClusterAlias: alias, ClusterName, CountInstances } of aliased)
        listings.set(alias, `${listings.get(alias) ?? ""}${ClusterName} ${CountInstances};`);
      for (const alias of listings.keys()) this.#shard(alias);
      const due = [...this.#shards].filter(
        ([alias, shard]) => shard.failure !== source.failure || isDue(shard, listings.get(alias)),
      );
      await pLimit(SHARDS_AT_ONCE).map(due, ([alias, shard]) => {
        shard.listing = listings.get(alias);
        return this.#readShard(alias, source);
      });
      const noAliases = this.#shards.size === 0 && source.clusters.length > 0;
      return noAliases ? "no cluster in orchestrator has an alias; set DetectClusterAliasQuery" : source.failure;
    } catch (error) {
      for (const alias of this.#shards.keys()) this.#fail(alias, messageOf(error), askedAtMs);
      return messageOf(error);
    }
  }

  async #readShard(alias: string, source: Source): Promise<void> {
    const shard = this.#shard(alias);
    const { failure, askedAtMs } = source;
    if (failure !== undefined && shard.everTrusted) return this.#fail(alias, failure, askedAtMs);
    try {
      const replies = await this.#repliesOf(alias, source);
      if (askedAtMs < shard.askedAtMs) return;
      if (failure === undefined) this.#noteOvertaken(alias, overtakenRecovery(replies));
      const judgement = judge(replies, this.#overtaken.get(alias));
      if (judgement.term !== shard.judgement.term) shard.termSeenAtMs = this.#clock.nowMs();
      const names = [...new Set([...replies.instances.map(({ Key }) => Key), ...replies.strays.keys()])].sort();
      if (names.join() !== shard.members.map(({ name }) => name).join())
        shard.members = names.map((name) => ({ name, address: name }));
      for (const name of names) shard.known.add(name);
      const doubt = judgement.doubt ?? this.#leadsElsewhere(alias, source);
      Object.assign(shard, { replies, judgement: { ...judgement, doubt }, askedAtMs, failure });
      shard.everTrusted ||= failure === undefined;
      this.#listener(this.#reportOf(alias));
    } catch (error) {
      this.#fail(alias, failure ?? `orchestrator does not describe ${alias} (${messageOf(error)})`, askedAtMs);
    }
  }

  async #repliesOf(alias: string, { url, clusters }: Source): Promise<ShardReplies> {
    const api = this.#api;
    const [instances, recoveries] = await Promise.all([api.instances(url, alias), api.recoveries(url, alias)]);
    const former = ofPrimaries(recoveries).flatMap(({ AnalysisEntry, SuccessorKey }) => [
      AnalysisEntry.AnalyzedInstanceKey,
      SuccessorKey,
    ]);
    const ours = new Set([...this.#shard(alias).known, ...former]);
    for (const { Key } of instances) ours.delete(Key);
    // Under ClusterNameToAlias, a former primary's own cluster is listed with the shard's alias too.
    const apart = clusters.filter(
      ({ ClusterName, ClusterAlias }) => ours.has(ClusterName) && [ClusterName, alias].includes(ClusterAlias),
    );
    const strays = await Promise.all(
      apart.map(async ({ ClusterName: name }) => [name, await api.master(url, name).catch(() => undefined)] as const),
    );
    const stillOurs = strays.filter(([, instance]) => (instance?.SuggestedClusterAlias || alias) === alias);
    return { master: masterAmong(instances), instances, recoveries, strays: new Map(stillOurs) };
  }

  /** A host that was reused as the primary of another shard would look like a second writer in this one. */
  #leadsElsewhere(alias: string, { clusters }: Source): string | undefined {
    const { known } = this.#shard(alias);
    const moved = clusters.find(
      ({ ClusterName, ClusterAlias }) => known.has(ClusterName) && ![alias, ClusterName].includes(ClusterAlias),
    );
    return moved && `${moved.ClusterName} now leads ${moved.ClusterAlias}, and should be forgotten in ${alias}`;
  }

  #noteOvertaken(alias: string, recovery: string | undefined): void {
    if (recovery === undefined || this.#overtaken.get(alias) === recovery) return;
    this.#memory.remember({ format: 1, overtaken: Object.fromEntries(this.#overtaken.set(alias, recovery)) });
  }

  #fail(alias: string, failure: string, askedAtMs: number): void {
    const shard = this.#shard(alias);
    if (askedAtMs < shard.askedAtMs) return;
    Object.assign(shard, { failure, askedAtMs });
    this.#listener(this.#reportOf(alias));
  }

  #reportOf(alias: string): ClusterReport {
    const { judgement, failure, askedAtMs, termSeenAtMs, members, replies } = this.#shard(alias);
    const leadership: Leadership = {
      ...judgement,
      trust: failure === undefined ? "quorum" : "no-quorum",
      doubt: failure ?? judgement.doubt,
      askedAtMs,
      termSeenAtMs,
      polled: true,
      paused: false,
      standbyCluster: false,
      failsafe: "off",
    };
    const standing = (member: string) => standingOf(replies?.instances.find(({ Key }) => Key === member));
    return { cluster: alias, leadership, members, standing };
  }

  #shard(alias: string): Shard {
    const shard = this.#shards.get(alias) ?? {
      known: new Set(),
      members: [],
      judgement: { term: "unknown" },
      termSeenAtMs: 0,
      askedAtMs: Number.NEGATIVE_INFINITY,
      failure: "orchestrator has not answered yet",
    };
    this.#shards.set(alias, shard);
    return shard;
  }
}
