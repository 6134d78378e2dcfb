/** Runs recurring jobs by key: each at its own pace, and never twice at once. */
export class Pacer {
  readonly #jobs = new Map<string, { startedAtMs: number; running: boolean }>();

  /** Starts `job` if its last start is `periodMs` ago and has ended. `job` must not reject. */
  every(key: string, periodMs: number, nowMs: number, job: () => Promise<unknown>): void {
    const last = this.#jobs.get(key);
    if (last && (last.running || nowMs - last.startedAtMs < periodMs)) return;
    const run = { startedAtMs: nowMs, running: true };
    this.#jobs.set(key, run);
    void job().finally(() => {
      run.running = false;
    });
  }
}
