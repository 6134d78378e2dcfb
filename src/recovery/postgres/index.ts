import type { EngineRecovery } from "../engine-recovery.ts";
import { preserve } from "./capture/preserve.ts";
import { extract } from "./extract/extract.ts";

export const postgresRecovery: EngineRecovery = { preserve, extract };
