import { z } from "zod";
import type { FileFields } from "../../config/fields.ts";

export const consulSchema = (_fields: FileFields) => z.never();
