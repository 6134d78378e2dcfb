/** Worst first. */
export const SEVERITIES = ["critical", "warning", "unknown", "ok"] as const;
export type Severity = (typeof SEVERITIES)[number];

export const CHECKS = [
  "lease-timing",
  "lease-in-force",
  "lease-for-zone",
  "watchdog",
  "fencing-hook",
  "single-observer",
  "store-voters",
  "store-placement",
  "store-zones",
  "witness",
  "synchronous-mode",
  "failsafe-mode",
  "pause",
  "failover-tags",
  "failover-candidate",
  "patroni-version",
  "evidence-destroyed",
  "evidence-retained",
  "monitor-ready",
  "fence-ready",
  "capture-ready",
  "replay-ready",
  "proxy-bypass",
  "haproxy-check",
  "haproxy-sessions",
  "pgbouncer-pools",
  "orchestrator-raft",
  "orchestrator-cooldown",
  "orchestrator-filters",
  "orchestrator-cross-datacenter",
  "orchestrator-sql-thread",
  "mysql-boots-writable",
  "mysql-gtid",
  "mysql-semi-sync",
] as const;
export type Check = (typeof CHECKS)[number];

export interface Finding {
  check: Check;
  severity: Severity;
  /** A file, a store, a cluster, or `cluster/node`. */
  subject: string;
  message: string;
  /** Empty when there is nothing to fix. */
  fix: string;
  /** The evidence. */
  values: Record<string, unknown>;
  waived?: { reason: string; until: string };
}

export type Outcome = [severity: Severity, message: string, fix?: string];

/** The first outcome that is not falsy, so that a check reads as a list of cases. */
export function finding(
  check: Check,
  subject: string,
  values: Finding["values"],
  ...cases: (Outcome | false | undefined | null | 0 | "")[]
): Finding {
  const [severity, message, fix = ""] = cases.find((outcome): outcome is Outcome => Boolean(outcome)) ?? [
    "unknown",
    "It cannot be told.",
  ];
  return { check, severity, subject, message, fix, values };
}

export interface Waiver {
  check: Check;
  subject?: string;
  reason: string;
  /** ISO 8601. */
  until: string;
}

/** Marks the findings that a waiver still covers, and sorts the worst first. A cluster's waiver covers its nodes. */
export function withWaivers(findings: readonly Finding[], waivers: readonly Waiver[], wallMs: number): Finding[] {
  const inForce = waivers.filter(({ until }) => Date.parse(until) > wallMs);
  const rank = ({ severity, waived }: Finding) => SEVERITIES.indexOf(waived ? "ok" : severity) - (waived ? 0.5 : 0);
  return findings
    .map((found) => {
      const covers = ({ check, subject = found.subject }: Waiver) =>
        check === found.check && `${found.subject}/`.startsWith(`${subject}/`);
      const waiver = found.severity === "ok" ? undefined : inForce.find(covers);
      return waiver ? { ...found, waived: { reason: waiver.reason, until: waiver.until } } : found;
    })
    .sort((a, b) => rank(a) - rank(b) || CHECKS.indexOf(a.check) - CHECKS.indexOf(b.check));
}
