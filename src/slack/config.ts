import { z } from "zod";
import type { FileFields } from "../config/fields.ts";

export const slackSchema = (_fields: FileFields) => z.never().optional();
