import type { EngineName } from "../core/snapshot.ts";
import { UserError } from "../support/errors.ts";
import type { RecoveryEngine } from "./dialect.ts";

/** Loaded on demand, so that one engine's recovery never pays for another's driver. */
const ENGINES: Partial<Record<EngineName, () => Promise<RecoveryEngine>>> = {
  postgres: async () => ({
    recovery: (await import("./postgres/index.ts")).postgresRecovery,
    dialect: (await import("./postgres/replay-dialect.ts")).postgresDialect,
  }),
  mysql: async () => (await import("./mysql/index.ts")).mysqlRecovery,
};

export async function recoveryEngine(engine: EngineName): Promise<RecoveryEngine> {
  const load = ENGINES[engine];
  if (!load) throw new UserError(`this release cannot recover rows from ${engine}`);
  return load();
}
