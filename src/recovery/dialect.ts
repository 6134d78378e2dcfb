import type { Endpoint } from "../config/logins.ts";
import type {
  ColumnSet,
  Constraints,
  EngineRecovery,
  ForeignKey,
  LostTransaction,
  Progress,
  Row,
  Table,
  TableName,
} from "./engine-recovery.ts";

export interface RecoveryEngine {
  recovery: EngineRecovery;
  dialect: ReplayDialect;
}

/** What comparison and replay need from an engine. All else about them is shared. */
export interface ReplayDialect {
  /** Connects on first use. Only reads. */
  openSurvivor(endpoint: Endpoint): Survivor;
  /** Opens replay.sql, after the shared comment. Like the other parts, it ends in a blank line. */
  readonly preamble: string;
  /** Switches to the database and moves its sequences forward, never back. */
  beginDatabase(database: string, sequences: SequenceUse[]): string;
  /**
   * Applies all of the transaction or none of it, each row guarded by its before-image. Records its receipt in the
   * same commit, and does nothing when the receipt is there or something in `dependsOn` was held back.
   * A part that `continues` is only stored, to be applied and checked together with the last part.
   */
  transaction(step: ReplayStep): string;
  endDatabase(database: string): string;
  /** Runs a script made of those parts. A rehearsal leaves nothing behind. */
  run(script: string, survivor: Endpoint, rehearse: boolean, progress: Progress): Promise<ReplayOutcome>;
}

export type Values = (string | null)[];

export interface Survivor {
  /** Rejects with a `UserError` when it cannot be logged in to, before any long work starts. */
  check(): Promise<void>;
  /** The receipts that earlier replays left in this database. */
  receipts(database: string): Promise<Set<string>>;
  /** Undefined when the database, the table or one of its columns is not there, or a column has another type. */
  constraints(database: string, table: Table): Promise<Constraints | undefined>;
  /** The row under each key, in the same text form as the lost rows. */
  rows(database: string, table: Table, keys: Values[]): Promise<(Row | undefined)[]>;
  /** How many rows have these values. With `exact`, nulls match and values are compared as text. */
  count(database: string, columns: ColumnSet, tuples: Values[], exact: boolean): Promise<number[]>;
  close(): void;
}

export interface ReplayStep {
  transaction: LostTransaction;
  /** Identifies the transaction across bundles and runs. Printable ASCII. */
  receipt: string;
  /** The ids of earlier transactions in the script that this one builds on. */
  dependsOn: string[];
  /** To be tested after its last change. */
  checks: Check[];
}

export type Check =
  | { kind: "parent-exists"; foreignKey: ForeignKey; values: Values }
  | { kind: "no-orphans"; foreignKey: ForeignKey; values: Values }
  | { kind: "unique"; index: Constraints["unique"][number]; table: TableName; values: Values }
  /** A table without a key must hold the rows that the transaction takes from it. */
  | { kind: "rows-present"; columns: ColumnSet; values: Values };

/** The range of values that lost rows took from a sequence. */
export interface SequenceUse {
  sequence: TableName;
  low: bigint;
  high: bigint;
}

export interface ReplayOutcome {
  applied: number;
  /** Applied by an earlier run. */
  already: number;
  /** Stopped by a guard, or depending on a transaction that was. */
  held: number;
  /** The first few of those. A reason may quote a row's value. */
  reasons: { transaction: string; reason: string }[];
  /** Transactions that a rehearsal did not get to. */
  untried: number;
}
