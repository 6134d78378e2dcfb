import { candidacyOf } from "./candidates.ts";
import { pictureOf } from "./picture.ts";
import type { Snapshot } from "./snapshot.ts";
import { diagnose, type Verdict } from "./verdict.ts";

/** Worst first. */
export const HEALTH_ORDER = ["split-brain", "unknown", "warning", "healthy"] as const;
export type Health = (typeof HEALTH_ORDER)[number];

export interface Assessment {
  readonly health: Health;
  readonly verdict: Verdict;
  readonly warnings: readonly string[];
}

/** How a cluster is doing, for people. */
export function assess(snapshot: Snapshot): Assessment {
  const verdict = diagnose(snapshot);
  const picture = pictureOf(snapshot);
  const { leadership } = snapshot;
  const uncovered =
    leadership?.trust === "quorum" && snapshot.nodes.every((node) => candidacyOf(node, picture).answer !== "yes");
  const warnings = [
    ...picture.unseen.map(({ name, error }) => `${name} does not answer: ${error ?? "not asked yet"}`),
    ...picture.strangers.map(({ name }) => `${name} has another system identifier, so it is not a member`),
    ...picture.members.filter(({ server }) => server.fence).map(({ name }) => `${name} is fenced`),
    ...picture.members
      .filter(({ server, member }) => server.streaming === false && member !== leadership?.holder)
      .map(({ name }) => `${name} is not replicating`),
    ...(leadership?.paused ? ["the cluster is paused, so nothing fails over"] : []),
    ...(uncovered ? ["no standby can be promoted"] : []),
  ];
  return { health: healthOf(verdict, warnings), verdict, warnings };
}

function healthOf({ kind }: Verdict, warnings: readonly string[]): Health {
  if (kind === "certain" || kind === "uncertain") return "split-brain";
  if (kind === "unknown") return "unknown";
  return kind === "degraded" || warnings.length > 0 ? "warning" : "healthy";
}
