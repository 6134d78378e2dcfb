import { setImmediate } from "node:timers/promises";
import type { Registry } from "prom-client";
import { systemClock } from "../support/clock.ts";
import { givingWay } from "../support/right-of-way.ts";
import { type Emit, GaugeFamily } from "./family.ts";

export type { Emit, Labels } from "./family.ts";

/** A large fleet's page takes longer than a fence may wait, so other work gets a turn this often. */
const LONGEST_TURN_MS = 1;

interface Source {
  readonly families: readonly GaugeFamily[];
  /** Other work may run wherever it yields. */
  collect(): Iterable<unknown> | undefined;
}

const sources = new WeakMap<Registry, Source[]>();

/** Gauges that one pass fills at each scrape. */
export function scrapedGauges(registry: Registry, families: Source["families"], collect: Source["collect"]): void {
  sources.set(registry, [...(sources.get(registry) ?? []), { families, collect }]);
}

export function scrapedGauge(registry: Registry, name: string, help: string, collect: (emit: Emit) => void): void {
  const family = new GaugeFamily(name, help);
  scrapedGauges(registry, [family], () => void collect(family.emit));
}

const cached = new Map<() => unknown, unknown>();

/** Computes once for all the gauges of one scrape. */
export function perScrape<T>(compute: () => T): () => T {
  return () => {
    if (!cached.has(compute)) cached.set(compute, compute());
    return cached.get(compute) as T;
  };
}

/** One page is made at a time, and all who ask while it is being made share the next. */
export function metricsPage(registry: Registry): () => Promise<Buffer> {
  let current: Promise<unknown> = Promise.resolve();
  let next: Promise<Buffer> | undefined;
  return () => {
    if (next) return next;
    next = current.then(() => {
      next = undefined;
      return render(registry).finally(() => cached.clear());
    });
    current = next.catch(() => {});
    return next;
  };
}

async function render(registry: Registry): Promise<Buffer> {
  const parts: Buffer[] = [];
  let turnEndsMs = performance.now() + LONGEST_TURN_MS;
  const giveWay = givingWay(systemClock);
  const endTurn = async () => {
    await setImmediate();
    await giveWay();
    turnEndsMs = performance.now() + LONGEST_TURN_MS;
  };
  for (const { families, collect } of sources.get(registry) ?? []) {
    for (const family of families) family.begin();
    for (const _ of collect() ?? []) if (performance.now() > turnEndsMs) await endTurn();
    for (const family of families) {
      const blocks = family.end();
      for (let block = 0; block < blocks.length; block++) {
        if (!blocks[block] && performance.now() > turnEndsMs) await endTurn();
        parts.push(blocks[block] ?? (await family.format(block)));
      }
    }
  }
  return Buffer.concat([...parts, Buffer.from(await registry.metrics())]);
}
