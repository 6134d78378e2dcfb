import { randomUUID } from "node:crypto";
import { EtcdClient } from "../etcd/client.ts";
import { type Clock, systemClock } from "../support/clock.ts";
import type { ReplicationSettings } from "./config.ts";

/** All that replication takes from outside. The simulator supplies its own. */
export interface ReplicaPorts {
  readonly etcd: Pick<EtcdClient, "endpoints" | "read" | "write" | "watchAt" | "close">;
  readonly clock: Clock;
  uniqueId(): string;
}

export function systemPorts({ etcd, login, tls }: Pick<ReplicationSettings, "etcd" | "login" | "tls">): ReplicaPorts {
  return { etcd: new EtcdClient({ endpoints: etcd, login, tls }), clock: systemClock, uniqueId: randomUUID };
}
