import type { Endpoint } from "../../config/logins.ts";
import { isOn, withSession } from "./connect.ts";
import { PROBE_TIMEOUT_MS } from "./probe.ts";

const FLAGS = "('READ_ONLY', 'SUPER_READ_ONLY')";

const ORIGINS = {
  mysql: `SELECT VARIABLE_NAME AS name, now.VARIABLE_VALUE AS value, kept.VARIABLE_VALUE AS persisted, VARIABLE_SOURCE = 'DYNAMIC' AS changed
    FROM performance_schema.variables_info JOIN performance_schema.global_variables AS now USING (VARIABLE_NAME)
    LEFT JOIN performance_schema.persisted_variables AS kept USING (VARIABLE_NAME) WHERE UPPER(VARIABLE_NAME) IN ${FLAGS}`,
  mariadb: `SELECT VARIABLE_NAME AS name, GLOBAL_VALUE AS value, NULL AS persisted, GLOBAL_VALUE_ORIGIN = 'SQL' AS changed
    FROM information_schema.SYSTEM_VARIABLES WHERE VARIABLE_NAME IN ${FLAGS}`,
};

/**
 * Whether the server would accept writes after a restart, by the settings that it started with and those persisted
 * since. Undefined once SET GLOBAL has changed a flag, as the server then no longer tells what it started with.
 */
export function bootsWritable(endpoint: Endpoint): Promise<boolean | undefined> {
  return withSession(endpoint, PROBE_TIMEOUT_MS, async (session) => {
    const flags = await session.rows(ORIGINS[session.flavor]);
    if (flags.some(({ persisted }) => isOn(persisted))) return false;
    const unknown = flags.some(({ persisted, changed }) => persisted === null && isOn(changed));
    if (flags.length === 0 || unknown) return undefined;
    return !flags.some(({ persisted, value }) => isOn(persisted ?? value));
  });
}
