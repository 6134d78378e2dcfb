import { candidacyOf } from "./candidates.ts";
import { maySupersede, type Picture } from "./picture.ts";
import type { FenceMarker, NodeView } from "./snapshot.ts";

/** Why a fence must come down now, if it must. Time passing is never a reason. */
export function reasonToLift(picture: Picture, node: NodeView, kind: FenceMarker["kind"]): string | undefined {
  const { leadership } = picture.snapshot;
  const holds = leadership?.trust === "quorum" && leadership.holder === node.member && !picture.twins;
  if (carriesCopy(picture, node) && (holds || (node.server?.role === "standby" && !mayBeAlias(picture, node)))) {
    return `${node.name} carries a copy of the fence on ${node.server?.fence?.node}`;
  }
  if (kind === "manual" || leadership?.trust !== "quorum") return undefined;
  // After a failover that came to nothing, no record names the holder. It is plainly the only primary all the same.
  const plainlyAlone = holds && kind === "last-writer" && picture.primaries.length === 1 && picture.unseen.length === 0;
  if (leadership.doubt !== undefined && !plainlyAlone) return undefined;

  // A primary that was itself judged a second writer has no claim, whatever its timeline.
  const claimants = picture.primaries.filter(
    (other) => other.name !== node.name && (other.server.writable || other.server.fence?.kind === "last-writer"),
  );
  const superseded = claimants.some((other) => maySupersede(other, node, leadership.term));
  // A former address of the holder is not the holder.
  if (holds && node.name === node.member && !superseded) return `${node.name} rightfully leads again`;

  const nobodyElse =
    !superseded &&
    !claimants.some((other) => other.server.writable) &&
    !picture.unseen.some((other) => other.name !== node.name && other.lastRole === "primary") &&
    picture.snapshot.nodes.every((other) => other.name === node.name || candidacyOf(other, picture).answer === "no");
  const vacant = leadership.holder === undefined && !leadership.paused;
  if (kind === "last-writer" && vacant && nobodyElse) return `no node is left that could succeed ${node.name}`;
  return undefined;
}

/** For an instance that stands by. The one that acts may keep the fence for a later primary that this one cannot see. */
export function reasonToStandIn(picture: Picture, node: NodeView): string | undefined {
  const { fence, timeline = 0 } = node.server ?? {};
  const mayBeLater = ({ standing, lastRole }: NodeView) =>
    standing?.registered && (lastRole === "primary" || (standing.timeline ?? 0) > timeline);
  return fence && !picture.unseen.some(mayBeLater) ? reasonToLift(picture, node, fence.kind) : undefined;
}

/** An address that the manager never listed may lead to the fenced node itself, while that is not seen under its own name. */
function mayBeAlias({ snapshot, unseen }: Picture, { neverListed, server }: NodeView): boolean {
  return Boolean(snapshot.leadership && neverListed) && unseen.some(({ name }) => name === server?.fence?.node);
}

export function carriesCopy({ snapshot }: Picture, { server }: NodeView): boolean {
  const fenced = server?.fence?.node;
  if (fenced === undefined) return false;
  return !snapshot.nodes.some(
    (node) =>
      node.server?.serverId === server?.serverId && (node.name === fenced || fenced.startsWith(`${node.member}@`)),
  );
}
