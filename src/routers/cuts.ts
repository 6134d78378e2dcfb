import { fenceMayBeUp } from "../core/incident.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { Journal } from "../incidents/journal.ts";
import type { Runtime } from "../runtime.ts";
import type { RouterSettings } from "./config.ts";
import { getsWrites, type Located, leadsTo } from "./judge.ts";
import { locate } from "./locate.ts";
import type { Reading } from "./router.ts";

const CUTS = "router-cuts";

/** What the fence layer did to one route. It is journalled first, and stays until the fence is lifted. */
export interface Cut {
  readonly router: string;
  readonly cluster: string;
  readonly route: string;
  readonly node: string;
  /** The destinations that the layer closed. Those that it found closed are not its to open. */
  readonly closed: readonly string[];
}

const keyOf = ({ router, cluster, route, node }: Omit<Cut, "closed">) => JSON.stringify([router, cluster, route, node]);

export const cutsIn = (journal: Journal): Cut[] => [...journal.all<Cut>(CUTS).values()];

/** A record that has outlived its fence must not keep a route closed. */
export function isInForce({ journal, book }: Runtime, cut: Cut): boolean {
  const isFenced = book.active(cut.cluster).some((incident) => incident.node === cut.node && fenceMayBeUp(incident));
  return isFenced && journal.all(CUTS).has(keyOf(cut));
}

export const saveCut = (journal: Journal, cut: Cut) =>
  journal.update<Cut>(CUTS, keyOf(cut), (before) => ({
    ...cut,
    closed: [...new Set([...(before?.closed ?? []), ...cut.closed])],
  }));

export const forgetClosed = (journal: Journal, cut: Cut) =>
  journal.update<Cut>(CUTS, keyOf(cut), (before) => before && { ...before, closed: [] });

export const dropCut = (journal: Journal, cut: Cut) => journal.update(CUTS, keyOf(cut), () => undefined);

/** The destinations of a route that lead to `node`. */
export async function waysTo(
  settings: RouterSettings,
  reading: Reading,
  route: string,
  snapshot: Snapshot,
  node: NodeView,
): Promise<Located[]> {
  const all = await locate(settings, reading.routes.get(route) ?? [], snapshot.nodes);
  return all.filter((each) => leadsTo(each, node));
}

/** A server that is only down would come back with its next good check. */
export const needsCut = (way: Located) => getsWrites(way) || (way.state === "down" && way.checked === true);

/** The destinations of a route that would need a cut if they led to `node`, which cannot be told. */
export async function doubtfulWaysTo(
  settings: RouterSettings,
  reading: Reading,
  route: string,
  snapshot: Snapshot,
  node: NodeView,
): Promise<Located[]> {
  const all = await locate(settings, reading.routes.get(route) ?? [], snapshot.nodes);
  return all.filter(
    (each) => needsCut({ ...each, node }) && each.candidates?.some((other) => leadsTo({ ...each, node: other }, node)),
  );
}
