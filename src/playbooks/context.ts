import type { GuardResult, Incident } from "../core/incident.ts";
import type { Snapshot } from "../core/snapshot.ts";
import type { IncidentBook } from "../incidents/book.ts";
import type { Holds } from "../incidents/holds.ts";
import type { LookRequests } from "../incidents/look-requests.ts";
import type { Plans } from "../incidents/plans.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Fleet } from "../observe/fleet.ts";
import type { Clock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import type { FenceLayer } from "./layers/layer.ts";

/** The layer that the engine itself provides. */
export const SQL_LAYER = "sql";

export interface Policy {
  readonly triggers: readonly ("observation" | "webhook")[];
  readonly bounds: { readonly window: number; readonly per_cluster: number; readonly fleet_share: number };
}

/** All that the playbooks work with. The simulator supplies its own clock, engines and layers. */
export interface PlaybookContext {
  readonly fleet: Fleet;
  readonly book: IncidentBook;
  readonly plans: Plans;
  readonly holds: Holds;
  readonly requests: LookRequests;
  readonly clock: Clock;
  readonly log: Log;
  policy(): Policy;
  /** In the order in which they are tried. */
  layersFor(cluster: ObservedCluster): readonly (FenceLayer | typeof SQL_LAYER)[];
  /** Among several instances, only one acts on a cluster by itself. */
  actsOn(cluster: string): boolean;
  reconciler(): Reconciler | undefined;
  /** A guard kept splitguard from acting alone. */
  onRefusal(guard: GuardResult): void;
}

/** The playbook that follows the fence: evidence, recovery and rejoin. */
export interface Reconciler {
  /**
   * Called for each open incident after each pass over its cluster, about once a second and at every change, in
   * every mode. Nothing else runs in the cluster meanwhile, so long work must go on in the background.
   */
  advance(incident: Incident, snapshot: Snapshot, tools: ReconcileTools): Promise<void>;
}

export interface ReconcileTools {
  /** Takes the lock, looks again, and lifts the incident's fence if `stillRight`. Resolves with whether it did. */
  lift(reason: string, stillRight: (snapshot: Snapshot) => boolean): Promise<boolean>;
}
