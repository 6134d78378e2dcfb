import type { StoreAnswer } from "../../../src/authorities/patroni/store.ts";
import type { Incident, IncidentEvent } from "../../../src/core/incident.ts";
import type { FenceMarker } from "../../../src/core/snapshot.ts";
import type { Log, Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { Process } from "./process.ts";

/** Something that splitguard does to a server, told just before it takes effect. */
export interface Act {
  readonly process: Process;
  readonly shard: Shard;
  readonly server: Server;
  /** When splitguard sent it: the last moment at which it could have held back. */
  readonly issuedAtMs: number;
  /** Over SQL: whether the session holds the server's lock, and since when. */
  readonly session?: { readonly holdsLock: boolean; readonly lockedAtMs: number };
}

export interface Reading {
  readonly answer: StoreAnswer;
  readonly issuedAtMs: number;
  readonly servedAtMs: number;
}

/** What crosses the boundary between splitguard and the world. The checkers see this, and the world, and no more. */
export interface Onlooker {
  read(process: Process, prefix: string, reading: Reading): void;
  probed(process: Process, server: Server): void;
  fencing(act: Act, marker: FenceMarker | undefined): void;
  /** A statement of a fence or a lift met a session that a successor had ended. */
  lockedOut(): void;
  lifting(act: Act): void;
  lifted(act: Act): void;
  /** A verified copy of this log now exists. */
  copied(log: Log): void;
  rebuilding(act: Act): void;
  /** `again`: the change is made anew, to a version that another instance wrote. */
  journalled(process: Process, before: Incident | undefined, after: Incident, again: boolean): void;
  /** An event was written, and is now passed on to people. */
  announced(process: Process, incident: Incident, event: IncidentEvent): void;
  /** A call to the shared etcd failed, or found it wiped or restored. */
  cutOff(process: Process): void;
  failed(process: Process, message: string): void;
}
