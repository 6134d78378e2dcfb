import { type Emit, type Labels, perScrape, scrapedGauge } from "../metrics/gauge.ts";
import type { Runtime } from "../runtime.ts";
import { type DrillView, openingOf, viewOf } from "./config.ts";
import { drillsIn, PHASES, ranToItsEnd } from "./record.ts";

export function registerDrillMetrics(runtime: Runtime): void {
  const gauge = (name: string, help: string, collect: (emit: Emit) => void) =>
    scrapedGauge(runtime.registry, `splitguard_drill_${name}`, help, collect);
  const drills = perScrape(() => drillsIn(runtime.journal));
  const open = () => Object.keys(runtime.config.drills?.clusters ?? {});
  // A cluster that was closed to drills must not go on alerting for its last one.
  const latest = perScrape(() => {
    const { drills: settings } = runtime.config;
    const oldestFirst = drills()
      .filter((drill) => ranToItsEnd(drill) && openingOf(settings, drill.cluster))
      .reverse();
    const byKind = new Map(oldestFirst.map((drill) => [`${drill.kind} ${drill.cluster}`, drill]));
    return [...byKind.values()].map((drill) => viewOf(settings, drill));
  });
  const ofLatest = (name: string, help: string, collect: (drill: DrillView, labels: Labels, emit: Emit) => void) =>
    gauge(name, help, (emit) => {
      for (const drill of latest()) collect(drill, { cluster: drill.cluster, kind: drill.kind }, emit);
    });
  const single = (name: string, help: string, value: (drill: DrillView) => number | boolean | undefined) =>
    ofLatest(name, help, (drill, labels, emit) => emit(labels, value(drill)));
  const byPhase = (name: string, help: string, values: (drill: DrillView) => DrillView["seconds"]) =>
    ofLatest(name, help, (drill, labels, emit) => {
      for (const phase of PHASES) emit({ ...labels, phase }, values(drill)[phase]);
    });

  gauge("open", "1 for each cluster that the config opens to drills.", (emit) => {
    for (const cluster of open()) emit({ cluster }, 1);
  });
  gauge("running", "1 while a drill runs.", (emit) => {
    for (const { cluster, kind, status } of drills()) if (status === "running") emit({ cluster, kind }, 1);
  });
  gauge("undo_pending", "Whether a drill has ended and its fault is not undone yet.", (emit) => {
    const pending = new Set(
      drills().flatMap(({ cluster, status, undo }) => (undo && status !== "running" ? cluster : [])),
    );
    for (const cluster of new Set([...open(), ...pending])) emit({ cluster }, pending.has(cluster));
  });
  single("timestamp_seconds", "When the latest drill ended.", ({ ended_at = "" }) => Date.parse(ended_at) / 1000);
  single("passed", "Whether the latest drill passed, budgets aside.", ({ status }) => status === "passed");
  single("lost_writes", "Acknowledged probe writes that the latest drill lost.", ({ writes }) => writes?.lost);
  single("lost_writes_budget", "How many writes a drill may lose.", ({ budgets }) => budgets.lost_writes);
  byPhase("phase_seconds", "How long each phase of the latest drill took.", ({ seconds }) => seconds);
  byPhase("budget_seconds", "How long each phase of a drill may take.", ({ budgets }) => budgets.seconds);
}
