import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import type { Lab } from "./lab.ts";
import { program } from "./programs.ts";
import type { Service } from "./service.ts";

export interface BackendServer {
  name: string;
  address: string;
  /** Patroni's REST API, for a check of /primary. Without it the server has no check. */
  apiUrl?: string;
  /** Further words of its `server` line. */
  flags?: string;
}

export class Haproxy {
  constructor(
    readonly service: Service,
    /** The runtime API at level admin, and at level operator. */
    readonly socket: string,
    readonly operatorSocket: string,
    /** Where each backend listens on 127.0.0.1. */
    readonly ports: Record<string, number>,
  ) {}

  send(command: string): Promise<string> {
    const socket = connect(this.socket);
    socket.write(`${command}\n`);
    return text(socket);
  }

  /** Each server's status in a backend, such as UP, DOWN or MAINT. */
  async statuses(backend: string): Promise<Record<string, string | undefined>> {
    const rows = (await this.send(`show stat ${backend} 4 -1`)).trim().split("\n");
    const [head = [], ...servers] = rows.map((row) => row.split(","));
    return Object.fromEntries(servers.map((row) => [row[1], row[head.indexOf("status")]]));
  }

  async start(): Promise<void> {
    await this.service.start().waitUntil("to answer", () => this.send("show info"));
  }
}

function serverLine({ name, address, apiUrl, flags = "" }: BackendServer): string {
  const check = apiUrl && `check port ${new URL(apiUrl).port} on-marked-down shutdown-sessions`;
  return `  server ${name} ${address} ${check ?? ""} ${flags}`;
}

export async function startHaproxy(lab: Lab, backends: Record<string, BackendServer[]>): Promise<Haproxy> {
  const name = lab.uniqueName("haproxy");
  const [socket, operatorSocket] = [join(lab.mkdir(name), "admin.sock"), join(lab.mkdir(name), "operator.sock")];
  const ports: Record<string, number> = {};
  const lines = [
    "global",
    "  nbthread 1",
    "  maxconn 200",
    `  stats socket ${socket} level admin`,
    `  stats socket ${operatorSocket} level operator`,
    "defaults",
    "  mode tcp",
    "  timeout connect 3s",
    "  timeout check 2s",
    "  timeout client 10m",
    "  timeout server 10m",
    "  default-server inter 500ms fall 3 rise 2",
  ];
  for (const [backend, servers] of Object.entries(backends)) {
    ports[backend] = await lab.port();
    lines.push(`listen ${backend}`, `  bind 127.0.0.1:${ports[backend]}`);
    if (servers.some(({ apiUrl }) => apiUrl))
      lines.push("  option httpchk GET /primary", "  http-check expect status 200");
    lines.push(...servers.map(serverLine));
  }
  const configFile = lab.write(`${name}/haproxy.cfg`, `${lines.join("\n")}\n`);
  const service = lab.service(name, [program("haproxy"), "-db", "-f", configFile]);
  const haproxy = new Haproxy(service, socket, operatorSocket, ports);
  await haproxy.start();
  return haproxy;
}
