import type { Mode } from "../core/incident.ts";
import type { EngineName } from "../core/snapshot.ts";
import type { Logins } from "./logins.ts";
import type { Config } from "./schema.ts";

/** The fleet's settings with one cluster's overrides laid over them. */
export interface ClusterSettings {
  readonly name: string;
  readonly engine: EngineName;
  readonly mode: Mode;
  readonly logins: Logins;
  /** The nodes that the config lists, name to host:port. */
  readonly nodes: Readonly<Record<string, string>>;
}

type ClusterEntry = Config["clusters"][number];

const entriesByName = new WeakMap<Config, Map<string, ClusterEntry>>();

export function clusterEntry(config: Config, name: string): ClusterEntry | undefined {
  const entries = entriesByName.get(config) ?? new Map(config.clusters.map((entry) => [entry.name, entry]));
  entriesByName.set(config, entries);
  return entries.get(name);
}

export function settingsFor(config: Config, name: string, engine: EngineName): ClusterSettings {
  const entry = clusterEntry(config, name);
  const stated = { ...config[engine], ...entry?.[engine] };
  // A config with only a fencer must not lose the evidence.
  const logins = { ...stated, evidence: stated.evidence ?? stated.fencer, replay: stated.replay ?? stated.fencer };
  const mode = logins.fencer ? (entry?.mode ?? config.mode ?? "observe") : "observe";
  return { name, engine, mode, logins, nodes: entry?.nodes ?? {} };
}

/** The clusters that the config lists with their nodes. */
export function declaredClusters(config: Config): ClusterSettings[] {
  return config.clusters.flatMap(({ name, engine, nodes }) =>
    engine && Object.keys(nodes).length > 0 ? [settingsFor(config, name, engine)] : [],
  );
}

export function enginesInUse(config: Config): EngineName[] {
  const managed: EngineName[] = [
    ...config.patroni.map(() => "postgres" as const),
    ...config.orchestrator.map(() => "mysql" as const),
  ];
  return [...new Set([...managed, ...declaredClusters(config).map(({ engine }) => engine)])];
}
