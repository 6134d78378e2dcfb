import type { EngineName, Leadership, Standing } from "../core/snapshot.ts";

/** A source of clusters and of who leads them: one Patroni store, or one orchestrator. */
export interface Authority {
  readonly name: string;
  readonly engine: EngineName;
  /**
   * Reads the whole fleet once and reports every cluster to `listener`. Rejects when the authority cannot be
   * read, after reporting its known clusters with `no-quorum`.
   */
  discover(listener: ReportListener): Promise<void>;
  /** Keeps reporting in the background, by watch and by poll, until `close`. */
  follow(listener: ReportListener): void;
  /** Asks afresh, linearizably. Never rejects: a failure is a report with `no-quorum`. */
  ask(cluster: string): Promise<ClusterReport>;
  /** Questions the cluster's agents, so that the next report knows of them. Never rejects. */
  askAgents(cluster: string): Promise<void>;
  /** Members that were listed recently and are no longer, for an instance that has no memory of them. */
  formerMembers?(cluster: string): Promise<Member[]>;
  /** Tells of a member that is remembered from earlier, and that the authority may no longer list. */
  introduce(cluster: string, member: string, apiUrl: string | undefined): void;
  /** Stops asking after a member that is gone for good, or after the whole cluster. */
  forget(cluster: string, member: string | undefined): void;
  /** Lets it spare the leases and agents of clusters that other instances watch. */
  focus?(isWatched: (cluster: string) => boolean): void;
  /** Has the manager wipe the member and copy it anew from the leader. */
  rebuild?(cluster: string, member: string): Promise<void>;
  /** The store's own servers, as last polled. */
  voters(): readonly Voter[];
  /** Polls them now. Never rejects. */
  askVoters(): Promise<void>;
  close(): void;
}

export type ReportListener = (report: ClusterReport) => void;

export interface ClusterReport {
  readonly cluster: string;
  readonly leadership: Leadership;
  /** The members listed now. */
  readonly members: readonly Member[];
  /** What the manager says of a member, listed now or not. */
  standing(member: string): Standing;
  /** The manager's own settings for the cluster, such as Patroni's `config` key. */
  readonly settings?: Readonly<Record<string, unknown>>;
}

export interface Member {
  readonly name: string;
  /** host:port of the database. */
  readonly address: string;
  readonly apiUrl?: string;
  readonly timeline?: number;
  readonly agentVersion?: string;
  readonly tags?: Readonly<Record<string, unknown>>;
  /** Its agent says that the database is stopped, or is no primary. */
  readonly stopped?: boolean;
}

export interface Voter {
  readonly name: string;
  readonly urls: readonly string[];
  /** Absent when it cannot be told. */
  readonly healthy?: boolean;
  /** Learners do not count towards quorum. */
  readonly learner: boolean;
}

/** What an authority must remember across restarts, such as the store's identity and highest revision. */
export interface AuthorityMemory {
  recall(): unknown;
  remember(value: unknown): void;
}
