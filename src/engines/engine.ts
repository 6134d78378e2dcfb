import type { Login } from "../config/fields.ts";
import type { Endpoint, Logins } from "../config/logins.ts";
import type { FenceMarker, ServerSample } from "../core/snapshot.ts";

/** What src/engines/NAME/index.ts exports as `engineModule`. */
export interface EngineModule {
  engine(logins: Logins & { monitor: Login }): Engine;
  readonly provisioner: Provisioner;
}

/** Creates and removes splitguard's logins on a primary. Each call is safe to repeat. */
export interface Provisioner {
  /** The SQL that `provision` runs, with no password in clear text. */
  script(logins: Logins): string;
  provision(admin: Endpoint, logins: Logins): Promise<void>;
  deprovision(admin: Endpoint, logins: Logins): Promise<void>;
}

/** One cluster's way to its database servers. Every call has a deadline. Addresses are host:port. */
export interface Engine {
  /** Keeps at most one connection. `onLost` is called when that connection drops between samples. */
  probe(address: string, onLost: (error: Error) => void): Probe;
  /** Logs in as the fencer. Absent without that login. */
  openFenceSession?(address: string): Promise<FenceSession>;
  /**
   * Logs in as the monitor and keeps that connection open, so that a fence from outside can be checked on both
   * established and new connections.
   */
  witness(address: string): Promise<Witness>;
  /**
   * Has a node follow `source` by auto-position, where no manager does. Resolves with false, and changes nothing,
   * when it holds transactions that `source` lacks.
   */
  follow?(address: string, source: string): Promise<boolean>;
  /** How to lift the SQL fence with only the database's own client, from the settings that it replaced. */
  undoInstructions(address: string, previous: Record<string, string | null>): string;
}

export interface Probe {
  /** Rejects when the server does not answer in time. Never called while an earlier call is under way. */
  sample(): Promise<ServerSample>;
  close(): void;
}

/**
 * A connection that is opened ahead of need, since a server in trouble may have no free slot.
 * After any connection failure it is no longer `alive` and never reconnects: its lock went with it.
 */
export interface FenceSession {
  readonly alive: boolean;
  /** Takes the lock on the target, first ending any other session that holds it. */
  lock(): Promise<void>;
  unlock(): Promise<void>;
  /** The server as this very connection sees it. `fence` also covers a fence that is only half written. */
  inspect(): Promise<Inspection>;
  /** Stops commits, as fast as it can. Idempotent. `previous` is from `inspect`, and is stored with the marker. */
  apply(marker: FenceMarker, previous: Record<string, string | null>): Promise<void>;
  /** Resolves with what was observed once logins are refused, no session is left and commits have stopped. */
  verify(): Promise<string>;
  /** Ends whatever got past a fence that is up, and says how many. Does nothing to an unfenced server. */
  sweep(): Promise<number>;
  /** Removes every trace, from the marker alone, and reads that back. Idempotent. */
  lift(): Promise<void>;
  close(): void;
}

export interface Inspection extends Pick<ServerSample, "serverId" | "lineage" | "role" | "fence"> {
  /** The settings that a fence replaces, as they were before any fence; null where unset. */
  readonly previous: Record<string, string | null>;
}

export interface Witness {
  /** Rejects when the server no longer answers on this connection. */
  read(): Promise<{ transactions: number; otherSessions: number }>;
  close(): void;
}
