import { z } from "zod";
import type { FileFields } from "../../config/fields.ts";

export const orchestratorSchema = (_fields: FileFields) => z.never().transform(() => ({ name: "orchestrator" }));
