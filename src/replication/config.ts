import { z } from "zod";
import { duration, type FileFields, httpUrls } from "../config/fields.ts";

export const replicationSchema = (fields: FileFields) =>
  z
    .strictObject({
      etcd: httpUrls,
      prefix: z
        .string()
        .default("splitguard")
        .transform((text) => `/${text}/`.replace(/\/+/g, "/")),
      login: fields.login.optional(),
      tls: fields.tls.optional(),
      /** How long the clusters of an instance that died go without one that acts on them. */
      lease_ttl: duration.refine((ms) => ms >= 2000, "must be at least 2s").prefault("5s"),
      /** How many instances probe each cluster. By default all do. */
      watchers: z.int().min(1).optional(),
    })
    .optional();

export type ReplicationSettings = NonNullable<z.output<ReturnType<typeof replicationSchema>>>;
