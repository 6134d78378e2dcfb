import { setImmediate } from "node:timers/promises";
import type { Metric, Registry } from "prom-client";

export type Labels = Readonly<Record<string, string>>;
/** What is unknown is absent, never 0. */
export type Emit = (labels: Labels, value: number | boolean | undefined) => void;

const NO_LABELS = {};
const LONGEST_TURN_MS = 2;

/**
 * A gauge that is computed at each scrape and keeps no series, so none outlives its node. prom-client escapes
 * `sharedLabels` once per object, so callers that reuse their label objects pay for that only once.
 */
export function scrapedGauge(registry: Registry, name: string, help: string, collect: (emit: Emit) => void): void {
  const get = () => {
    const values: object[] = [];
    collect((sharedLabels, value) => {
      if (value !== undefined) values.push({ labels: NO_LABELS, sharedLabels, value: Number(value) });
    });
    return { name, help, type: "gauge", values };
  };
  registry.registerMetric({ name, get } as unknown as Metric);
}

let scrapes = 0;

/** Computes once for all the gauges of one scrape. */
export function perScrape<T>(compute: () => T): () => T {
  let cached: { scrape: number; value: T } | undefined;
  return () => {
    if (cached?.scrape !== scrapes) cached = { scrape: scrapes, value: compute() };
    return cached.value;
  };
}

/** A large fleet's page takes longer than a fence may wait, so other work gets a turn between its metrics. */
export async function renderMetrics(registry: Registry): Promise<string> {
  scrapes++;
  const parts: string[] = [];
  let turnStartedMs = performance.now();
  for (const { name } of registry.getMetricsAsArray()) {
    parts.push(await registry.getSingleMetricAsString(name));
    if (performance.now() - turnStartedMs < LONGEST_TURN_MS) continue;
    await setImmediate();
    turnStartedMs = performance.now();
  }
  return `${parts.join("\n\n")}\n`;
}
