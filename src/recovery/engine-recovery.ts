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
  /** The survivor is still a standby or the loser can still commit: copy again before anything is destroyed. */
  provisional?: boolean;
}

export interface Gap {
  /** Such as `ddl`, `truncate`, `unlogged-table`, `missing-log`, `corrupt-log`, `unknown-version`. */
  kind: string;
  /** Names tables and positions, never row values. */
  message: string;
  transaction?: string;
  database?: string;
  /** schema.name. A `truncate` gap holds back every later change to it, so report it in commit order. */
  table?: string;
  /** schema.name of a table that was dropped or renamed. Later changes under that name are to another table. */
  vacated?: string;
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
  /** A very large transaction comes in consecutive parts, with this set on all but the last. */
  continues?: boolean;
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
  /** As the loser's catalog had them. They guard a replay that was not compared with the survivor. */
  constraints?: Constraints;
}

export interface TableName {
  schema: string;
  name: string;
}

export interface ColumnSet extends TableName {
  columns: string[];
  /** Its rows live in its partitions. */
  partitioned?: boolean;
}

export interface ForeignKey {
  name: string;
  child: ColumnSet;
  parent: ColumnSet;
}

/** What a replay must respect by itself, since it runs with triggers off. */
export interface Constraints {
  /** Unique indexes on plain columns. The server does not check a `deferrable` one during a replay. */
  unique: { name: string; columns: string[]; deferrable: boolean }[];
  references: ForeignKey[];
  referencedBy: ForeignKey[];
  /** Columns that a sequence fills. */
  sequences: { column: string; sequence: TableName }[];
  /** Triggers and rules that a replay cannot switch off. */
  triggers: { name: string; op: RowChange["op"] }[];
  /** Constraints that this kind of change could break, and that neither the server nor the replay would test. */
  untested?: { name: string; op: RowChange["op"] }[];
}

export interface Column {
  name: string;
  /** As the engine spells it in SQL. */
  type: string;
  /** Computed by the server, so never written by a replay. */
  generated: boolean;
}
