import type { RouterSettings } from "./config.ts";
import type { Router } from "./router.ts";

/** Loads only the code that this kind of router needs. */
export async function openRouter(settings: RouterSettings): Promise<Router> {
  const { haproxy, pgbouncer, timeout } = settings;
  if (haproxy) return new (await import("./haproxy.ts")).Haproxy(haproxy, timeout);
  if (pgbouncer) return new (await import("./pgbouncer.ts")).Pgbouncer(pgbouncer, timeout);
  return (await import("./shard-map.ts")).shardMap(settings);
}
