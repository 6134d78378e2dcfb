import type { Metric, Registry } from "prom-client";

export type Labels = Readonly<Record<string, string>>;
/** What is unknown is absent, never 0. */
export type Emit = (labels: Labels, value: number | boolean | undefined) => void;

const NO_LABELS = {};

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

/** Computes once for all the gauges of one scrape, which are collected in one turn of the event loop. */
export function perScrape<T>(compute: () => T): () => T {
  let cached: { value: T } | undefined;
  return () => {
    if (!cached) {
      cached = { value: compute() };
      queueMicrotask(() => {
        cached = undefined;
      });
    }
    return cached.value;
  };
}
