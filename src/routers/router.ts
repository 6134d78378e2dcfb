/** One place where a route can lead. */
export interface Destination {
  /** Unique in its route: HAProxy's name for the server, or else the address. */
  readonly id: string;
  readonly address: string;
  /** `closed` by an administrator or by splitguard; `down` by the router's own doing. */
  readonly state: "open" | "closed" | "down";
  readonly sessions: number;
  /** The router has a health check for it, which may be another destination's. */
  readonly checked?: boolean;
  /** `closed` along with the destination that it tracks. It cannot be opened without that one. */
  readonly inherited?: boolean;
  /** It turns new clients away, whatever its state. Those that are connected go on writing. */
  readonly disabled?: boolean;
}

/** Send a route's writes to one node only. */
export interface Move {
  readonly cluster: string;
  readonly route: string;
  readonly node: string;
  /** The node's address, as the router should know it. */
  readonly address: string;
  /** The destinations that lead to the node already, and those that wrongly get writes. */
  readonly right: readonly Destination[];
  readonly wrong: readonly Destination[];
}

/** What a router said at one moment, and the changes that can be made from there. All are idempotent. */
export interface Reading {
  readonly routes: ReadonlyMap<string, readonly Destination[]>;
  /** Resolves with why a route could not be moved, for those that could not. May throw `Outdated`. */
  point(moves: readonly Move[]): Promise<ReadonlyMap<string, string>>;
  /** Closes destinations and ends their sessions. Shard maps have none. */
  cut?(route: string, destinations: readonly Destination[]): Promise<void>;
  /** Opens what was cut. `leads`: their node holds the lease. */
  restore?(route: string, ids: readonly string[], leads: boolean): Promise<void>;
}

/** HAProxy, PgBouncer or a shard map. Every call has a deadline. */
export interface Router {
  read(): Promise<Reading>;
  close(): void;
}

/** Someone else wrote since the reading, so nothing was changed. */
export class Outdated extends Error {
  constructor() {
    super("another writer keeps changing it");
  }
}
