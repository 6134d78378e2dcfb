import { z } from "zod";
import { type FileFields, httpUrls } from "../../config/fields.ts";
import { consulSchema } from "./consul-config.ts";

export const patroniSchema = (fields: FileFields) =>
  z
    .strictObject({
      name: z.string().min(1).default("patroni"),
      etcd: httpUrls.optional(),
      consul: consulSchema(fields).optional(),
      /** As Patroni reads it: runs of slashes collapse. Here it also starts and ends with one. */
      namespace: z
        .string()
        .default("service")
        .transform((text) => `/${text}/`.replace(/\/+/g, "/")),
      /** For etcd. */
      login: fields.login.optional(),
      tls: fields.tls.optional(),
      /** For Patroni's REST API. The login is needed only to rebuild a node. */
      rest_api: z.strictObject({ login: fields.login.optional(), tls: fields.tls.optional() }).default({}),
    })
    .refine(({ etcd, consul }) => (etcd === undefined) !== (consul === undefined), "give either etcd or consul");

export type PatroniSettings = z.output<ReturnType<typeof patroniSchema>>;
