import type { SeenNode } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import { leaderOf } from "../core/standpoint.ts";
import { diagnose } from "../core/verdict.ts";
import type { Destination } from "./router.ts";

/** A destination with the node that it leads to, if that is a node of the cluster. */
export type Located = Destination & {
  readonly node?: NodeView;
  /** In place of `node`, when it has no port and several nodes share its host. */
  readonly candidates?: readonly NodeView[];
};

/** The node that should get the writes, when that is beyond doubt. With no authority, it is the only writer. */
export function rightfulPrimary(snapshot: Snapshot): SeenNode | undefined {
  const leader = leaderOf(snapshot);
  const { row, kind } = diagnose(snapshot);
  if (!snapshot.leadership) return row === "one-writer" ? leader : undefined;
  const disputed = kind === "uncertain" || row === "multi-primary" || row === "leadership-changing";
  return disputed || snapshot.leadership.standbyCluster || leader?.server.fence ? undefined : leader;
}

/** Also under another of the server's addresses. */
export function leadsTo({ node }: Located, target: NodeView): boolean {
  return (
    node?.address === target.address || (node?.server !== undefined && node.server.serverId === target.server?.serverId)
  );
}

/** It takes new sessions, or still has some on a member. */
export function getsWrites({ state, sessions, node }: Located): boolean {
  return state === "open" || (sessions > 0 && node !== undefined);
}

export interface Comparison {
  readonly right: Located[];
  readonly wrong: Located[];
  readonly reaches: boolean;
  /** Nothing is left for splitguard to change. A health check may still have to pass, or a database to be enabled. */
  readonly settled: boolean;
}

export function compare(destinations: readonly Located[], primary: NodeView): Comparison {
  const right = destinations.filter((each) => leadsTo(each, primary));
  const wrong = destinations.filter((each) => !right.includes(each) && getsWrites(each));
  const open = right.filter(({ state }) => state === "open");
  const reaches = open.some(({ disabled }) => !disabled);
  const awaitsCheck = right.some(({ state, checked }) => state === "down" && checked);
  return { right, wrong, reaches, settled: wrong.length === 0 && (open.length > 0 || awaitsCheck) };
}
