import { once } from "node:events";
import { connect } from "node:net";
import type { Witness } from "../../engines/engine.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import { splitAddress } from "../../support/address.ts";
import type { Clock } from "../../support/clock.ts";
import { withDeadline } from "../../support/deadline.ts";
import type { Sighting } from "./judge.ts";

/** Longer than one retransmitted SYN, so that a lost packet is not taken for a firewall. */
const CONNECT_MS = 1500;
/** Commits count as stopped after this long without one. */
const QUIET_MS = 1000;
/** Writes are being lost while the witness logs in. */
const LOGIN_MS = 500;

/** Watches one node through a connection from before its fence, the standing probe, and new connections. */
export class Lookout {
  readonly #cluster: ObservedCluster;
  readonly #address: string;
  readonly #clock: Clock;
  #witness?: Witness;

  constructor(cluster: ObservedCluster, address: string, clock: Clock) {
    this.#cluster = cluster;
    this.#address = address;
    this.#clock = clock;
  }

  /** Whether the node answers at this very moment. A server with no free slot is watched through the probe alone. */
  async takePosition(): Promise<boolean> {
    return (await this.#logIn()) || (await this.#probe()) === "answers";
  }

  /** Resolves with whether a new login was made. */
  async #logIn(): Promise<boolean> {
    if (this.#witness) return false;
    const opening = this.#cluster.engine.witness(this.#address);
    this.#witness = await withDeadline(opening, LOGIN_MS, "the node").catch(() => {
      void opening.then((late) => late.close()).catch(() => {});
      return undefined;
    });
    return this.#witness !== undefined;
  }

  async look(): Promise<Pick<Sighting, "acceptsNew" | "inside">> {
    const [acceptsNew, activity] = await Promise.all([this.#acceptsNew(), this.#activity()]);
    if (activity) return { acceptsNew, inside: activity };
    if (acceptsNew) await this.#logIn();
    return { acceptsNew, inside: (await this.#activity()) ?? (await this.#probe()) };
  }

  close(): void {
    this.#witness?.close();
    this.#witness = undefined;
  }

  async #activity(): Promise<{ commits: number; sessions: number } | undefined> {
    const witness = this.#witness;
    if (!witness) return undefined;
    try {
      const first = await witness.read();
      await this.#clock.sleep(QUIET_MS);
      const second = await witness.read();
      return {
        commits: second.transactions - first.transactions,
        sessions: Math.max(first.otherSessions, second.otherSessions),
      };
    } catch {
      this.close();
      return undefined;
    }
  }

  /** A second established connection, so that one slow answer is not taken for a cut. */
  async #probe(): Promise<Sighting["inside"]> {
    const askedAtMs = this.#clock.nowMs();
    const sample = await this.#cluster.sample(this.#address);
    if (!sample) return "silent";
    return sample.sampledAtMs >= askedAtMs ? "answers" : "undecided";
  }

  /** No login, since a server that is merely full refuses those too. */
  async #acceptsNew(): Promise<boolean> {
    const socket = connect(splitAddress(this.#address)).on("error", () => {});
    try {
      await withDeadline(once(socket, "connect"), CONNECT_MS, "the node");
      return true;
    } catch {
      return false;
    } finally {
      socket.destroy();
    }
  }
}
