import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { splitAddress } from "../src/support/address.ts";
import type { Lab } from "./lab.ts";
import { repositoryDir } from "./programs.ts";

/** The alias in the recordings. */
export const ALIAS = "shard_04";
const RAFT_NODES = ["orc1", "orc2", "orc3"];

export type Replies = Record<string, Record<string, { status: number; body: unknown }>>;

/** Stands in for three orchestrator raft nodes. It decides nothing: it replays the state that it is told to. */
export class Orchestrator {
  readonly urls: string[] = [];
  /** By raft node and path. A node that is missing is down. */
  replies: Replies = {};

  /** `addresses` take the places of db1, db2 and db3. */
  constructor(public addresses: string[]) {}

  /** One of the states in test/fixtures/orchestrator. */
  replay(state: string): void {
    const recorded = readFileSync(join(repositoryDir, "test", "fixtures", "orchestrator", `${state}.json`), "utf8");
    const addressOf = (name: unknown) => this.addresses[Number(/^db(\d)(:3306)?$/.exec(`${name}`)?.[1]) - 1];
    this.replies = JSON.parse(recorded, (key, value) => {
      if (key.startsWith("Cluster")) return addressOf(value) ?? value;
      const address = addressOf(value?.Hostname);
      return address ? { Hostname: splitAddress(address).host, Port: splitAddress(address).port } : value;
    });
  }
}

export async function startOrchestrator(lab: Lab, addresses: string[], state = "healthy"): Promise<Orchestrator> {
  const orchestrator = new Orchestrator(addresses);
  orchestrator.replay(state);
  for (const node of RAFT_NODES) {
    const server = createServer((request, response) => {
      const { replies } = orchestrator;
      if (!replies[node]) return void request.socket.destroy();
      const path = decodeURIComponent(request.url ?? "").replace("/api/", "");
      // Followers pass topology calls on to their leader.
      const reply = [replies[node], ...Object.values(replies)].find((paths) => paths[path])?.[path];
      response.writeHead(reply?.status ?? 500, { "content-type": "application/json" });
      response.end(JSON.stringify(reply?.body ?? { Code: "ERROR", Message: "Unable to determine cluster name" }));
    });
    const port = await lab.port();
    await once(server.listen(port, "127.0.0.1"), "listening");
    lab.defer(() => server.close().closeAllConnections());
    orchestrator.urls.push(`http://127.0.0.1:${port}`);
  }
  return orchestrator;
}
