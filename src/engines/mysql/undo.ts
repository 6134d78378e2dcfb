import type { Settings } from "../marker.ts";
import { isOn } from "./connect.ts";

/** What a MySQL fence stores in mysqld-auto.cnf, so that it outlasts a restart. */
export const PERSISTED = ["offline_mode", "super_read_only"];

const SEMI_SYNC_VARIABLE = /^rpl_semi_sync_(source|master)_enabled$/;

/**
 * The statements that lift a fence, for a session with sql_log_bin off. The marker goes after all that refuses
 * clients, so that a lift that is cut short can be finished. `stayReadOnly` is for a node that has become a replica.
 */
export function undoStatements(mariadb: boolean, previous: Settings, stayReadOnly: boolean): string[] {
  const was = (name: string) => isOn(previous[name]);
  const readOnly = stayReadOnly || was("read_only");
  const reopen = ["CALL splitguard.unlock_accounts()", `SET GLOBAL read_only = ${readOnly ? "ON" : "OFF"}`];
  const unmark = "DELETE FROM splitguard.fence";
  if (mariadb) return [...reopen, ...(was("event_scheduler") ? ["CALL splitguard.run_events(TRUE)"] : []), unmark];

  const semiSync = SEMI_SYNC_VARIABLE.exec(previous.semi_sync ?? "")?.[0];
  return [
    "SET GLOBAL super_read_only = OFF",
    ...(semiSync ? [`SET GLOBAL ${semiSync} = ON`] : []),
    ...PERSISTED.filter((name) => !was(`persisted_${name}`)).map((name) =>
      previous[`persisted_${name}`] ? `SET PERSIST ${name} = OFF` : `RESET PERSIST IF EXISTS ${name}`,
    ),
    ...reopen,
    `SET GLOBAL offline_mode = ${was("offline_mode") ? "ON" : "OFF"}`,
    unmark,
    ...(stayReadOnly || was("super_read_only") ? ["SET GLOBAL super_read_only = ON"] : []),
  ];
}
