import type { Incident, Side } from "../core/incident.ts";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { Verdict } from "../core/verdict.ts";
import { isVisible, type Note } from "../incidents/book.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import { isoNow } from "../support/clock.ts";
import { type PlaybookContext, SQL_LAYER } from "./context.ts";

/** One node, as just seen, that a step is about. */
export interface Scene {
  readonly cluster: ObservedCluster;
  readonly snapshot: Snapshot;
  readonly verdict: Verdict;
  readonly node: NodeView;
  readonly incident: Incident | undefined;
}

/** The scene's incident, or a blank one to record it under. */
export function incidentFor({ book, clock }: PlaybookContext, { incident, snapshot, node }: Scene): Incident {
  return (
    incident ?? {
      id: book.newId(),
      cluster: snapshot.cluster,
      node: node.name,
      address: node.address,
      opened_at: isoNow(clock),
      verdict: { row: "", certain: false, summary: "" },
      sides: [],
      guards: [],
      events: [],
    }
  );
}

export function verdictRecord({ row, kind, summary }: Verdict): Incident["verdict"] {
  return { row, certain: kind === "certain", summary };
}

/** In place of a verdict, for a node that only its marker speaks of. */
export function foundFence({ name }: NodeView): Incident["verdict"] {
  return { row: "fence-found", certain: false, summary: `${name} carries a fence that this journal does not know.` };
}

/** Puts a verdict on the incident, and returns the note for it if it is news. */
export function recordVerdict(draft: Incident, scene: Scene, verdict: Incident["verdict"], at: string): Note[] {
  const opening = !isVisible(draft);
  const changed = draft.verdict.row !== verdict.row;
  if (opening) draft.opened_at = at;
  draft.verdict = verdict;
  draft.address = scene.node.address;
  recordSides(draft, scene);
  return opening || changed ? [{ kind: opening ? "opened" : "verdict", message: verdict.summary }] : [];
}

export function recordSides(draft: Incident, { snapshot, verdict }: Pick<Scene, "snapshot" | "verdict">): void {
  if (verdict.survivor !== draft.node) draft.survivor = verdict.survivor ?? draft.survivor;
  const involved = new Set([draft.node, draft.survivor, ...pictureOf(snapshot).primaries.map(({ name }) => name)]);
  draft.sides = snapshot.nodes
    .filter(({ name }) => involved.has(name))
    .map(
      ({ name, member, server }): Side => ({
        node: name,
        role: server?.role ?? "unknown",
        holds_lease: member === snapshot.leadership?.holder,
        timeline: server?.timeline,
        position_bytes: server?.positionBytes,
      }),
    );
}

/** The layers that can be tried on this node now. */
export function usableLayers(context: PlaybookContext, { cluster, node }: Scene) {
  return context.layersFor(cluster).filter((layer) => layer !== SQL_LAYER || node.server);
}

export function fenceSteps(context: PlaybookContext, scene: Scene): string[] {
  const { cluster, snapshot, node } = scene;
  const layers = usableLayers(context, scene);
  const steps = layers.map((layer, index) => {
    const step =
      layer === SQL_LAYER
        ? `Refuse new logins on ${node.name} (${node.address}), end its sessions and stop its commits.`
        : layer.describe({ snapshot, node, engine: cluster.engine });
    const isFallback = layers.slice(0, index).some((earlier) => earlier === SQL_LAYER || earlier.complete);
    return isFallback ? `If that fails: ${step}` : step;
  });
  return [...steps, `Verify that commits on ${node.name} have stopped, and keep watching it.`];
}
