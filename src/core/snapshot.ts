/**
 * What was seen of one cluster. Times named `*Ms` are read from a monotonic clock, so a clock jump cannot
 * make an old answer look fresh.
 */
export interface Snapshot {
  readonly cluster: string;
  readonly engine: EngineName;
  readonly atMs: number;
  /** Absent when no authority is configured for the cluster. */
  readonly leadership?: Leadership;
  readonly nodes: readonly NodeView[];
}

export type EngineName = "postgres" | "mysql";

/** The authority's answer to "who leads?". Without quorum, the other fields repeat its last answer. */
export interface Leadership {
  /** `unsettled`: the store answers, but it was wiped, restored or replaced and its manager has not caught up. */
  readonly trust: "quorum" | "no-quorum" | "unsettled";
  /** Why the answer is not trusted, or why it is not enough to act alone. Any doubt means asking a person. */
  readonly doubt?: string;
  /** When the question behind this answer was sent. */
  readonly askedAtMs: number;
  /** The member that leads. Absent while the post is vacant. */
  readonly holder?: string;
  /** Opaque. It changes whenever leadership is lost or won, also by the same member. */
  readonly term: string;
  /** When this term was first seen. A sample from before then says nothing about it. */
  readonly termSeenAtMs: number;
  readonly lease?: Lease;
  readonly paused: boolean;
  /** The holder follows a primary elsewhere, so no writer is healthy. */
  readonly standbyCluster: boolean;
  /** Whether a primary may rightly outlive its lease. `unknown` until every failsafe member has answered. */
  readonly failsafe: "off" | "idle" | "active" | "unknown";
  /** The system identifier that members must have. */
  readonly lineage?: string;
  /** The answer comes from the manager's polling and not from a lease, so a holder counts only while seen writable. */
  readonly polled?: boolean;
  /** Set when an operator suspended the manager's own automation; it counts as a hold. */
  readonly hold?: string;
}

export interface Lease {
  readonly ttlSeconds: number;
  /** As last read; Consul does not tell. */
  readonly remainingSeconds?: number;
  /** How often the holder should renew. */
  readonly renewalSeconds: number;
  /** A renewal is late and expiry is near: time to prepare the fence. */
  readonly overdue: boolean;
}

export interface NodeView {
  /** Unique in the cluster. It is the member name, except for a second server under one member name. */
  readonly name: string;
  readonly member: string;
  /** host:port */
  readonly address: string;
  /** Absent when the node does not answer: its state is unknown. */
  readonly server?: ServerSample;
  readonly error?: string;
  /** What the node was when last seen, or `stopped` when its agent ended it as a primary. It survives restarts. */
  readonly lastRole?: Role | "stopped";
  /** The latest term in which the node was seen as a standby. */
  readonly standbyInTerm?: string;
  /** Only the config names it, so it may be no more than another way to a member. */
  readonly neverListed?: boolean;
  /** Absent when no manager lists the node. */
  readonly standing?: Standing;
  /** How far a standby is behind the primary. */
  readonly lag?: { readonly bytes?: number; readonly seconds?: number };
}

/** What the manager says of a member. */
export interface Standing {
  /** Its member key is there now. */
  readonly registered: boolean;
  /** `unasked`: no recent question. `silent`: asked, and no answer in time. */
  readonly agent: "primary" | "other" | "silent" | "unasked";
  /** Why the manager would not promote it: tags, watchdog, sync or failsafe keys. */
  readonly barredBy?: string;
  /** As its agent last published it. */
  readonly timeline?: number;
  /** The manager promotes it only from this position on. */
  readonly minPositionBytes?: number;
}

/** `primary` accepts writes of its own, or would without a fence. */
export type Role = "primary" | "standby";

export interface ServerSample {
  /** When the question was sent. */
  readonly sampledAtMs: number;
  /** The same for one running server under any address, and different for any two servers. */
  readonly serverId: string;
  /** The system identifier, where the engine has one. */
  readonly lineage?: string;
  readonly version: string;
  readonly role: Role;
  /** A client could commit now. */
  readonly writable: boolean;
  /** Present while any part of a fence is on the node. */
  readonly fence?: FenceMarker;
  /** Why splitguard only observes this server: too old, or managed. */
  readonly observeOnly?: string;
  /** Names the topology (Galera, Group Replication) when several writers are by design. */
  readonly multiPrimary?: string;
  readonly timeline?: number;
  /** Written on a primary, replayed on a standby. */
  readonly positionBytes?: number;
  /** On a standby, what it has received; it can be promoted from there. */
  readonly receivedBytes?: number;
  /** Transactions so far. Only differences between the sides of one cluster mean something. */
  readonly transactions?: number;
  /** On a standby: it is connected to its source. */
  readonly streaming?: boolean;
  /** On a standby whose engine measures it. Otherwise the observer derives lag from positions. */
  readonly lagSeconds?: number;
  /** On a standby: the age of the last commit it replayed. It means lag only while the standby is behind. */
  readonly replayAgeSeconds?: number;
  /** Read only by the engine that wrote it. */
  readonly detail?: unknown;
}

/** Stored on the fenced node itself, so that every probe sees it and any instance can lift it. */
export interface FenceMarker {
  /**
   * `manual` is lifted only by a person. `last-writer` was set while no other primary existed, and is lifted
   * when no successor remains. `second-writer` was set beside another primary.
   */
  readonly kind: "manual" | "last-writer" | "second-writer";
  readonly incident: string;
  /** The node that was fenced. On any other node the marker is a copy, made by a base backup or a rewind. */
  readonly node: string;
}
