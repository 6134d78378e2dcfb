import type { RecoveryEngine } from "../dialect.ts";
import { extract } from "./extract.ts";
import { preserve } from "./preserve.ts";
import { mysqlDialect } from "./replay.ts";

export const mysqlRecovery: RecoveryEngine = { recovery: { preserve, extract }, dialect: mysqlDialect };
