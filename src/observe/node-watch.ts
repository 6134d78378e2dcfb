import type { ServerSample } from "../core/snapshot.ts";
import type { Engine, Probe } from "../engines/engine.ts";
import type { Clock } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { LagTracker } from "./lag.ts";

const MAX_BACKOFF_MS = 2000;

/** The latest word from one address, with at most one question under way. */
export class NodeWatch {
  server?: ServerSample;
  error?: string;
  readonly lag = new LagTracker();
  readonly #probe: Probe;
  readonly #clock: Clock;
  readonly #onResult: (changed: boolean) => void;
  #pending?: Promise<void>;
  #retryAtMs = 0;
  #closed = false;

  /** `onResult` is told whether anything changed that a verdict depends on. */
  constructor(address: string, engine: Engine, clock: Clock, onResult: (changed: boolean) => void) {
    this.#probe = engine.probe(address, (error) => this.#record(undefined, messageOf(error)));
    this.#clock = clock;
    this.#onResult = onResult;
  }

  /** It has never been asked. */
  get isNew(): boolean {
    return !this.#pending && this.server === undefined && this.error === undefined;
  }

  /** The routine sample. A node that hangs is left alone for as long as it took, so that connections do not pile up. */
  poll(nowMs: number): void {
    if (!this.#pending && !this.#closed && nowMs >= this.#retryAtMs) void this.#sample();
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
    const startedAtMs = this.#clock.nowMs();
    this.#pending = this.#probe.sample().then(
      (server) => {
        this.#pending = undefined;
        this.#record(server, undefined);
      },
      (error) => {
        const nowMs = this.#clock.nowMs();
        this.#pending = undefined;
        this.#retryAtMs = nowMs + Math.min(MAX_BACKOFF_MS, nowMs - startedAtMs);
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
