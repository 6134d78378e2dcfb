import type { Picture } from "./picture.ts";
import type { NodeView } from "./snapshot.ts";

/** A fence needs a `yes`. A lift for want of a successor needs every node to be a `no`. */
export interface Candidacy {
  readonly answer: "yes" | "no" | "unknown";
  readonly reason: string;
}

/** Whether the manager could promote this node now. */
export function candidacyOf(node: NodeView, { members }: Picture): Candidacy {
  const { standing, server } = node;
  if (!standing?.registered) return { answer: "no", reason: "it has no live agent" };
  if (standing.barredBy) return { answer: "no", reason: standing.barredBy };
  if (!server) return { answer: "unknown", reason: "it does not answer" };
  if (!members.some(({ name }) => name === node.name)) return { answer: "no", reason: "it is not a member" };
  if (server.role !== "standby") return { answer: "no", reason: "it is not a standby" };
  if (server.fence) return { answer: "no", reason: "it is fenced" };
  const position = Math.max(server.positionBytes ?? 0, server.receivedBytes ?? 0);
  if (position < (standing.minPositionBytes ?? 0)) return { answer: "no", reason: "it lags too far" };
  if (standing.agent === "unasked") return { answer: "unknown", reason: "its agent was not asked yet" };
  if (standing.agent === "silent") return { answer: "unknown", reason: "its agent does not answer" };
  return { answer: "yes", reason: "it can be promoted" };
}

export function candidatesOf(picture: Picture): NodeView[] {
  return picture.members.filter((node) => candidacyOf(node, picture).answer === "yes");
}
