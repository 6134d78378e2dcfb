import type { ExtractSink, Gap } from "../../engine-recovery.ts";

const MAX_ALIKE = 1000;

/** Passes gaps on. Past a thousand of one kind on one table they are only counted, which bounds the report. */
export class Gaps {
  readonly #sink: ExtractSink;
  readonly #alike = new Map<string, { gap: Gap; count: number }>();

  constructor(sink: ExtractSink) {
    this.#sink = sink;
  }

  add(gap: Gap): void {
    const key = JSON.stringify([gap.kind, gap.database, gap.table]);
    const alike = this.#alike.get(key) ?? { gap, count: 0 };
    this.#alike.set(key, alike);
    if (++alike.count <= MAX_ALIKE) this.#sink.gap(gap);
  }

  close(): void {
    for (const { gap, count } of this.#alike.values()) {
      if (count <= MAX_ALIKE) continue;
      this.#sink.gap({ ...gap, transaction: undefined, message: `${count - MAX_ALIKE} more like: ${gap.message}` });
    }
  }
}
