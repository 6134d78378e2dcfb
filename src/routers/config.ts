import { z } from "zod";
import { consulSchema } from "../authorities/patroni/consul-config.ts";
import { address, duration, type FileFields, httpUrls } from "../config/fields.ts";
import { commandWith, environmentFields } from "../playbooks/layers/config.ts";

const KINDS = ["haproxy", "pgbouncer", "file", "etcd", "consul", "command"] as const;

const routeName = z.union([z.string().min(1).max(200), z.int().transform(String)]);
const key = z.string().min(1).max(500);

/** PgBouncer names its socket after its port, and the driver finds it by folder and port. */
export const PGBOUNCER_SOCKET = /\/\.s\.PGSQL\.([1-9]\d{0,4})$/;

const hasOnePlace = ({ socket, address }: { socket?: string; address?: string }) =>
  (socket === undefined) !== (address === undefined);

const routerSchema = (fields: FileFields) =>
  z
    .strictObject({
      name: z.string().regex(/^[\w.-]{1,60}$/, "expected up to 60 letters, digits, _ . and -"),
      converge: z.boolean().default(false),
      /** The backend, database or map entry of each cluster, by pattern or one by one. */
      route: z.string().includes("{cluster}", "must hold {cluster}").optional(),
      routes: z
        .record(
          z.string(),
          z.preprocess((value) => [value].flat(), z.array(routeName).min(1)),
        )
        .optional(),
      /** A node's own address, to the one under which this router knows it. */
      addresses: z.record(address, address).default({}),
      interval: duration.refine((ms) => ms >= 100, "must be at least 100ms").prefault("2s"),
      timeout: duration.refine((ms) => ms <= 60_000, "must be at most 1m").prefault("3s"),
      pace: duration.prefault("500ms"),
      batch: z.int().min(1).max(1000).default(16),
      haproxy: z
        .strictObject({ socket: fields.path.optional(), address: address.optional() })
        .refine(hasOnePlace, "give socket or address")
        .optional(),
      pgbouncer: z
        .strictObject({
          socket: fields.path
            .refine((path) => PGBOUNCER_SOCKET.test(path), "expected a path such as /run/pgbouncer/.s.PGSQL.6432")
            .optional(),
          address: address.optional(),
          login: fields.login,
          tls: fields.tls.optional(),
          databases: fields.path.optional(),
        })
        .refine(hasOnePlace, "give socket or address")
        .refine(({ socket, tls }) => !(socket && tls), "PgBouncer has no TLS on a socket")
        .optional(),
      file: fields.path.optional(),
      etcd: z
        .strictObject({ endpoints: httpUrls, key, login: fields.login.optional(), tls: fields.tls.optional() })
        .optional(),
      consul: z.strictObject({ agent: consulSchema(fields), key }).optional(),
      command: z
        .strictObject({
          read: commandWith([]),
          write: commandWith(["cluster", "route", "node", "host", "port"]).optional(),
          ...environmentFields(fields),
        })
        .transform((command) => ({ ...command, cwd: fields.baseDir }))
        .optional(),
    })
    .superRefine((router, context) => {
      const check = (holds: unknown, path: string[], message: string) =>
        holds || context.addIssue({ code: "custom", path, message });
      const { converge, pgbouncer, command, route, routes } = router;
      check(KINDS.filter((kind) => router[kind]).length === 1, [], `give exactly one of ${KINDS.join(", ")}`);
      check(!(route && routes), ["routes"], "give route or routes, not both");
      check(!converge || !pgbouncer || pgbouncer.databases, ["pgbouncer", "databases"], "is needed to converge");
      check(!converge || !command || command.write, ["command", "write"], "is needed to converge");
      const names = Object.values(routes ?? {}).flat();
      check(new Set(names).size === names.length, ["routes"], "a route is listed twice");
    });

export const routersSchema = (fields: FileFields) =>
  z
    .array(routerSchema(fields))
    .refine((routers) => new Set(routers.map(({ name }) => name)).size === routers.length, "two have the same name")
    .default([]);

export type RouterSettings = z.output<ReturnType<typeof routerSchema>>;

/** Proxies carry sessions, which can be cut. A shard map only says where to connect. */
export const isProxy = ({ haproxy, pgbouncer }: RouterSettings) => Boolean(haproxy ?? pgbouncer);

/** The names under which a router may know a cluster. */
export function routesOf({ route = "{cluster}", routes }: RouterSettings, cluster: string): readonly string[] {
  if (!routes) return [route.replaceAll("{cluster}", () => cluster)];
  return (Object.hasOwn(routes, cluster) && routes[cluster]) || [];
}
