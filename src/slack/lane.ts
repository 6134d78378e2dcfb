import { setTimeout as sleep } from "node:timers/promises";
import { WebAPIRateLimitedError } from "@slack/web-api";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";

const IDLE_MS = 250;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 15_000;

export interface LaneOptions {
  /** For the log: "posting", "updating". */
  readonly doing: string;
  /** The pause after each call, which keeps within Slack's rate for the method. */
  readonly gapMs: number;
  /** Makes at most one call, and resolves with whether it made one. */
  step(): Promise<boolean>;
}

/** Calls Slack one call at a time, in the background, and never gives up. Nothing else waits for it. */
export class Lane {
  failing = false;
  /** Resolves after the signal, once the call under way has ended. */
  readonly ended: Promise<void>;

  constructor(options: LaneOptions, log: Log, signal: AbortSignal) {
    this.ended = this.#run(options, log, signal);
  }

  async #run({ doing, gapMs, step }: LaneOptions, log: Log, signal: AbortSignal): Promise<void> {
    let retryMs = FIRST_RETRY_MS;
    while (!signal.aborted) {
      let pauseMs: number;
      try {
        pauseMs = (await step()) ? gapMs : IDLE_MS;
        if (this.failing) log.info(`Slack: ${doing} works again`);
        [this.failing, retryMs] = [false, FIRST_RETRY_MS];
      } catch (error) {
        if (signal.aborted) return;
        if (!this.failing) log.warn({ error: messageOf(error) }, `Slack: ${doing} failed, and will be tried again`);
        pauseMs = Math.max(retryMs, error instanceof WebAPIRateLimitedError ? error.retryAfter * 1000 : 0);
        [this.failing, retryMs] = [true, Math.min(MAX_RETRY_MS, retryMs * 2)];
      }
      await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
  }
}
