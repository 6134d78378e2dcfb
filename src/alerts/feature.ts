import { isDeepStrictEqual } from "node:util";
import { fenceMayBeUp, type Incident } from "../core/incident.ts";
import { isVisible } from "../incidents/book.ts";
import { scrapedGauge } from "../metrics/gauge.ts";
import type { Feature, Runtime } from "../runtime.ts";
import type { AlertmanagerSettings } from "./config.ts";
import { type Finding, fencedRecently, findingsOf } from "./findings.ts";
import { AlertmanagerPeer } from "./peer.ts";

const TURN_MS = 1000;
/** Changes are gathered for this long, which also keeps the work out of a fence's first moments. */
const GATHER_MS = 100;

/**
 * Pushes what incidents confirm to every Alertmanager, without waiting for a scrape. Every instance does, since equal
 * alerts merge there and a page must not hang on an election.
 */
export function alertsFeature(runtime: Runtime): Feature {
  const { book, fleet, clock, log, registry } = runtime;
  let settings: AlertmanagerSettings | undefined;
  let peers: AlertmanagerPeer[] = [];
  let turns: NodeJS.Timeout | undefined;
  let gathering: NodeJS.Timeout | undefined;
  /** The incidents that may have findings, oldest first. */
  let followed = new Set<string>();

  const matters = (incident: Incident) =>
    !incident.outcome || fenceMayBeUp(incident) || fencedRecently(incident, clock.wallMs());

  function findingsFor(id: string): Finding[] {
    const incident = book.get(id);
    if (!incident || !matters(incident)) {
      followed.delete(id);
      return [];
    }

    if (!isVisible(incident)) return [];
    const { external_url } = runtime.config;
    const link = external_url && `${external_url}/#/incidents/${encodeURIComponent(id)}`;
    return findingsOf(incident, fleet.get(incident.cluster)?.snapshot(), clock.wallMs()).map(
      ({ labels, annotations }) => ({
        // As in Prometheus, an alert's own label wins over an external one.
        labels: { ...settings?.labels, ...labels },
        annotations: { ...annotations, ...(link && { link }) },
        generatorURL: link,
      }),
    );
  }

  function push(): void {
    const findings = [...followed].flatMap(findingsFor);
    for (const peer of peers) void peer.push(findings);
  }

  function onChange(id: string): void {
    followed.add(id);
    gathering ??= setTimeout(() => {
      gathering = undefined;
      push();
    }, GATHER_MS);
  }

  function use(next: AlertmanagerSettings | undefined): void {
    if (isDeepStrictEqual(next, settings)) return;
    settings = next;
    clearInterval(turns);
    clearTimeout(gathering);
    gathering = undefined;
    book.off("change", onChange);
    for (const peer of peers) peer.close();
    peers = next?.urls.map((url) => new AlertmanagerPeer(url, next, clock, log)) ?? [];
    if (!next) return;
    followed = new Set(
      book
        .list()
        .filter(matters)
        .map(({ id }) => id)
        .reverse(),
    );
    book.on("change", onChange);
    turns = setInterval(push, TURN_MS);
  }

  scrapedGauge(registry, "splitguard_alertmanager_push_failing", "Whether the last push to it failed.", (emit) => {
    for (const { url, failing } of peers) emit({ alertmanager: url }, failing);
  });

  return {
    start: () => use(runtime.config.alertmanager),
    reloaded: () => use(runtime.config.alertmanager),
    stop: () => use(undefined),
  };
}
