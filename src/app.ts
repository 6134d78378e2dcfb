import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { Registry } from "prom-client";
import { alertsFeature } from "./alerts/feature.ts";
import { auditFeature } from "./audit/feature.ts";
import { adminToken } from "./config/admin-token.ts";
import { loadConfig } from "./config/load.ts";
import type { Config } from "./config/schema.ts";
import { consoleFeature } from "./console/feature.ts";
import { drillsFeature } from "./drills/feature.ts";
import { mysqlMetricsFeature } from "./engines/mysql/metrics.ts";
import { hooksFeature } from "./hooks/feature.ts";
import { apiFeature } from "./http/api.ts";
import { Tokens } from "./http/auth.ts";
import { createServer } from "./http/server.ts";
import { webhookFeature } from "./http/webhook.ts";
import { FolderJournal } from "./incidents/folder-journal.ts";
import { journalDirOf } from "./incidents/journal-files.ts";
import { layoutOf } from "./layout.ts";
import { registerFleetMetrics } from "./metrics/fleet.ts";
import { registerIncidentMetrics } from "./metrics/incidents.ts";
import { registerOwnMetrics } from "./metrics/own.ts";
import { layersFeature } from "./playbooks/layers/feature.ts";
import { layersFor } from "./playbooks/layers/index.ts";
import { reconcileFeature } from "./playbooks/reconcile/feature.ts";
import { routersFeature } from "./routers/feature.ts";
import type { Feature, Runtime } from "./runtime.ts";
import { personOf } from "./slack/config.ts";
import { slackFeature } from "./slack/feature.ts";
import { splitAddress } from "./support/address.ts";
import { systemClock } from "./support/clock.ts";
import { messageOf, UserError } from "./support/errors.ts";
import { claimFolder } from "./support/folder-claim.ts";
import type { Log } from "./support/log.ts";
import { assembleWatchdog } from "./watchdog.ts";

const FEATURES: ((runtime: Runtime) => Feature | Promise<Feature>)[] = [
  apiFeature,
  webhookFeature,
  hooksFeature,
  layersFeature,
  reconcileFeature,
  alertsFeature,
  slackFeature,
  consoleFeature,
  mysqlMetricsFeature,
  auditFeature,
  routersFeature,
  drillsFeature,
];

const NEED_RESTART = ["listen", "data_dir", "instance", "replication"] as const;

export interface App {
  /** Rejects, and changes nothing, when the config is wrong. */
  reload(): Promise<void>;
  stop(): Promise<void>;
}

/** Wires the parts of `serve` together and starts them. */
export async function startApp(configFile: string, listen: string | undefined, log: Log): Promise<App> {
  let config = loadConfig(configFile);
  const claim = await claimFolder(config.data_dir);
  const tokensOf = (source: Config) => new Tokens(adminToken(source, { create: true }), source.tokens);
  let tokens = tokensOf(config);
  const registry = new Registry();
  const features: Feature[] = [];

  const folder = new FolderJournal(journalDirOf(config.data_dir), log);
  const replica =
    config.replication &&
    new (await import("./replication/replica.ts")).Replica(config.replication, config.instance, folder, log);
  await replica?.prepare();
  const layoutFor = async (source: Config) => ({
    ...(await layoutOf(source)),
    watches: replica?.watches.bind(replica),
  });

  const watchdog = assembleWatchdog({
    layout: await layoutFor(config),
    journal: replica?.journal ?? folder,
    clock: systemClock,
    log,
    randomHex: () => randomBytes(4).toString("hex"),
    policy: () => config,
    approvals: () => ({ ...config.approvals, personOf: (actor) => personOf(config.slack, actor) }),
    layersFor: (cluster) => layersFor(runtime, cluster),
    actsOn: (cluster) => replica?.actsOn(cluster) ?? true,
    reconciler: () => features.find(({ reconciler }) => reconciler)?.reconciler,
    onRefusal: ({ rule }) => refusals.inc({ rule }),
  });
  const runtime: Runtime = {
    ...watchdog,
    registry,
    get config() {
      return config;
    },
  };
  const { fleet, runner, journal } = runtime;
  registerFleetMetrics(runtime);
  const { refusals } = registerIncidentMetrics(runtime);
  const { reloadSucceeded } = registerOwnMetrics(runtime);
  for (const feature of FEATURES) features.push(await feature(runtime));

  async function reload(): Promise<void> {
    try {
      const next = loadConfig(configFile);
      const fixed = NEED_RESTART.find((key) => !isDeepStrictEqual(next[key], config[key]));
      if (fixed) throw new UserError(`${configFile}: ${fixed}: a change needs a restart`);
      const [layout, nextTokens] = [await layoutFor(next), tokensOf(next)];
      server.renewTls(next);
      [config, tokens] = [next, nextTokens];
      fleet.configure(layout);
    } catch (error) {
      reloadSucceeded.set(0);
      log.error({ error: messageOf(error) }, "the config was not reloaded; the old one stays in force");
      throw error;
    }
    await fleet.discover();
    for (const feature of features) await feature.reloaded?.();
    reloadSucceeded.set(1);
    log.info("reloaded the config");
  }

  let ready = false;
  const server = createServer(runtime, { tokens: () => tokens, isReady: () => ready, reload });
  for (const feature of features) await feature.routes?.(server.app);
  const { host, port } = splitAddress(listen ?? config.listen);
  const url = await server.app.listen({ host: host || "0.0.0.0", port }).catch((error) => {
    throw new UserError(`cannot listen on ${listen ?? config.listen}: ${messageOf(error)}`);
  });

  await fleet.discover();
  for (const [authority, error] of fleet.discoveryErrors)
    log.warn({ authority, error }, "the authority cannot be read yet");
  fleet.start();
  runner.start();
  for (const feature of features) await feature.start?.();
  await fleet.firstSamples();
  await replica?.start(runtime);
  ready = true;
  log.info({ url, clusters: fleet.size, mode: config.mode ?? "observe" }, "splitguard is ready");

  return {
    reload,
    async stop() {
      ready = false;
      await Promise.all(features.map((feature) => feature.windDown?.()));
      await runner.stop();
      await Promise.all(features.map((feature) => feature.stop?.()));
      await replica?.stop();
      await server.app.close();
      fleet.close();
      await journal.close();
      claim.release();
    },
  };
}
