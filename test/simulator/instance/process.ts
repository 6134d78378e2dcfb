import type { Clock } from "../../../src/support/clock.ts";
import type { World } from "../world/world.ts";
import type { Host } from "./host.ts";

export const EPOCH_MS = Date.UTC(2030, 0, 1);
/** No two readings of a real monotonic clock are equal. */
const READING_TAKES_MS = 1e-6;

export interface Call<T> {
  readonly timeoutMs: number;
  /** False when the request is lost, so that the caller waits out its deadline. */
  arrives(): boolean;
  /** False when the answer is lost. */
  returns?(): boolean;
  /** What happens at the far end. */
  serve(issuedAtMs: number): T;
  /** The caller has the answer. */
  delivered?(answer: T): void;
  /** Names a step of a playbook, after which a fault may strike. */
  readonly step?: string;
}

/** One run of splitguard, from its start to its crash. All its time and I/O pass through here. */
export class Process implements Clock {
  readonly host: Host;
  readonly world: World;
  readonly startedAtMs: number;
  state: "running" | "frozen" | "dead" = "running";
  /** What the kernel does for a process that has died. */
  readonly cleanups = new Set<() => void>();
  /** When it was first paused, if ever. */
  frozenAtMs = Number.POSITIVE_INFINITY;
  #held: (() => void)[] = [];
  #readings = 0;

  constructor(host: Host, world: World) {
    this.host = host;
    this.world = world;
    this.startedAtMs = world.timeline.nowMs;
  }

  nowMs(): number {
    return this.world.timeline.nowMs - this.startedAtMs + ++this.#readings * READING_TAKES_MS;
  }

  wallMs(): number {
    return EPOCH_MS + Math.floor(this.world.timeline.nowMs);
  }

  sleep(ms: number): Promise<void> {
    const { timeline, setup } = this.world;
    const dueAtMs = Math.ceil((timeline.nowMs + ms - 0.1) / setup.timerGridMs) * setup.timerGridMs;
    return new Promise((resolve) => this.after(Math.max(ms, dueAtMs - timeline.nowMs), resolve));
  }

  after(delayMs: number, run: () => void): void {
    this.world.timeline.after(delayMs, () => this.deliver(run));
  }

  /** A frozen process gets its mail when it wakes, and a dead one never. */
  deliver(run: () => void): void {
    if (this.state === "running") run();
    else if (this.state === "frozen") this.#held.push(run);
  }

  call<T>(call: Call<T>): Promise<T> {
    if (this.state === "dead") return Promise.reject(DIED);
    const { timeline } = this.world;
    const issuedAtMs = timeline.nowMs;
    return new Promise((resolve, reject) => {
      // A call must end even if its process does, or it would keep its place in a queue that processes share here.
      const abort = () => reject(DIED);
      this.cleanups.add(abort);
      const answer = (delayMs: number, settle: () => void) => {
        const end = () => {
          this.cleanups.delete(abort);
          settle();
        };
        if (delayMs > 0) this.after(delayMs, end);
        else this.deliver(end);
      };
      timeline.after(this.host.requestDelayMs(), () => {
        if (this.state === "dead") return;
        const leftMs = issuedAtMs + call.timeoutMs - timeline.nowMs;
        if (!call.arrives()) return answer(leftMs, () => reject(TIMED_OUT));
        let settle: () => void;
        try {
          const value = call.serve(issuedAtMs);
          settle = () => {
            call.delivered?.(value);
            resolve(value);
          };
        } catch (error) {
          if (!(error instanceof Failure)) throw error;
          settle = () => reject(error);
        }
        if (call.step) this.host.stepTaken(call.step);
        const backMs = this.host.answerDelayMs();
        if (backMs > leftMs || call.returns?.() === false) answer(leftMs, () => reject(TIMED_OUT));
        else answer(backMs, settle);
      });
    });
  }

  /** A child process at work. Like a call, it ends when its parent dies. */
  work(forMs: number): Promise<void> {
    return new Promise((resolve, reject) => {
      this.cleanups.add(() => reject(DIED));
      this.after(forMs, resolve);
    });
  }

  freeze(): void {
    this.state = "frozen";
    this.frozenAtMs = Math.min(this.frozenAtMs, this.world.timeline.nowMs);
  }

  thaw(): void {
    if (this.state !== "frozen") return;
    this.state = "running";
    const held = this.#held;
    this.#held = [];
    // Timers and sockets that became ready meanwhile are served in no particular order.
    for (const run of held) this.after(this.world.random.fraction(), run);
  }

  kill(): void {
    this.state = "dead";
    for (const cleanup of this.cleanups) cleanup();
  }
}

/** An error that the simulated world answers with. Any other is a fault of the simulator. */
export class Failure extends Error {}

/** Made once, since a stack trace costs more than the call. */
export const TIMED_OUT = new Failure("no answer in time");
export const REFUSED = new Failure("connection refused");
const DIED = new Failure("the process died");
