import { reasonToStandIn } from "../core/lift.ts";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";

/** How long a lift is left to the instance that acts, so as not to take the lock from under it. */
const PATIENCE_MS = 1000;

/** Finds lifts that the instance that acts has left undone: it may be cut off, or dead with no etcd to elect another. */
export class StandIn {
  readonly #cluster: ObservedCluster;
  #owedSinceMs?: number;

  constructor(cluster: ObservedCluster) {
    this.#cluster = cluster;
  }

  /** Looks afresh before it names a node, since taking the lock ends whatever step another instance is running. */
  async overdueLift(): Promise<NodeView | undefined> {
    const seen = this.#cluster.snapshot();
    this.#owedSinceMs = owedLift(seen) && (this.#owedSinceMs ?? seen.atMs);
    if (this.#owedSinceMs === undefined || seen.atMs - this.#owedSinceMs < PATIENCE_MS) return undefined;
    this.#owedSinceMs = undefined;
    return owedLift(await this.#cluster.look());
  }
}

function owedLift(snapshot: Snapshot): NodeView | undefined {
  return snapshot.nodes.find((node) => reasonToStandIn(pictureOf(snapshot), node));
}
