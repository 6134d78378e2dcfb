/** Runs recurring jobs by key: each at its own pace, and never twice at once. */
export class Pacer {
  readonly #jobs = new Map<string, { startedAtMs: number; share: number; running: boolean }>();
  readonly #headStart: number;

  /** Each job's second run comes early by `headStart` of a period, so that pacers that start together drift apart. */
  constructor(headStart = 0) {
    this.#headStart = headStart;
  }

  knows(key: string): boolean {
    return this.#jobs.has(key);
  }

  /** Starts `job` if its last start is `periodMs` ago and has ended. `job` must not reject. */
  every(key: string, periodMs: number, nowMs: number, job: () => Promise<unknown>): void {
    const last = this.#jobs.get(key);
    if (last && (last.running || nowMs - last.startedAtMs < periodMs * last.share)) return;
    const run = { startedAtMs: nowMs, share: last ? 1 : 1 - this.#headStart, running: true };
    this.#jobs.set(key, run);
    void job().finally(() => {
      run.running = false;
    });
  }
}
