import { z } from "zod";
import { type FileFields, httpUrls } from "../../config/fields.ts";

/** Just the URLs, or a map with them. */
export const consulSchema = (fields: FileFields) =>
  z.preprocess(
    (value) => (typeof value === "string" || Array.isArray(value) ? { urls: value } : value),
    z.strictObject({
      urls: httpUrls,
      token_file: fields.secretFile.optional(),
      datacenter: z.string().min(1).optional(),
      tls: fields.tls.optional(),
    }),
  );

export type ConsulSettings = z.output<ReturnType<typeof consulSchema>>;
