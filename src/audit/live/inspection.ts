import type { NodeView } from "../../core/snapshot.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import { messageOf } from "../../support/errors.ts";
import type { MysqlFacts } from "../checks/mysql.ts";
import type { Client } from "../checks/proxies.ts";

/** What splitguard's logins find when they are tried on one node. Nothing is changed. */
export interface NodeInspection {
  /** Why a login would not do its job; null when it would, and absent when there is no such login. */
  readonly problems: {
    readonly fencer?: string | null;
    readonly evidence?: string | null;
    readonly replay?: string | null;
  };
  readonly clients?: readonly Client[];
  readonly postgres?: {
    readonly connections: number;
    readonly walKeepMb: number;
    readonly maxWalMb: number;
    readonly fullPageWrites: boolean;
  };
  readonly mysql?: MysqlFacts;
}

export async function inspectNode(cluster: ObservedCluster, node: NodeView): Promise<NodeInspection> {
  const module = await (cluster.settings.engine === "postgres" ? import("./postgres.ts") : import("./mysql.ts"));
  return module.inspect(cluster, node);
}

/** `attempt` resolves with a problem, or with nothing. It is not made without a login. */
export async function problemOf<Login>(
  login: Login | undefined,
  attempt: (login: Login) => Promise<string | undefined>,
): Promise<string | null | undefined> {
  return login && ((await attempt(login).catch(messageOf)) ?? null);
}

/** Opening the session proves the login and splitguard's objects on the node. It takes no lock. */
export async function tryFenceSession(
  { engine }: ObservedCluster,
  { address, server }: NodeView,
): Promise<string | undefined> {
  if (server?.observeOnly) return server.observeOnly;
  (await engine.openFenceSession?.(address))?.close();
  return undefined;
}
