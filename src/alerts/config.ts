import { z } from "zod";
import { type FileFields, httpUrls } from "../config/fields.ts";

const labelName = z.string().regex(/^[a-zA-Z_]\w*$/, "not a valid label name");
const labelValue = z.string("expected text; quote a value that looks like a number");

/** A list of URLs, or a section that has them as `urls`. */
export const alertmanagerSchema = (fields: FileFields) =>
  z
    .preprocess(
      (value) => (typeof value === "string" || Array.isArray(value) ? { urls: value } : value),
      z
        .strictObject({
          urls: httpUrls,
          /** Prometheus's `external_labels`. Without them a pushed alert and the rule's are two alerts. */
          labels: z.record(labelName, labelValue).default({}),
          login: fields.login.optional(),
          token_file: fields.secretFile.optional(),
          tls: fields.tls.optional(),
        })
        .refine(({ login, token_file }) => !(login && token_file), "give either login or token_file, not both"),
    )
    .optional();

export type AlertmanagerSettings = NonNullable<z.output<ReturnType<typeof alertmanagerSchema>>>;
