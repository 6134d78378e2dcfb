import { z } from "zod";
import type { FileFields } from "../config/fields.ts";

const choice = z.enum(["proceed", "refuse"]);

export const hooksSchema = (_fields: FileFields) =>
  z
    .strictObject({
      /** What a hook does when it cannot be told whether another node accepts writes. */
      on_unknown: choice.default("proceed"),
      clusters: z.record(z.string(), z.strictObject({ on_unknown: choice })).default({}),
    })
    .prefault({});
