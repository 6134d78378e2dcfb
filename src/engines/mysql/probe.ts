import type { Endpoint } from "../../config/logins.ts";
import type { ServerSample } from "../../core/snapshot.ts";
import { withDeadline } from "../../support/deadline.ts";
import type { Probe } from "../engine.ts";
import { CONNECT_TIMEOUT_MS, Session } from "./connect.ts";
import type { MysqlDetail } from "./detail.ts";
import { type Facts, isUnprovisioned, type Reading, readFacts, readServer } from "./reading.ts";
import type { Topology } from "./topology.ts";

export const PROBE_TIMEOUT_MS = 2000;
const FACTS_LAST_MS = 5000;
/**
 * One login is left waiting on a server that hangs, and each sample waits on that same one. So the server is seen as
 * soon as it wakes, and it finds no queue of abandoned logins, for which it would block this host.
 */
const PATIENT_LOGIN_MS = 60_000;

export class MysqlProbe implements Probe {
  readonly #address: string;
  readonly #endpoint: Endpoint;
  readonly #topology: Topology;
  readonly #onLost: (error: Error) => void;
  #session?: Session;
  #login?: { session: Promise<Session>; abort: AbortController };
  #closed = false;
  #facts?: { atMs: number; value: Facts };
  #last?: MysqlDetail;

  constructor(address: string, endpoint: Endpoint, topology: Topology, onLost: (error: Error) => void) {
    this.#address = address;
    this.#endpoint = endpoint;
    this.#topology = topology;
    this.#onLost = onLost;
    topology.expect(address);
  }

  async sample(): Promise<ServerSample> {
    const session = this.#session?.alive ? this.#session : await this.#connect();
    try {
      return await this.#read(session);
    } catch (error) {
      session.close();
      throw error;
    }
  }

  close(): void {
    this.#closed = true;
    this.#login?.abort.abort();
    this.#session?.close();
    this.#topology.forget(this.#address);
  }

  async #connect(): Promise<Session> {
    this.#facts = undefined;
    this.#last = undefined;
    this.#login ??= this.#logIn();
    return withDeadline(this.#login.session, CONNECT_TIMEOUT_MS, "the server");
  }

  #logIn() {
    const abort = new AbortController();
    const options = { onLost: this.#onLost, loginTimeoutMs: PATIENT_LOGIN_MS, signal: abort.signal };
    const session = Session.open(this.#endpoint, PROBE_TIMEOUT_MS, options)
      .then((opened) => {
        this.#session = opened;
        return opened;
      })
      .finally(() => {
        this.#login = undefined;
      });
    return { session, abort };
  }

  async #read(session: Session): Promise<ServerSample> {
    const known = this.#facts && performance.now() - this.#facts.atMs < FACTS_LAST_MS ? this.#facts.value : undefined;
    const facts = known ?? (await this.#refreshFacts(session));
    const sampledAtMs = performance.now();
    let reading = await readServer(session, facts).catch((error) => {
      if (!isUnprovisioned(error)) throw error;
      return readServer(session, { ...facts, provisioned: false });
    });
    // A server that joins a multi-primary group turns writable, and must not be judged by what it was before.
    if (known && reading.readOnly !== this.#last?.readOnly) {
      reading = { ...reading, facts: await this.#refreshFacts(session) };
    }
    if (this.#closed) throw new Error("the probe was closed");
    this.#topology.record(this.#address, reading, sampledAtMs);
    return this.#sampleOf(reading, sampledAtMs);
  }

  async #refreshFacts(session: Session): Promise<Facts> {
    this.#facts = { atMs: performance.now(), value: await readFacts(session) };
    return this.#facts.value;
  }

  #sampleOf(reading: Reading, sampledAtMs: number): ServerSample {
    const { facts, marker, channels } = reading;
    const placement = this.#topology.place(this.#address, reading);
    const standby = placement.role === "standby";
    const lags = channels.flatMap(({ lagSeconds }) => lagSeconds ?? []);
    const running = channels.length > 0 && channels.every(({ io, sql }) => io && sql);
    const earlier = this.#last && { history: this.#last.history, answeredAtMs: this.#last.answeredAtMs };
    this.#last = { ...reading, answeredAtMs: performance.now(), earlier };
    return {
      ...placement,
      sampledAtMs,
      serverId: facts.identity,
      version: facts.version,
      fence: marker && { kind: marker.kind, incident: marker.incident, node: marker.node },
      // These get their data by other means than a channel.
      streaming: standby && !facts.inGroup && !facts.multiPrimary && !facts.innodbReadOnly ? running : undefined,
      lagSeconds: standby && running && lags.length > 0 ? Math.max(...lags) : undefined,
      detail: this.#last,
    };
  }
}
