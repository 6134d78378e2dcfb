import { hostname } from "node:os";
import { z } from "zod";
import { alertmanagerSchema } from "../alerts/config.ts";
import { auditSchema } from "../audit/config.ts";
import { orchestratorSchema } from "../authorities/orchestrator/config.ts";
import { patroniSchema } from "../authorities/patroni/config.ts";
import { drillsSchema } from "../drills/config.ts";
import { hooksSchema } from "../hooks/config.ts";
import { fenceLayersSchema } from "../playbooks/layers/config.ts";
import { recoverySchema } from "../playbooks/reconcile/config.ts";
import { replicationSchema } from "../replication/config.ts";
import { routersSchema } from "../routers/config.ts";
import { slackSchema } from "../slack/config.ts";
import { address, duration, type FileFields, httpUrl } from "./fields.ts";
import { loginsSchema } from "./logins.ts";

export const TOKEN_ROLES = ["webhook", "hook", "viewer", "operator"] as const;

const mode = z.enum(["observe", "approve", "auto"]);
const name = z.string("expected text; quote a name that looks like a number").min(1).max(200);
const approvers = z.int().min(1).max(5).default(1);

/** One entry or a list of them. */
const oneOrMore = <Item extends z.ZodType>(item: Item) =>
  z.preprocess((value) => (Array.isArray(value) ? value : [value]), z.array(item)).default([]);

export const configSchema = (fields: FileFields) =>
  z.strictObject({
    listen: address.default("127.0.0.1:10432"),
    /** Where people reach this instance, for links in pages and messages. */
    external_url: httpUrl.optional(),
    instance: name.default(hostname()),
    data_dir: fields.path.prefault("data"),
    token_file: fields.secretFile.optional(),
    tokens: z.array(z.strictObject({ name, role: z.enum(TOKEN_ROLES), token_file: fields.secretFile })).default([]),
    web: z
      .strictObject({
        tls: z.strictObject({ cert_file: fields.textFile, key_file: fields.secretFile }).optional(),
        metrics_need_token: z.boolean().default(false),
      })
      .prefault({}),
    mode: mode.optional(),
    triggers: z.array(z.enum(["observation", "webhook"])).default(["observation", "webhook"]),
    probe_interval: duration.refine((ms) => ms >= 20, "must be at least 20ms").prefault("250ms"),
    bounds: z
      .strictObject({
        window: duration.prefault("10m"),
        per_cluster: z.int().min(1).default(3),
        fleet_share: z.number().min(0).max(1).default(0.5),
      })
      .prefault({}),
    approvals: z
      .strictObject({
        expire_after: duration.prefault("30m"),
        required: z
          .strictObject({ fence: approvers, release: approvers, rebuild: approvers, replay: approvers })
          .prefault({}),
      })
      .prefault({}),
    postgres: loginsSchema(fields).default({}),
    mysql: loginsSchema(fields).default({}),
    patroni: oneOrMore(patroniSchema(fields)),
    orchestrator: oneOrMore(orchestratorSchema(fields)),
    clusters: z
      .array(
        z.strictObject({
          name,
          engine: z.enum(["postgres", "mysql"]).optional(),
          nodes: z.record(name, address).default({}),
          mode: mode.optional(),
          postgres: loginsSchema(fields).optional(),
          mysql: loginsSchema(fields).optional(),
          fence_layers: fenceLayersSchema(fields).optional(),
        }),
      )
      .default([]),
    fence_layers: fenceLayersSchema(fields).prefault(["sql"]),
    replication: replicationSchema(fields),
    hooks: hooksSchema(fields),
    alertmanager: alertmanagerSchema(fields),
    slack: slackSchema(fields),
    recovery: recoverySchema(fields),
    audit: auditSchema(fields),
    routers: routersSchema(fields),
    drills: drillsSchema(fields),
  });

/** After loading, durations are milliseconds, paths are absolute, and each `*_file` key holds the file's content. */
export type Config = z.output<ReturnType<typeof configSchema>>;
