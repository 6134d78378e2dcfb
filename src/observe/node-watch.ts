import type { ServerSample } from "../core/snapshot.ts";
import type { Engine, Probe } from "../engines/engine.ts";
import { messageOf } from "../support/errors.ts";
import { LagTracker } from "./lag.ts";

/** The latest word from one address, with at most one question under way. */
export class NodeWatch {
  server?: ServerSample;
  error?: string;
  readonly lag = new LagTracker();
  readonly #probe: Probe;
  readonly #onResult: (changed: boolean) => void;
  #pending?: Promise<void>;
  #closed = false;

  /** `onResult` is told whether anything changed that a verdict depends on. */
  constructor(address: string, engine: Engine, onResult: (changed: boolean) => void) {
    this.#probe = engine.probe(address, (error) => this.#record(undefined, messageOf(error)));
    this.#onResult = onResult;
  }

  /** It has never been asked. */
  get isNew(): boolean {
    return !this.#pending && this.server === undefined && this.error === undefined;
  }

  /** The routine sample. There is no backoff: a primary that wakes from a freeze must be seen at once. */
  poll(): void {
    if (!this.#pending && !this.#closed) void this.#sample();
  }

  /** Resolves with an answer to a question that was asked no earlier than now. */
  async refresh(): Promise<void> {
    await this.#pending;
    if (!this.#closed) await (this.#pending ?? this.#sample());
  }

  close(): void {
    this.#closed = true;
    this.#probe.close();
  }

  #sample(): Promise<void> {
    this.#pending = this.#probe.sample().then(
      (server) => {
        this.#pending = undefined;
        this.#record(server, undefined);
      },
      (error) => {
        this.#pending = undefined;
        this.#record(undefined, messageOf(error));
      },
    );
    return this.#pending;
  }

  #record(server: ServerSample | undefined, error: string | undefined): void {
    if (this.#closed) return;
    const before = this.server;
    const firstResult = before === undefined && this.error === undefined;
    this.server = server;
    this.error = error;
    this.#onResult(
      firstResult ||
        before?.serverId !== server?.serverId ||
        before?.role !== server?.role ||
        before?.writable !== server?.writable ||
        before?.fence?.incident !== server?.fence?.incident,
    );
  }
}
