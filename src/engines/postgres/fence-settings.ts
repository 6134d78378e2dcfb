import pg from "pg";

/** Holds the marker and the replaced settings, so that the node alone knows how to undo its fence. */
export const MARKER_SETTING = "splitguard.fence";

/** Whether the server has loaded a fence's marker. Nothing is swept otherwise. */
export const IN_EFFECT = `coalesce(current_setting('${MARKER_SETTING}', true), '') <> ''`;

/** PostgreSQL 15 and 16 alter only a custom setting that the session has heard of. */
export const INTRODUCE_MARKER = `SET ${MARKER_SETTING} = ''; RESET ${MARKER_SETTING}`;

/** No such library or standby exists. Clients and DBAs meet this name in errors. */
export const SENTINEL = "fenced_by_splitguard";

/** A login's own value for session_preload_libraries, which lets it past the gate. */
export const EXEMPTION = "plpgsql";

/** These stop commits, and are written first. */
export const GATE_SETTINGS = {
  session_preload_libraries: SENTINEL,
  synchronous_standby_names: SENTINEL,
  default_transaction_read_only: "on",
};

/** These keep the divergent WAL, and keep background work from committing. */
export const QUIET_SETTINGS = { wal_keep_size: "1TB", autovacuum: "off" };

/** Keeps ended subscription workers from starting again. It also slows a standby's retries, so it is set only where needed. */
export const SUBSCRIPTION_SETTINGS = { wal_retrieve_retry_interval: "24d" };

export const FENCE_SETTINGS = { ...GATE_SETTINGS, ...QUIET_SETTINGS, ...SUBSCRIPTION_SETTINGS };

export function alterSystem(name: string, value: string | null | undefined): string {
  // A list of libraries given as one literal would be stored as one library, and an empty one as the library "".
  const values =
    name === "session_preload_libraries"
      ? (value?.match(/"(?:[^"]|"")+"|[^,"\s]+/g) ?? []).map((item) => item.replace(/^"|"$/g, "").replaceAll('""', '"'))
      : [value].filter((item) => typeof item === "string");
  if (values.length === 0) return `ALTER SYSTEM RESET ${name}`;
  return `ALTER SYSTEM SET ${name} = ${values.map(pg.escapeLiteral).join(", ")}`;
}

/** What splitguard.fence_state() returns. */
export interface FenceState {
  /** The fence's settings and marker as postgresql.auto.conf has them, reloaded or not. */
  written: Record<string, string>;
  /** The marker in pg_hba.conf. */
  hba: string | null;
  hba_valid: boolean;
  subscriptions: boolean;
}
