import { z } from "zod";
import type { FileFields } from "../config/fields.ts";

export const auditSchema = (_fields: FileFields) => z.never().optional();
