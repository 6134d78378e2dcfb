import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { HostPort } from "../src/support/address.ts";
import type { Lab } from "./lab.ts";

/** A second address for a server, which can be cut or can watch what clients send. */
export class Relay {
  /** Return false to hold back this chunk and all that follows on its connection. */
  onSend: (chunk: Buffer) => boolean = () => true;
  /** Connections that their client has not closed. */
  readonly open = new Set<Socket>();
  #silent = false;

  constructor(
    readonly address: string,
    public target: HostPort,
  ) {}

  /** Like a partition: nothing is refused, and nothing gets through. */
  silence(): void {
    this.#silent = true;
  }

  restore(): void {
    this.#silent = false;
    for (const socket of this.open) socket.destroy();
  }

  accept(client: Socket): void {
    const server = connect(this.target);
    let held = false;
    this.open.add(client);
    client.on("data", (chunk: Buffer) => {
      held ||= this.#silent || !this.onSend(chunk);
      if (!held) server.write(chunk);
    });
    server.on("data", (chunk) => this.#silent || client.write(chunk));
    client.on("close", () => {
      this.open.delete(client);
      server.end();
    });
    server.on("close", () => this.#silent || client.end());
    for (const socket of [client, server]) socket.setNoDelay().on("error", () => {});
  }
}

export async function startRelay(lab: Lab, { host, port }: HostPort): Promise<Relay> {
  const own = await lab.port();
  const relay = new Relay(`127.0.0.1:${own}`, { host, port });
  const listener = createServer((client) => relay.accept(client)).listen(own, "127.0.0.1");
  await once(listener, "listening");
  lab.defer(() => {
    relay.restore();
    listener.close();
  });
  return relay;
}
