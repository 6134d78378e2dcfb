export const SYSTEM_ID = "(SELECT system_identifier::text FROM pg_control_system())";

/** Standbys share their primary's system identifier, but not the microsecond in which it started. */
export const SERVER_ID = `concat_ws('/', ${SYSTEM_ID}, extract(epoch FROM pg_postmaster_start_time()), current_setting('port'))`;
