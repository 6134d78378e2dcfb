import type { NodeView, ServerSample } from "../core/snapshot.ts";

const MAX_MARKS = 256;

/**
 * A standby's lag in seconds is the age of the oldest primary position that it has not replayed, so it is 0 on an
 * idle pair. While the standby is cut off from its source, it is at least the time since it last streamed.
 */
export class LagTracker {
  #marks: { atMs: number; positionBytes: number }[] = [];
  #streamedAtMs?: number;
  #everCaughtUp = false;

  /** Notes how far the primary had written at one sample. */
  mark({ positionBytes, sampledAtMs }: ServerSample): void {
    if (positionBytes === undefined) return;
    // A new primary can be behind the old one, whose last positions then mean nothing.
    if (positionBytes < (this.#marks.at(-1)?.positionBytes ?? 0)) this.#marks = [];
    if (positionBytes > (this.#marks.at(-1)?.positionBytes ?? 0))
      this.#marks.push({ atMs: sampledAtMs, positionBytes });
  }

  measure(standby: ServerSample, primary: ServerSample | undefined): NodeView["lag"] {
    const nowMs = standby.sampledAtMs;
    if (standby.streaming !== false) this.#streamedAtMs = nowMs;
    this.#streamedAtMs ??= nowMs;
    const cutOffSeconds = Math.max(0, nowMs - this.#streamedAtMs) / 1000;
    const position = standby.positionBytes;
    if (primary?.positionBytes === undefined || position === undefined) {
      return { seconds: standby.lagSeconds ?? (standby.streaming === false ? cutOffSeconds : undefined) };
    }

    const target = primary.positionBytes;
    this.mark(primary);
    const ahead = this.#marks.filter(({ positionBytes }) => positionBytes > position);
    this.#everCaughtUp ||= ahead.length < this.#marks.length;
    this.#marks = ahead.length > MAX_MARKS ? ahead.filter((_, index) => index % 2 === 0) : ahead;

    const [oldest] = this.#marks;
    // What was written before the first sample has no mark. The standby's own clock stands in for it.
    const unmarkedSeconds = oldest && !this.#everCaughtUp ? (standby.replayAgeSeconds ?? 0) : 0;
    const behindSeconds = oldest ? Math.max(0, nowMs - oldest.atMs) / 1000 : 0;
    return {
      bytes: Math.max(0, target - position),
      seconds: standby.lagSeconds ?? Math.max(behindSeconds, unmarkedSeconds, cutOffSeconds),
    };
  }
}
