import { z } from "zod";
import type { FileFields } from "../../config/fields.ts";

export const fenceLayersSchema = (_fields: FileFields) => z.array(z.literal("sql"));
