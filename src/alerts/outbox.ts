import type { Finding } from "./findings.ts";

/** An alert is never resolved by a push, which would resolve it for Prometheus too. It lapses after this long. */
const LAPSE_MS = 60_000;
const RESEND_MS = 15_000;
/** The last sender's annotations win. While the first page is gathered, ours are sent at every turn. */
const YOUNG_MS = 30_000;

export interface PostableAlert extends Finding {
  readonly startsAt: string;
  readonly endsAt: string;
}

interface Entry {
  readonly sinceMs: number;
  finding: Finding;
  delivered?: { atMs: number; annotations: string };
}

/** What one Alertmanager has been told, and is due to be told. Times are wall-clock, as Alertmanager's are. */
export class Outbox {
  #entries = new Map<string, Entry>();

  /** Takes all that holds now. Of findings with equal labels, the last counts. */
  due(findings: readonly Finding[], wallMs: number): PostableAlert[] {
    const known = this.#entries;
    this.#entries = new Map(
      findings.map((finding) => [keyOf(finding), { sinceMs: wallMs, ...known.get(keyOf(finding)), finding }]),
    );
    return [...this.#entries.values()]
      .filter((entry) => isDue(entry, wallMs))
      .map(({ finding, sinceMs }) => ({
        ...finding,
        startsAt: new Date(Math.min(sinceMs, wallMs)).toISOString(),
        endsAt: new Date(wallMs + LAPSE_MS).toISOString(),
      }));
  }

  delivered(alerts: readonly Finding[], wallMs: number): void {
    for (const alert of alerts) {
      const entry = this.#entries.get(keyOf(alert));
      if (entry) entry.delivered = { atMs: wallMs, annotations: JSON.stringify(alert.annotations) };
    }
  }
}

const keyOf = ({ labels }: Finding) => JSON.stringify(labels);

function isDue({ sinceMs, finding, delivered }: Entry, wallMs: number): boolean {
  if (delivered?.annotations !== JSON.stringify(finding.annotations)) return true;
  return wallMs - sinceMs < YOUNG_MS || Math.abs(wallMs - delivered.atMs) >= RESEND_MS;
}
