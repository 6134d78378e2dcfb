import { z } from "zod";
import type { Member } from "../authority.ts";
import type { StoreKey } from "./store.ts";

/** One scope's keys, read as Patroni reads them: a value that makes no sense counts as absent. */
export interface ScopeKeys {
  readonly leader?: { name: string; createRevision: bigint; lease?: string };
  readonly members: readonly Member[];
  readonly config: DynamicConfig;
  /** The `config` key as written. */
  readonly settings: Record<string, unknown>;
  readonly systemId?: string;
  /** The leader's position as it last published it. */
  readonly optime?: number;
  /** The members that synchronous mode may promote, when the key names a leader. */
  readonly syncMembers?: readonly string[];
  /** In quorum mode: how many of the other `syncMembers` must vouch for a candidate. */
  readonly syncQuorum?: number;
  /** The cluster's timeline, by the `history` key. */
  readonly timeline?: number;
  /** Member name to REST URL. */
  readonly failsafe?: Readonly<Record<string, string>>;
  readonly failedOver: boolean;
}

/** Patroni's own notion of a true value. */
export const isTrue = (value: unknown) => /^(on|true|yes|1|quorum)$/i.test(String(value));
const flag = z.unknown().optional().transform(isTrue);
const number = (fallback: number) =>
  z
    .union([z.number(), z.string().min(1)])
    .pipe(z.coerce.number())
    .catch(fallback);
const object = z.record(z.string(), z.unknown());

const dynamicConfig = z.object({
  ttl: number(30),
  loop_wait: number(10),
  maximum_lag_on_failover: number(1048576),
  pause: flag,
  failsafe_mode: flag,
  synchronous_mode: flag,
  check_timeline: flag,
  standby_cluster: object
    .catch({})
    .transform(({ host, port, restore_command }) => Boolean(host || port || restore_command)),
});
export type DynamicConfig = z.output<typeof dynamicConfig>;

const memberData = z.object({
  conn_url: z.url(),
  api_url: z.string().optional().catch(undefined),
  state: z.unknown().optional(),
  role: z.unknown().optional(),
  timeline: z.number().optional().catch(undefined),
  version: z.string().optional().catch(undefined),
  tags: object.optional().catch(undefined),
});
const status = z.object({ optime: z.coerce.number() });
const sync = z.object({ leader: z.string().min(1), sync_standby: z.string().nullish(), quorum: number(0) });
const history = z.array(z.tuple([z.number()], z.unknown()));
const failsafe = z.record(z.string(), z.string());

const KEY = /^(.+?)\/(members\/.+|leader|config|status|history|sync|failsafe|initialize)$/;

/** Under Citus the scope includes the group, as in `shop/0`. */
export function scopeOf(key: string): string | undefined {
  return key.endsWith("/optime/leader") ? undefined : KEY.exec(key)?.[1];
}

export function groupByScope(keys: readonly StoreKey[]): Map<string, StoreKey[]> {
  const scopes = new Map<string, StoreKey[]>();
  for (const entry of keys) {
    const scope = scopeOf(entry.key);
    if (scope !== undefined && !scopes.get(scope)?.push(entry)) scopes.set(scope, [entry]);
  }
  return scopes;
}

export function parseScope(scope: string, keys: readonly StoreKey[]): ScopeKeys {
  const find = (name: string) => keys.find(({ key }) => key === `${scope}/${name}`);
  const read = <T>(name: string, schema: z.ZodType<T>) => parseJson(find(name)?.value, schema);
  const leader = find("leader");
  const settings = read("config", object) ?? {};
  const synced = read("sync", sync);
  const lastEnded = read("history", history)?.at(-1)?.[0];
  const membersPrefix = `${scope}/members/`;
  return {
    leader: leader && { name: leader.value, createRevision: leader.createRevision, lease: leader.lease },
    members: keys
      .filter(({ key }) => key.startsWith(membersPrefix))
      .flatMap(({ key, value }) => parseMember(key.slice(membersPrefix.length), value) ?? []),
    config: dynamicConfig.parse(settings),
    settings,
    systemId: find("initialize")?.value || undefined,
    optime: read("status", status)?.optime,
    syncMembers:
      synced && [synced.leader, ...(synced.sync_standby ?? "").split(",")].map((name) => name.trim().toLowerCase()),
    syncQuorum: /^quorum$/i.test(String(settings.synchronous_mode)) ? synced?.quorum : undefined,
    timeline: lastEnded && lastEnded + 1,
    failsafe: read("failsafe", failsafe),
    failedOver: (find("history")?.value.length ?? 0) > "[]".length,
  };
}

function parseMember(name: string, value: string): Member | undefined {
  const data = parseJson(value, memberData);
  if (!data) return undefined;
  const { hostname, port } = new URL(data.conn_url);
  return {
    name,
    address: `${hostname}:${port || 5432}`,
    apiUrl: data.api_url,
    timeline: data.timeline,
    agentVersion: data.version,
    tags: data.tags,
    stopped: data.state === "stopped" || data.role === "replica" || data.role === "demoted",
  };
}

export function parseJson<T>(text: string | undefined, schema: z.ZodType<T>): T | undefined {
  if (text === undefined) return undefined;
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
