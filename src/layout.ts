import { orchestratorAuthority } from "./authorities/orchestrator/index.ts";
import { patroniAuthority } from "./authorities/patroni/index.ts";
import { declaredClusters, enginesInUse, settingsFor } from "./config/clusters.ts";
import type { Config } from "./config/schema.ts";
import { loadEngine } from "./engines/load.ts";
import { MemoryJournal } from "./incidents/journal.ts";
import { journalDirOf, readJournal } from "./incidents/journal-files.ts";
import { AUTHORITIES, type AuthorityLayout, Fleet, type FleetLayout } from "./observe/fleet.ts";
import { ROSTERS } from "./observe/roster.ts";
import { systemClock } from "./support/clock.ts";
import { silentLog } from "./support/log.ts";

/** The real engines and authorities behind a config. */
export async function layoutOf(config: Config): Promise<FleetLayout> {
  const modules = new Map(
    await Promise.all(enginesInUse(config).map(async (name) => [name, await loadEngine(name)] as const)),
  );
  return {
    probeIntervalMs: config.probe_interval,
    authorities: [
      ...config.patroni.map(
        (settings): AuthorityLayout => ({
          name: settings.name,
          settings,
          open: (memory) => patroniAuthority(settings, memory),
        }),
      ),
      ...config.orchestrator.map(
        (settings): AuthorityLayout => ({
          name: settings.name,
          settings,
          open: (memory) => orchestratorAuthority(settings, memory),
        }),
      ),
    ],
    declared: declaredClusters(config),
    settingsFor: (cluster, engine) => settingsFor(config, cluster, engine),
    engineFor({ name, engine, logins }) {
      const module = modules.get(engine);
      if (!module || !logins.monitor) throw new Error(`no ${engine} monitor login is configured for ${name}`);
      return module.engine({ ...logins, monitor: logins.monitor });
    },
  };
}

/**
 * Sees the fleet once, with no server, and closes it after `work`. It reads what a server on this machine
 * remembers of members, and writes nothing.
 */
export async function withSurveyedFleet<T>(
  config: Config,
  work: (fleet: Fleet) => Promise<T> | T,
  only?: (cluster: string) => boolean,
): Promise<T> {
  const journal = new MemoryJournal();
  try {
    readJournal(
      journalDirOf(config.data_dir),
      (collection, key, document) => journal.all(collection).set(key, document),
      [ROSTERS, AUTHORITIES],
    );
  } catch (error) {
    // The folder belongs to the server's user. Without it, former members are found in the store's history.
    if ((error as NodeJS.ErrnoException).code !== "EACCES") throw error;
  }
  const fleet = new Fleet(await layoutOf(config), journal, systemClock, silentLog);
  try {
    await fleet.survey(only);
    return await work(fleet);
  } finally {
    fleet.close();
  }
}
