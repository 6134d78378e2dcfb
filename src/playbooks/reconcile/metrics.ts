import type { Reconciliation } from "../../core/reconciliation.ts";
import { scrapedGauge } from "../../metrics/gauge.ts";
import type { Runtime } from "../../runtime.ts";

const GAUGES: Record<string, [help: string, read: (record: Reconciliation) => number | undefined]> = {
  splitguard_evidence_failed: [
    "1 while an open incident's evidence cannot be copied, or is damaged.",
    ({ evidence }) => Number(evidence === "failed" || evidence === "unavailable"),
  ],
  splitguard_evidence_gaps: [
    "Reasons why an open incident's lost writes are known only in part.",
    ({ evidence, gaps }) => (evidence === "verified" ? gaps.length : undefined),
  ],
  splitguard_unreconciled_transactions: [
    "An open incident's lost transactions that the survivor still lacks.",
    ({ outstanding }) => outstanding?.transactions,
  ],
};

export function registerReconcileMetrics({ registry, book }: Runtime): void {
  for (const [name, [help, read]] of Object.entries(GAUGES)) {
    scrapedGauge(registry, name, help, (emit) => {
      for (const { cluster, node, id, outcome, reconciliation } of book.allActive()) {
        const value = !outcome && reconciliation ? read(reconciliation) : undefined;
        if (value !== undefined) emit({ cluster, node, incident: id }, value);
      }
    });
  }
}
