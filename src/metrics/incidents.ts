import { Counter } from "prom-client";
import { RULES, stateOf } from "../core/incident.ts";
import type { Runtime } from "../runtime.ts";
import { perScrape, scrapedGauge } from "./gauge.ts";

/** Long enough for any alert that looks back on a fence. */
const RECENT_FENCE_MS = 24 * 3600_000;

export function registerIncidentMetrics({ registry, book, holds, clock }: Runtime): { refusals: Counter<"rule"> } {
  const counter = <Label extends string>(name: string, help: string, labelNames: Label[]) =>
    new Counter({ name, help, labelNames, registers: [registry] });
  const opened = counter("splitguard_incidents_total", "Incidents opened, by verdict.", ["cluster", "row"]);
  const steps = counter("splitguard_steps_total", "Events recorded on incidents, by kind.", ["kind"]);
  const refusals = counter("splitguard_refusals_total", "Fences that a safety rule kept from running by themselves.", [
    "rule",
  ]);
  for (const rule of RULES) refusals.inc({ rule }, 0);
  book.on("event", ({ cluster, verdict }, { kind }) => {
    steps.inc({ kind });
    if (kind === "opened") opened.inc({ cluster, row: verdict.row });
  });

  const lastFences = new Map<string, { cluster: string; node: string; atMs: number }>();
  const noteFence = (id: string) => {
    const { cluster = "", node = "", events = [] } = book.get(id) ?? {};
    const atMs = Date.parse(events.findLast(({ kind }) => kind === "fence-verified")?.at ?? "");
    const key = JSON.stringify([cluster, node]);
    if (atMs > (lastFences.get(key)?.atMs ?? 0)) lastFences.set(key, { cluster, node, atMs });
  };
  for (const { id } of book.list()) noteFence(id);
  book.on("change", noteFence);
  scrapedGauge(
    registry,
    "splitguard_last_fence_timestamp_seconds",
    "When a fence on the node was last verified, for a day.",
    (emit) => {
      for (const [key, { cluster, node, atMs }] of lastFences) {
        if (clock.wallMs() - atMs > RECENT_FENCE_MS) lastFences.delete(key);
        else emit({ cluster, node }, atMs / 1000);
      }
    },
  );

  const open = perScrape(() => book.allActive().filter(({ outcome }) => !outcome));
  scrapedGauge(registry, "splitguard_incident_open", "An open incident and its state.", (emit) => {
    for (const incident of open())
      emit(
        {
          cluster: incident.cluster,
          node: incident.node,
          incident: incident.id,
          state: stateOf(incident),
          plan: incident.plan?.kind ?? "",
        },
        1,
      );
  });
  scrapedGauge(registry, "splitguard_fence_failed", "Present while a fence or its lift keeps failing.", (emit) => {
    for (const { cluster, node, id, fence } of book.allActive())
      if (fence?.error !== undefined) emit({ cluster, node, incident: id }, 1);
  });
  scrapedGauge(
    registry,
    "splitguard_hold_until_timestamp_seconds",
    "When a hold ends. The cluster * is the whole fleet.",
    (emit) => {
      for (const { cluster, until } of holds.list()) emit({ cluster }, Date.parse(until) / 1000);
    },
  );
  return { refusals };
}
