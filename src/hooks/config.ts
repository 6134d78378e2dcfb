import { z } from "zod";
import type { FileFields } from "../config/fields.ts";

export const hooksSchema = (_fields: FileFields) => z.never().optional();
