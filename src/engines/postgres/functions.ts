import pg from "pg";
import { FENCE_SETTINGS, MARKER_SETTING } from "./fence-settings.ts";

/** Ends each line that the fence adds to pg_hba.conf. */
const HBA_TAG = "#splitguard-fence";
/** "spli", "fenc" */
const LOCK_KEY = [0x73706c69, 0x66656e63];

export interface ServerFunction {
  signature: string;
  /** Who may call it. Nobody may call a function that only the others use. */
  callers: ("monitor" | "fencer")[];
  definition: string;
}

/** A setting's name and its value, quoted or bare. */
const SETTING_LINE = String.raw`^\s*([\w.]+)\s*=?\s*(?:'((?:[^']|'')*)'|([^\s#]+))`;

/** A line that only cannot match, such as hostssl without TLS, has an error too, but keeps its type. */
const HBA_BROKEN = "EXISTS (SELECT FROM pg_hba_file_rules WHERE error IS NOT NULL AND type IS NULL)";

const textArray = (items: string[]) => `ARRAY[${items.map(pg.escapeLiteral).join(", ")}]::text[]`;

/**
 * What the fencer cannot do with grants alone. Each runs as its superuser owner and does one narrow thing.
 * `spared` are the logins that a fence leaves alone.
 */
export function serverFunctions(spared: string[]): ServerFunction[] {
  const define = (signature: string, returns: string, callers: ServerFunction["callers"], body: string) => ({
    signature: `splitguard.${signature}`,
    callers,
    definition: `CREATE OR REPLACE FUNCTION splitguard.${signature} RETURNS ${returns} LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS ${pg.escapeLiteral(body)}`,
  });
  return [
    define(
      "sweep()",
      "integer",
      ["fencer"],
      `
BEGIN
  PERFORM pg_stat_clear_snapshot();
  -- Physical replication has no database. An extension's worker counts only while it writes, as it restarts at once.
  RETURN (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_get_activity(NULL)
    WHERE datid IS NOT NULL AND pid <> pg_backend_pid()
      AND coalesce(pg_get_userbyid(usesysid)::text, '') <> ALL (${textArray(spared)})
      AND (backend_type IN ('client backend', 'walsender', 'autovacuum worker')
        OR backend_type LIKE 'logical replication%worker' OR backend_xid IS NOT NULL));
END`,
    ),
    define(
      "take_lock()",
      "void",
      ["fencer"],
      `
BEGIN
  FOR attempt IN 1..200 LOOP
    IF pg_try_advisory_lock(${LOCK_KEY.join(", ")}) THEN RETURN; END IF;
    PERFORM pg_terminate_backend(pid) FROM pg_locks
      WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (${LOCK_KEY.join(", ")}, 2) AND pid <> pg_backend_pid();
    PERFORM pg_sleep(0.01);
  END LOOP;
  RAISE 'another session holds the fence lock and does not end';
END`,
    ),
    define(
      "fence_state()",
      "json",
      ["monitor", "fencer"],
      `
DECLARE hba text;
BEGIN
  BEGIN
    hba := substring(encode(pg_read_binary_file(current_setting('hba_file')), 'escape') FROM '${HBA_TAG} ([0-9a-f]+)');
  EXCEPTION WHEN OTHERS THEN hba := NULL;
  END;
  RETURN json_build_object(
    -- pg_file_settings would show none of these while postgresql.conf has a syntax error.
    'written', (SELECT coalesce(json_object_agg(lower(part[1]), replace(replace(
        convert_from(decode(coalesce(part[2], part[3]), 'escape'), getdatabaseencoding()),
        repeat(chr(39), 2), chr(39)), repeat(chr(92), 2), chr(92))), '{}')
      FROM regexp_split_to_table(encode(pg_read_binary_file('postgresql.auto.conf', 0, 1 << 24, true), 'escape'), chr(10)) AS line,
        regexp_match(line, ${pg.escapeLiteral(SETTING_LINE)}) AS part
      WHERE lower(part[1]) = ANY (${textArray([MARKER_SETTING, ...Object.keys(FENCE_SETTINGS)])})),
    'hba', convert_from(decode(hba, 'hex'), 'UTF8'),
    'hba_valid', CASE WHEN hba IS NULL THEN true ELSE NOT ${HBA_BROKEN} END,
    'subscriptions', EXISTS (SELECT FROM pg_subscription WHERE subenabled));
END`,
    ),
    define(
      "rewrite_hba(lines text[])",
      "void",
      [],
      `
BEGIN
  -- Through a copy and a rename: a full disk must not leave a truncated file, with which the server cannot start.
  -- A login's name is matched byte by byte, so it is not converted.
  EXECUTE format('COPY (SELECT unnest(%L::text[])) TO PROGRAM %L WITH (FORMAT csv, QUOTE %L, DELIMITER %L, ENCODING SQL_ASCII)', lines,
    format($sh$f=$(readlink -f '%s') && t="$f.splitguard" && cp -p "$f" "$t" && { cat && LC_ALL=C sed '/${HBA_TAG}/d' "$f"; } > "$t" && sync "$t" && mv "$t" "$f" || { rm -f "$t"; exit 1; }$sh$,
      replace(current_setting('hba_file'), '''', '''\\''''')), chr(1), chr(2));
END`,
    ),
    define(
      "close_logins(marker text)",
      "void",
      ["fencer"],
      `
DECLARE roles text;
BEGIN
  IF ${HBA_BROKEN} THEN RAISE 'it has errors, so the server ignores it'; END IF;
  -- pg_hba.conf cannot say "all but", and reads a name that starts with a slash as a pattern.
  SELECT string_agg('"' || replace(rolname, '"', '""') || '"', ',') INTO roles FROM pg_roles
    WHERE rolcanlogin AND rolname::text <> ALL (${textArray(spared)}) AND rolname !~ '^/|[[:cntrl:]]';
  PERFORM splitguard.rewrite_hba(ARRAY[
    format('local all %s reject ${HBA_TAG} %s', roles, encode(convert_to(marker, 'UTF8'), 'hex')),
    format('host all %s all reject ${HBA_TAG}', roles)]);
END`,
    ),
    define(
      "open_logins()",
      "void",
      ["fencer"],
      `
BEGIN
  PERFORM splitguard.rewrite_hba('{}');
END`,
    ),
  ];
}
