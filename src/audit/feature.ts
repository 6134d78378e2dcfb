import { scrapedGauge } from "../metrics/gauge.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { type Finding, SEVERITIES, withWaivers } from "./finding.ts";

/** Leases and agents have been asked by then, and a large fleet has logged in. */
const firstAuditMs = (clusters: number) => 30_000 + 1000 * clusters;
const REQUEST_WAIT_MS = 8000;

/** Audits the fleet now and then, one node at a time, so that it never competes with a fence. */
export function auditFeature(runtime: Runtime): Feature {
  const { registry, fleet, clock, log } = runtime;
  const pausedSinceMs = new Map<string, number>();
  let latest: { findings: Finding[]; atMs: number } | undefined;
  let running: Promise<void> | undefined;
  let failure: string | undefined;
  let timer: NodeJS.Timeout | undefined;

  async function audit(): Promise<void> {
    const { auditFleet } = await import("./audit-fleet.ts");
    const settings = runtime.config.audit;
    const pausedForMs = (cluster: string) => clock.nowMs() - (pausedSinceMs.get(cluster) ?? clock.nowMs());
    const findings = await auditFleet(fleet, settings, { concurrency: 1, pausedForMs });
    latest = { findings: withWaivers(findings, settings.waivers, clock.wallMs()), atMs: clock.wallMs() };
    failure = undefined;
  }

  function auditNow(): Promise<void> {
    running ??= audit()
      .catch((error) => {
        failure = messageOf(error);
        log.error({ error: failure }, "the audit failed");
      })
      .finally(() => {
        running = undefined;
        schedule(runtime.config.audit.interval);
      });
    return running;
  }

  function schedule(delayMs: number): void {
    clearTimeout(timer);
    timer = setTimeout(auditNow, Math.min(delayMs, runtime.config.audit.interval)).unref();
  }

  fleet.on("change", (cluster) => {
    if (!fleet.get(cluster)?.report?.leadership.paused) pausedSinceMs.delete(cluster);
    else if (!pausedSinceMs.has(cluster)) pausedSinceMs.set(cluster, clock.nowMs());
  });

  let counted: { of: typeof latest; byCheck: Map<string, Record<string, number>> } | undefined;
  const counts = () => {
    if (counted?.of !== latest || !counted) {
      counted = { of: latest, byCheck: new Map() };
      for (const { check, severity, waived } of latest?.findings ?? []) {
        const tally = counted.byCheck.get(check) ?? {};
        const grade = waived ? "waived" : severity;
        counted.byCheck.set(check, Object.assign(tally, { [grade]: (tally[grade] ?? 0) + 1 }));
      }
    }
    return counted.byCheck;
  };
  scrapedGauge(registry, "splitguard_audit_findings", "Findings of the last audit that are not waived.", (emit) => {
    for (const [check, tally] of counts())
      for (const severity of SEVERITIES) emit({ check, severity }, tally[severity]);
  });
  scrapedGauge(registry, "splitguard_audit_waived", "Findings of the last audit that a waiver covers.", (emit) => {
    for (const [check, { waived }] of counts()) emit({ check }, waived);
  });
  scrapedGauge(registry, "splitguard_audit_timestamp_seconds", "When the last audit ended.", (emit) =>
    emit({}, latest && latest.atMs / 1000),
  );

  return {
    routes(app) {
      app.get("/api/v1/audit", { config: { access: "viewer" } }, async () => {
        if (!latest) await Promise.race([auditNow(), clock.sleep(REQUEST_WAIT_MS)]);
        if (!latest)
          throw new UserError(running ? "the first audit is still under way" : `the audit failed: ${failure}`, 503);
        return { at: new Date(latest.atMs).toISOString(), error: failure, findings: latest.findings };
      });
    },
    start: () => schedule(firstAuditMs(fleet.size)),
    reloaded: () => schedule(firstAuditMs(fleet.size)),
    stop: () => clearTimeout(timer),
  };
}
