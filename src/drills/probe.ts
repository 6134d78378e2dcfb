import { endpointFor } from "../config/logins.ts";
import type { NodeView } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Clock } from "../support/clock.ts";
import { messageOf, UserError } from "../support/errors.ts";
import type { DrillSettings } from "./config.ts";
import type { Ack } from "./measure.ts";
import { DIALECTS, isRefusal, openProbeSession, type ProbeSession, TABLE } from "./probe-session.ts";

/** The resolution of every time that rests on a write. */
const WRITE_EVERY_MS = 50;
const RETRY_MS = 100;

/** Commits numbered rows through the router and straight to each node, and remembers what was acknowledged. */
export class Probe {
  readonly acks: Ack[] = [];
  /** By node: when the latest attempt began that it refused. */
  readonly refusedAtMs = new Map<string, number>();
  readonly #cluster: ObservedCluster;
  readonly #settings: DrillSettings;
  readonly #clock: Clock;
  #writers: Promise<void>[] = [];
  #writing = false;
  #nextId = 1;

  constructor(cluster: ObservedCluster, settings: DrillSettings, clock: Clock) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#clock = clock;
  }

  /** Writes nothing. A wrong `through` must not put rows into another shard. */
  async check(through: string, primary: NodeView, nodes: readonly NodeView[]): Promise<void> {
    const serverAt = async (address: string) =>
      (await this.#once(address, (session) => this.#identify(session))).server;
    const [routed, direct] = await Promise.all(
      [through, primary.address, ...nodes.map(({ address }) => address)].map(serverAt),
    );
    if (routed !== direct) throw new UserError(`${through} does not lead to the primary ${primary.name}`, 409);
  }

  /** Clears the rows of earlier drills. */
  async prepare(primary: NodeView): Promise<void> {
    await this.#once(primary.address, async (session) => {
      const exists = (await session.query(this.#dialect.hasTable)).length > 0;
      await session.query(exists ? `DELETE FROM ${TABLE}` : `CREATE TABLE ${TABLE} (id bigint PRIMARY KEY)`);
    });
  }

  start(through: string, nodes: readonly NodeView[]): void {
    this.#writing = true;
    this.#writers = [this.#keepWriting(through), ...nodes.map(({ address, name }) => this.#keepWriting(address, name))];
  }

  async stop(): Promise<void> {
    this.#writing = false;
    await Promise.all(this.#writers);
  }

  async idsOn({ address }: NodeView): Promise<Set<number>> {
    const rows = await this.#once(address, (session) => session.query(`SELECT id FROM ${TABLE}`));
    return new Set(rows.map(({ id }) => Number(id)));
  }

  get #dialect() {
    return DIALECTS[this.#cluster.settings.engine];
  }

  async #keepWriting(address: string, node?: string): Promise<void> {
    const clock = this.#clock;
    let session: ProbeSession | undefined;
    while (this.#writing) {
      const beganAtMs = clock.nowMs();
      let refused = false;
      try {
        session ??= await this.#open(address);
        refused = (await this.#identify(session)).standby === "1";
        if (!refused) await this.#write(session, node);
      } catch (error) {
        refused = isRefusal(error);
        session?.close();
        session = undefined;
      }
      if (refused && node) this.refusedAtMs.set(node, beganAtMs);
      // A router may lead elsewhere next time, but only a new session finds out.
      if (refused && !node) {
        session?.close();
        session = undefined;
      }
      await clock.sleep(Math.max(1, beganAtMs + (session ? WRITE_EVERY_MS : RETRY_MS) - clock.nowMs()));
    }
    session?.close();
  }

  async #write(session: ProbeSession, node: string | undefined): Promise<void> {
    const [id, sentAtMs] = [this.#nextId++, this.#clock.nowMs()];
    const [row] = await session.query(`INSERT INTO ${TABLE} VALUES (${id}); SELECT ${this.#dialect.server} AS server`);
    this.acks.push({ id, node, server: row?.server ?? "", sentAtMs, atMs: this.#clock.nowMs() });
  }

  async #identify(session: ProbeSession) {
    const { server, standby } = this.#dialect;
    return (await session.query(`SELECT ${server} AS server, ${standby} AS standby`))[0] ?? {};
  }

  #open(address: string): Promise<ProbeSession> {
    const { engine, logins } = this.#cluster.settings;
    const { login, database = logins.database } = this.#settings;
    return openProbeSession(engine, endpointFor(address, login, { database, tls: logins.tls }));
  }

  async #once<T>(address: string, work: (session: ProbeSession) => Promise<T>): Promise<T> {
    let session: ProbeSession | undefined;
    try {
      session = await this.#open(address);
      return await work(session);
    } catch (error) {
      throw new UserError(`the probe writer fails at ${address}: ${messageOf(error)}`, 409);
    } finally {
      session?.close();
    }
  }
}
