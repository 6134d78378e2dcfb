import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import type { Endpoint } from "../../../config/logins.ts";
import { decodeMarker } from "../../../engines/marker.ts";
import { MARKER_SETTING } from "../../../engines/postgres/fence-settings.ts";
import { withSession } from "./server.ts";

const POLL_MS = 20;
const MAX_FLUSH_WAIT_MS = 3000;

export interface LoserState {
  fenced: boolean;
  /** Whether commits waited for a standby before any fence. Absent when the login may not see it. */
  synchronous?: boolean;
}

/** On a fenced server it also waits for the log to be flushed, since an asynchronous commit is acknowledged before that. */
export function readLoserState(loser: Endpoint): Promise<LoserState> {
  return withSession(loser, loser.database, async (client) => {
    const { rows } = await client.query(
      `SELECT current_setting('${MARKER_SETTING}', true) AS marker, current_setting('synchronous_standby_names') AS names,
         pg_is_in_recovery() AS standby, (SELECT setting::int FROM pg_settings WHERE name = 'wal_writer_delay') AS delay`,
    );
    const { marker, names, standby, delay } = rows[0];
    if (!marker) return { fenced: false, synchronous: names !== "" };
    if (!standby) await waitForFlush(client, Math.min(MAX_FLUSH_WAIT_MS, 3 * delay));
    return { fenced: true, synchronous: await synchronousBeforeFence(client, marker).catch(() => undefined) };
  });
}

async function waitForFlush(client: pg.Client, limitMs: number): Promise<void> {
  const { rows } = await client.query("SELECT pg_current_wal_insert_lsn() AS lsn");
  for (const deadline = performance.now() + limitMs; performance.now() < deadline; await sleep(POLL_MS)) {
    const flushed = await client.query("SELECT pg_current_wal_flush_lsn() >= $1 AS done", [rows[0].lsn]);
    if (flushed.rows[0].done) return;
  }
}

async function synchronousBeforeFence(client: pg.Client, marker: string): Promise<boolean> {
  const previous = decodeMarker(marker)?.previous.synchronous_standby_names;
  if (typeof previous === "string") return previous !== "";
  const { rows } = await client.query(
    `SELECT setting FROM pg_show_all_file_settings() WHERE lower(name) = 'synchronous_standby_names'
       AND sourcefile NOT LIKE '%postgresql.auto.conf' ORDER BY seqno DESC LIMIT 1`,
  );
  return Boolean(rows[0]?.setting);
}
