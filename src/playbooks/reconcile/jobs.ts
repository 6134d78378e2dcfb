import type { Job } from "../../core/standpoint.ts";
import type { Clock } from "../../support/clock.ts";

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 60_000;
/** A copy races a rewind, so it is retried soon, however often it has failed. */
const MAX_COPY_RETRY_MS = 5000;
const TOP_UP_PAUSE_MS = 2000;
const VERIFIED_FOR_MS = 10_000;

/** One incident's background work. None of this outlives the process. */
export class Jobs {
  readonly #clock: Clock;
  readonly #running = new Map<Job, { stop: AbortController; ended: Promise<void> }>();
  readonly #rests = new Map<Job, { untilMs: number; retryMs: number }>();
  #verifiedAtMs = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get state() {
    const nowMs = this.#clock.nowMs();
    return {
      running: new Set(this.#running.keys()),
      resting: new Set([...this.#rests].filter(([, { untilMs }]) => untilMs > nowMs).map(([job]) => job)),
      justVerified: nowMs - this.#verifiedAtMs < VERIFIED_FOR_MS,
    };
  }

  /** The job counts as running until `work` or `onFailure` has journalled its outcome. */
  start(
    job: Job,
    work: (signal: AbortSignal) => Promise<void>,
    onFailure: (error: unknown) => Promise<unknown>,
  ): Promise<void> {
    const stop = new AbortController();
    const startedAtMs = this.#clock.nowMs();
    const ended = work(stop.signal)
      .then(
        () => this.#succeeded(job, startedAtMs),
        async (error) => {
          if (stop.signal.aborted) return;
          this.#failed(job);
          await onFailure(error).catch(() => {});
        },
      )
      .finally(() => this.#running.delete(job));
    this.#running.set(job, { stop, ended });
    return ended;
  }

  /** Ends these jobs, by default all, and records nothing about them. */
  async cancel(jobs: Iterable<Job> = this.#running.keys()): Promise<void> {
    const running = [...jobs].flatMap((job) => this.#running.get(job) ?? []);
    for (const { stop } of running) stop.abort();
    await Promise.all(running.map(({ ended }) => ended));
  }

  /** A person asked, so nothing waits out a pause. */
  hurry(): void {
    this.#rests.clear();
  }

  #succeeded(job: Job, startedAtMs: number): void {
    const nowMs = this.#clock.nowMs();
    this.#rests.delete(job);
    if (job === "verify") this.#verifiedAtMs = nowMs;
    if (job !== "copy" && job !== "top-up") return;
    const pauseMs = job === "copy" ? FIRST_RETRY_MS : Math.max(TOP_UP_PAUSE_MS, nowMs - startedAtMs);
    this.#rests.set(job, { untilMs: nowMs + pauseMs, retryMs: 0 });
  }

  #failed(job: Job): void {
    const limitMs = job === "copy" || job === "top-up" ? MAX_COPY_RETRY_MS : MAX_RETRY_MS;
    const retryMs = Math.min(limitMs, 2 * (this.#rests.get(job)?.retryMs ?? 0) || FIRST_RETRY_MS);
    this.#rests.set(job, { untilMs: this.#clock.nowMs() + retryMs, retryMs });
  }
}
