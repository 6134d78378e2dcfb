import { isDeepStrictEqual } from "node:util";
import { Counter } from "prom-client";
import { z } from "zod";
import { type Emit, perScrape, scrapedGauge } from "../metrics/gauge.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { routesOf } from "./config.ts";
import { openRouter } from "./open.ts";
import type { RouterWatcher, RouteView } from "./watcher.ts";

const roleChange = z.object({ cluster: z.string("name the cluster").min(1).max(500) });

const running = new WeakMap<Runtime, readonly RouterWatcher[]>();

export const watchersOf = (runtime: Runtime) => running.get(runtime) ?? [];

export function routersFeature(runtime: Runtime): Feature {
  const { fleet } = runtime;
  const changes = registerMetrics(runtime);
  let arranged = Promise.resolve();

  /** A router whose settings are the same keeps running. */
  async function arrange(wanted: Runtime["config"]["routers"]): Promise<void> {
    const before = watchersOf(runtime);
    const kept = before.filter(({ settings }) => wanted.some((next) => isDeepStrictEqual(next, settings)));
    running.set(runtime, kept);
    await Promise.all(before.filter((watcher) => !kept.includes(watcher)).map((watcher) => watcher.stop()));
    for (const settings of wanted.filter(({ name }) => !kept.some((watcher) => watcher.settings.name === name))) {
      const { RouterWatcher } = await import("./watcher.ts");
      const count = (result: string, by = 1) => changes.inc({ router: settings.name, result }, by);
      if (settings.converge) for (const result of ["succeeded", "failed"]) count(result, 0);
      kept.push(new RouterWatcher(runtime, settings, await openRouter(settings), count));
    }
  }
  const rearrange = (wanted = runtime.config.routers) => {
    arranged = arranged.then(() => arrange(wanted));
    return arranged;
  };

  function prompt(cluster: string): void {
    for (const watcher of watchersOf(runtime)) if (routesOf(watcher.settings, cluster).length > 0) watcher.prompt();
  }
  fleet.on("change", prompt);

  return {
    routes(app) {
      app.get("/api/v1/routers", { config: { access: "viewer" } }, async () =>
        watchersOf(runtime).map(({ settings: { name, converge }, up, error, routes, failures }) => ({
          name,
          converge,
          up,
          error,
          routes: routes.map((view) => ({ ...view, error: failures.get(view.route)?.error })),
        })),
      );
      // The caller is never believed: it names a cluster, and splitguard asks the authority.
      app.post("/api/v1/hooks/role-change", { config: { access: "hook" } }, async ({ query, body }) => {
        const cluster = fleet.find(roleChange.parse(body ?? query).cluster);
        await cluster.look();
        prompt(cluster.name);
        return "noted the routers are looked at now\n";
      });
    },
    start: () => rearrange(),
    reloaded: () => rearrange(),
    stop: () => rearrange([]),
  };
}

function registerMetrics(runtime: Runtime): Counter {
  const { registry } = runtime;
  const shards = perScrape(() =>
    watchersOf(runtime).flatMap(({ settings, routes }) => {
      const byCluster = new Map<string, RouteView[]>();
      for (const view of routes) byCluster.set(view.cluster, [...(byCluster.get(view.cluster) ?? []), view]);
      return [...byCluster].map(([cluster, views]) => ({ labels: { router: settings.name, cluster }, views }));
    }),
  );
  const judged = (value: (views: RouteView[]) => boolean) => (emit: Emit) => {
    for (const { labels, views } of shards()) if (views.every(({ primary }) => primary)) emit(labels, value(views));
  };
  scrapedGauge(registry, "splitguard_router_up", "Whether the last read of the router worked.", (emit) => {
    for (const { settings, up } of watchersOf(runtime)) emit({ router: settings.name }, up);
  });
  scrapedGauge(registry, "splitguard_router_route", "1 for each place where the router sends the writes.", (emit) => {
    for (const { labels, views } of shards())
      for (const target of new Set(views.flatMap(({ targets }) => targets))) emit({ ...labels, target }, 1);
  });
  scrapedGauge(
    registry,
    "splitguard_router_misrouted",
    "Whether the router sends writes to something other than the rightful primary.",
    judged((views) => views.some(({ misrouted }) => misrouted)),
  );
  scrapedGauge(
    registry,
    "splitguard_router_reaches_primary",
    "Whether the router sends writes to the rightful primary.",
    judged((views) => views.every(({ reaches_primary }) => reaches_primary)),
  );
  return new Counter({
    name: "splitguard_router_changes_total",
    help: "Attempts to move a route, by what was read back.",
    labelNames: ["router", "result"],
    registers: [registry],
  });
}
