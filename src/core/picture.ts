import type { NodeView, ServerSample, Snapshot } from "./snapshot.ts";

export type SeenNode = NodeView & { readonly server: ServerSample };

/** A snapshot sorted into who is who. */
export interface Picture {
  readonly snapshot: Snapshot;
  /** The servers of this cluster that answer, each once. */
  readonly members: readonly SeenNode[];
  /** Further addresses of a server that is among `members`. */
  readonly aliases: readonly SeenNode[];
  /** Servers with another system identifier: listed by mistake. */
  readonly strangers: readonly SeenNode[];
  readonly unseen: readonly NodeView[];
  readonly primaries: readonly SeenNode[];
  readonly writers: readonly SeenNode[];
  /** The member that holds the lease, when it answers. */
  readonly holder?: SeenNode;
  /** The holder is writable, or is a standby on its way there. */
  readonly holderServes: boolean;
  /** Several servers carry the holder's name. */
  readonly twins: boolean;
}

/** Callers ask for the same one many times in a row. A WeakMap would keep every snapshot alive into old space. */
let latest: Picture | undefined;

export function pictureOf(snapshot: Snapshot): Picture {
  if (latest?.snapshot !== snapshot) latest = sortNodes(snapshot);
  return latest;
}

function sortNodes(snapshot: Snapshot): Picture {
  const holderName = snapshot.leadership?.holder;
  const seen = snapshot.nodes.filter(isSeen);
  const lineage = snapshot.leadership?.lineage ?? commonLineage(seen);
  const related = seen.filter(({ server }) => server.lineage === undefined || server.lineage === lineage);
  // Among one server's addresses, the one that the manager knows speaks for it.
  const rank = (node: NodeView) =>
    node.member === holderName ? 3 : node.standing?.registered ? 2 : node.neverListed ? 0 : 1;
  const members = related.filter((node, index) =>
    related.every(
      (other, otherIndex) =>
        other.server.serverId !== node.server.serverId ||
        rank(other) < rank(node) ||
        (rank(other) === rank(node) && otherIndex >= index),
    ),
  );
  const holders = members.filter((node) => node.member === holderName);
  const [holder] = holders;
  const beingPromoted = holder?.server.role === "standby" && !holder.server.fence && !snapshot.leadership?.polled;
  return {
    snapshot,
    members,
    aliases: related.filter((node) => !members.includes(node)),
    strangers: seen.filter((node) => !related.includes(node)),
    unseen: snapshot.nodes.filter((node) => !node.server),
    primaries: members.filter(({ server }) => server.role === "primary"),
    writers: members.filter(({ server }) => server.writable),
    holder,
    holderServes: holder?.server.writable === true || beingPromoted,
    twins: holders.length > 1,
  };
}

export function isSeen(node: NodeView): node is SeenNode {
  return node.server !== undefined;
}

/** With no authority to name it, the system identifier of most servers; on a tie, of the first listed. */
function commonLineage(nodes: readonly SeenNode[]): string | undefined {
  const servers = (lineage: string | undefined) =>
    new Set(nodes.filter(({ server }) => server.lineage === lineage).map(({ server }) => server.serverId)).size;
  return nodes.toSorted((a, b) => servers(b.server.lineage) - servers(a.server.lineage))[0]?.server.lineage;
}

/**
 * Whether `other` may have been promoted after `node` last led, so that the lease alone does not settle who is
 * right. A node seen as a standby in the present term was promoted behind the holder's back instead.
 */
export function maySupersede(other: SeenNode, node: NodeView, term: string): boolean {
  // A fence from outside may hide the node itself, but not what its agent publishes.
  const timeline = node.server?.timeline ?? node.standing?.timeline ?? 0;
  return (other.server.timeline ?? 0) > timeline && other.standbyInTerm !== term;
}
