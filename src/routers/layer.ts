import { setTimeout as sleep } from "node:timers/promises";
import type { FenceLayer, FenceTarget } from "../playbooks/layers/layer.ts";
import type { Runtime } from "../runtime.ts";
import { messageOf } from "../support/errors.ts";
import { isProxy, type RouterSettings, routesOf } from "./config.ts";
import { cutsIn, doubtfulWaysTo, dropCut, needsCut, saveCut, waysTo } from "./cuts.ts";
import { openRouter } from "./open.ts";
import type { Router } from "./router.ts";

/** Sessions take a moment to go. */
const READ_BACK = { tries: 10, pauseMs: 20 };

/** Cuts a node's routes and sessions in every proxy. It has connections of its own, so it waits in no queue. */
export function routerLayer(runtime: Runtime): FenceLayer {
  const { journal } = runtime;
  const proxiesOf = (cluster: string) =>
    runtime.config.routers.filter((settings) => isProxy(settings) && routesOf(settings, cluster).length > 0);

  /** Resolves with whether the proxy has a route for the cluster. */
  async function cut(settings: RouterSettings, router: Router, { snapshot, node }: FenceTarget): Promise<boolean> {
    const { cluster } = snapshot;
    let reading = await router.read();
    const routes = routesOf(settings, cluster).filter((route) => reading.routes.has(route));
    for (const route of routes) {
      for (let tries = 0; ; tries++) {
        const ways = (await waysTo(settings, reading, route, snapshot, node)).filter(needsCut);
        if (tries > 0 && ways.length === 0) break;
        if (tries === READ_BACK.tries) throw new Error(`${route} still leads to ${node.name}`);
        const closed = ways.filter(({ state, checked }) => state === "open" || (state === "down" && checked));
        await saveCut(journal, {
          router: settings.name,
          cluster,
          route,
          node: node.name,
          closed: closed.map(({ id }) => id),
        });
        if (ways.length === 0) break;
        await reading.cut?.(route, ways);
        await sleep(tries * READ_BACK.pauseMs);
        reading = await router.read();
      }
    }
    // Last, so that all that is certain has been cut. Cutting on a guess could cut off the rightful primary.
    for (const route of routes) {
      const [way] = await doubtfulWaysTo(settings, reading, route, snapshot, node);
      if (way)
        throw new Error(
          `${route}/${way.id} has no port and may lead to ${node.name}; give it a port, or its member's name`,
        );
    }
    return routes.length > 0;
  }

  async function restore(settings: RouterSettings, router: Router, target: FenceTarget): Promise<void> {
    const { snapshot, node } = target;
    const leads = snapshot.leadership?.holder === node.member;
    for (const record of cutsOf(target).filter((each) => each.router === settings.name)) {
      const { route } = record;
      const reading = await router.read();
      const ways = await waysTo(settings, reading, route, snapshot, node);
      // With no check to keep writes off a node that does not lead, convergence would only close it again.
      const staysClosed = settings.converge && snapshot.leadership && !leads && !ways.some(({ checked }) => checked);
      const ids = staysClosed ? [] : record.closed;
      await dropCut(journal, record);
      try {
        if (ids.length > 0) await reading.restore?.(route, ids, leads);
        const after = (await router.read()).routes.get(route);
        if (after?.some(({ id, state, inherited }) => ids.includes(id) && state === "closed" && !inherited))
          throw new Error(`${route} is still closed to ${node.name}`);
      } catch (error) {
        await saveCut(journal, record);
        throw error;
      }
    }
  }

  const cutsOf = ({ snapshot, node }: FenceTarget) =>
    cutsIn(journal).filter((each) => each.cluster === snapshot.cluster && each.node === node.name);

  return {
    name: "routers",
    complete: false,
    describe({ snapshot, node }) {
      const names = proxiesOf(snapshot.cluster).map(({ name }) => name);
      return names.length === 0
        ? `The layer routers cannot fence ${node.name}: no HAProxy or PgBouncer is configured for its cluster.`
        : `Cut the routes and sessions to ${node.name} in ${names.join(", ")}. Clients that connect directly are not stopped.`;
    },
    async apply(target) {
      const proxies = proxiesOf(target.snapshot.cluster);
      const routed = await inEach(proxies, (settings, router) => cut(settings, router, target));
      const names = proxies.filter((_, index) => routed[index]).map(({ name }) => name);
      if (names.length === 0) throw new Error(`no HAProxy or PgBouncer has a route for ${target.snapshot.cluster}`);
      return `no route or session in ${names.join(", ")} leads to ${target.node.name}`;
    },
    async undo(target) {
      const touched = runtime.config.routers.filter(({ name }) => cutsOf(target).some(({ router }) => router === name));
      await inEach(touched, (settings, router) => restore(settings, router, target));
      for (const orphan of cutsOf(target)) {
        runtime.log.warn(orphan, "the config no longer has this router; open the route by hand");
        await dropCut(journal, orphan);
      }
    },
  };
}

/** All at once, so that one that hangs does not hold up the others. */
async function inEach<T>(
  routers: readonly RouterSettings[],
  work: (settings: RouterSettings, router: Router) => Promise<T>,
): Promise<(T | undefined)[]> {
  const failures: string[] = [];
  const results = await Promise.all(
    routers.map(async (settings) => {
      const router = await openRouter(settings);
      return work(settings, router)
        .catch((error) => void failures.push(`${settings.name}: ${messageOf(error)}`))
        .finally(() => router.close());
    }),
  );
  if (failures.length > 0) throw new Error(failures.sort().join("; "));
  return results;
}
