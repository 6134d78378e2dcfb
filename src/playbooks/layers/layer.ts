import type { NodeView, Snapshot } from "../../core/snapshot.ts";
import type { Engine } from "../../engines/engine.ts";

/** A way to stop a node's writes from outside the database: a command, or a router. */
export interface FenceLayer {
  readonly name: string;
  /** False for a layer that clients can bypass. It is applied, but never counts as a full fence. */
  readonly complete: boolean;
  /** One sentence for the plan. */
  describe(target: FenceTarget): string;
  /** Idempotent. Resolves with what was observed from outside; rejects when the effect cannot be verified. */
  apply(target: FenceTarget): Promise<string>;
  /** Idempotent. */
  undo(target: FenceTarget): Promise<void>;
}

export interface FenceTarget {
  readonly snapshot: Snapshot;
  readonly node: NodeView;
  readonly engine: Engine;
}
