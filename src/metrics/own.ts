import { getHeapStatistics } from "node:v8";
import { Counter, Gauge } from "prom-client";
import type { Runtime } from "../runtime.ts";
import { VERSION } from "../support/version.ts";
import { scrapedGauge } from "./gauge.ts";

/** splitguard's own health. */
export function registerOwnMetrics(runtime: Runtime): { reloadSucceeded: Gauge } {
  const { registry, fleet, journal } = runtime;
  const registers = [registry];
  const gauge = (name: string, help: string, value: () => number | boolean) =>
    scrapedGauge(registry, name, help, (emit) => emit({}, value()));
  scrapedGauge(registry, "splitguard_build_info", "The running version.", (emit) => emit({ version: VERSION }, 1));
  gauge("splitguard_clusters", "Clusters under watch.", () => fleet.size);
  gauge(
    "splitguard_last_probe_round_timestamp_seconds",
    "When the probe loop last went round.",
    () => fleet.lastRoundMs / 1000,
  );
  gauge(
    "splitguard_probe_interval_seconds",
    "The configured probe interval.",
    () => runtime.config.probe_interval / 1000,
  );
  gauge("splitguard_journal_writable", "Whether the last write to the journal succeeded.", () => journal.writable);
  gauge("process_start_time_seconds", "When the process started.", () => performance.timeOrigin / 1000);
  gauge("process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage.rss());
  gauge("nodejs_heap_size_used_bytes", "Heap in use.", () => getHeapStatistics().used_heap_size);

  new Counter({
    name: "process_cpu_seconds_total",
    help: "User and system CPU time.",
    registers,
    collect() {
      const { user, system } = process.cpuUsage();
      this.reset();
      this.inc((user + system) / 1e6);
    },
  });
  new Counter({
    name: "splitguard_probes_total",
    help: "Probes of database nodes, by result.",
    labelNames: ["result"],
    registers,
    collect() {
      this.reset();
      for (const [result, count] of Object.entries(fleet.probes)) this.inc({ result }, count);
    },
  });
  const reloadSucceeded = new Gauge({
    name: "splitguard_config_last_reload_successful",
    help: "Whether the last reload succeeded.",
    registers,
  });
  reloadSucceeded.set(1);
  return { reloadSucceeded };
}
