import { z } from "zod";
import type { FileFields } from "../config/fields.ts";

export const drillsSchema = (_fields: FileFields) => z.never().optional();
