import type { Endpoint } from "../config/logins.ts";

/** The part of recovery that differs between PostgreSQL and MySQL. Comparison, replay and the report are shared. */
export interface EngineRecovery {
  /** Finds the fork and copies the loser's divergent log into the bundle, or tops an existing bundle up. */
  preserve(job: PreserveJob, progress: Progress): Promise<Preserved>;
  /**
   * Streams the bundle's committed transactions in commit order. Whatever cannot be read, decoded or replayed
   * is reported as a gap; a bad bundle never yields a wrong row.
   */
  extract(bundleDir: string, sink: ExtractSink, progress: Progress): Promise<Extracted>;
}

export type Progress = (step: string, done: number, total: number) => void;

export interface PreserveJob {
  bundleDir: string;
  incident: string;
  cluster: string;
  /** With the evidence login. */
  loser: Endpoint & { node: string };
  survivor: Endpoint & { node: string };
  baseBackup: boolean;
}

export interface Preserved {
  /** An LSN or a GTID set. Absent when nothing diverged. */
  fork?: string;
  /** Commits since the fork, by node. */
  commits: Record<string, number>;
  gaps: Gap[];
  bytes: number;
}

export interface Gap {
  /** Such as `ddl`, `truncate`, `unlogged-table`, `missing-log`, `corrupt-log`, `unknown-version`. */
  kind: string;
  /** Names tables and positions, never row values. */
  message: string;
  transaction?: string;
  database?: string;
  table?: string;
}

export interface ExtractSink {
  /** Awaited, so that a slow consumer bounds memory. */
  transaction(transaction: LostTransaction): Promise<void>;
  gap(gap: Gap): void;
}

export interface Extracted {
  fork?: string;
  commits: Record<string, number>;
  /** Set when the loser replicated synchronously, so its commits may never have been acknowledged. */
  acknowledgementUnknown: boolean;
}

export interface LostTransaction {
  /** An xid or a GTID. */
  id: string;
  database: string;
  /** Its commit's place in the log. */
  position: string;
  committedAt?: string;
  /** A gap names this transaction, so it must not be replayed. */
  incomplete: boolean;
  changes: RowChange[];
}

/** Column name to text, or null. A column that is missing is unknown, and on an update also unchanged. */
export type Row = Record<string, string | null>;

export interface RowChange {
  table: Table;
  op: "insert" | "update" | "delete";
  before: Row | null;
  after: Row | null;
}

/** One shared object per table layout. */
export interface Table {
  schema: string;
  name: string;
  /** The primary key, else a unique index on NOT NULL columns; empty when there is neither. */
  key: string[];
  columns: Column[];
}

export interface Column {
  name: string;
  /** As the engine spells it in SQL. */
  type: string;
  /** Computed by the server, so never written by a replay. */
  generated: boolean;
}
