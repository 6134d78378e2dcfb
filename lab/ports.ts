import { randomInt } from "node:crypto";
import { createServer, type Server } from "node:net";

// Below Linux's ephemeral range, so that no outgoing connection takes a port while its server is down.
const FIRST_PORT = 12_000;
const BLOCK_SIZE = 32;
const BLOCKS = 600;

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.once("error", () => resolve(undefined));
    server.listen(port, "127.0.0.1", () => resolve(server));
  });
}

/** A lab owns a block of ports for as long as it listens on the block's first one, so the kernel is the lock. */
export class Ports {
  private readonly claims: Server[] = [];
  private readonly unused: number[] = [];

  async take(): Promise<number> {
    for (let attempt = 0; attempt < BLOCKS; attempt++) {
      const port = this.unused.shift();
      if (port === undefined) {
        await this.claimBlock();
        continue;
      }
      const trial = await tryListen(port);
      if (trial) return new Promise((resolve) => trial.close(() => resolve(port)));
    }
    throw new Error(`No free loopback port from ${FIRST_PORT} to ${FIRST_PORT + BLOCKS * BLOCK_SIZE}`);
  }

  release(): void {
    for (const claim of this.claims.splice(0)) claim.close();
  }

  private async claimBlock(): Promise<void> {
    const first = FIRST_PORT + randomInt(BLOCKS) * BLOCK_SIZE;
    const claim = await tryListen(first);
    if (!claim) return;
    this.claims.push(claim);
    for (let port = first + 1; port < first + BLOCK_SIZE; port++) this.unused.push(port);
  }
}
