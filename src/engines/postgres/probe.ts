import type pg from "pg";
import type { Endpoint } from "../../config/logins.ts";
import type { ServerSample } from "../../core/snapshot.ts";
import type { Probe } from "../engine.ts";
import { decodeMarker } from "../marker.ts";
import { connectPostgres, dropPostgres } from "./connect.ts";
import { type FenceState, MARKER_SETTING, SENTINEL } from "./fence-settings.ts";
import { SERVER_ID, SYSTEM_ID } from "./identity.ts";

export const PROBE_TIMEOUT_MS = 2000;
const OLDEST_FENCEABLE = 150000;

/**
 * One text value, the cheapest answer to parse.
 * A primary's timeline comes from its WAL position, as the control file lags until a checkpoint.
 */
const SAMPLE = `SELECT concat_ws('|', pg_postmaster_start_time(), pg_conf_load_time(), txid_snapshot_xmax(txid_current_snapshot()),
  CASE WHEN pg_is_in_recovery()
    THEN concat('standby|', pg_last_wal_replay_lsn() - '0/0', '|',
      (SELECT to_hex(received_tli) FROM pg_stat_get_wal_receiver() WHERE status = 'streaming'), '|',
      pg_last_wal_receive_lsn() - '0/0', '|', extract(epoch FROM now() - pg_last_xact_replay_timestamp()))
    ELSE concat('primary|', pg_current_wal_lsn() - '0/0', '|', left(pg_walfile_name(pg_current_wal_lsn()), 8))
  END) AS sample`;

/** Planning the sample costs a server several times what running it does. */
const PREPARE = `PREPARE splitguard_sample AS ${SAMPLE}`;
const EXECUTE = "EXECUTE splitguard_sample";
/** The statement is missing, or is there already: something in between has switched sessions. */
const STATEMENT_MISPLACED = ["26000", "42P05"];

/** These change only with a restart or a reload. */
const FACTS = `SELECT ${SERVER_ID} AS server_id, ${SYSTEM_ID} AS system_id, pg_backend_pid() AS pid,
  current_setting('server_version') AS version, current_setting('server_version_num')::int AS version_number,
  current_setting('${MARKER_SETTING}', true) AS marker,
  current_setting('synchronous_standby_names') = '${SENTINEL}' AS withholds_acks,
  EXISTS (SELECT FROM pg_roles WHERE rolname IN ('rdsadmin', 'cloudsqladmin', 'alloydbadmin', 'azure_superuser', 'azuresu')) AS managed,
  EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'splitguard'
    AND proname = 'fence_state' AND has_function_privilege(p.oid, 'EXECUTE')) AS provisioned`;

/** A standby that is not streaming reports no timeline, but its newest WAL file is named after it. */
const IDLE_TIMELINE = `SELECT max(left(name, 8)) AS timeline FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'`;

type Facts = Pick<ServerSample, "serverId" | "lineage" | "version" | "fence" | "observeOnly"> & {
  gated: boolean;
  pid: number;
};

export class PostgresProbe implements Probe {
  readonly #endpoint: Endpoint;
  readonly #onLost: (error: Error) => void;
  #client?: pg.Client;
  #closed = false;
  #prepared = false;
  #mayPrepare = true;
  #facts?: { asOf: string; value: Facts };
  #idleTimeline?: { asOf: string; value: string | undefined };

  constructor(endpoint: Endpoint, onLost: (error: Error) => void) {
    this.#endpoint = endpoint;
    this.#onLost = onLost;
  }

  async sample(): Promise<ServerSample> {
    try {
      return await this.#read(this.#client ?? (await this.#connect()));
    } catch (error) {
      this.#mayPrepare &&= !STATEMENT_MISPLACED.includes((error as pg.DatabaseError).code ?? "");
      this.#drop();
      throw error;
    }
  }

  close(): void {
    this.#closed = true;
    this.#drop();
  }

  async #connect(): Promise<pg.Client> {
    const client = await connectPostgres(this.#endpoint, { query_timeout: PROBE_TIMEOUT_MS });
    this.#client = client;
    if (this.#closed) throw new Error("the probe was closed");
    client.once("error", (error) => {
      if (this.#client !== client) return;
      this.#drop();
      this.#onLost(error);
    });
    return client;
  }

  #drop(): void {
    if (this.#client) dropPostgres(this.#client);
    this.#client = undefined;
    this.#facts = undefined;
    this.#prepared = false;
  }

  async #read(client: pg.Client): Promise<ServerSample> {
    // A pooler makes up the process id that it gives at login, and may pass each statement to another session.
    const prepares =
      this.#mayPrepare && !this.#prepared && this.#facts?.value.pid === (client as { processID?: number }).processID;
    if (prepares) await client.query(PREPARE);
    this.#prepared ||= prepares;
    const sampledAtMs = performance.now();
    const { rows } = await client.query<{ sample: string }>(this.#prepared ? EXECUTE : SAMPLE);
    const [started, loaded, transactions, role, position, timeline, received, replayAge] = (
      rows[0]?.sample ?? ""
    ).split("|");
    const asOf = `${started}|${loaded}`;
    const facts = this.#facts?.asOf === asOf ? this.#facts.value : await readFacts(client);
    if (this.#facts?.value !== facts) this.#facts = { asOf, value: facts };
    const standby = role === "standby";
    const timelineHex = timeline || (await this.#timelineWhileIdle(client, `${started}|${position}`));
    return {
      sampledAtMs,
      serverId: facts.serverId,
      lineage: facts.lineage,
      version: facts.version,
      observeOnly: facts.observeOnly,
      fence: facts.fence,
      role: standby ? "standby" : "primary",
      writable: !standby && !facts.gated,
      timeline: timelineHex ? Number.parseInt(timelineHex, 16) : undefined,
      positionBytes: position ? Number(position) : undefined,
      receivedBytes: received ? Number(received) : undefined,
      transactions: Number(transactions),
      streaming: standby ? timeline !== "" : undefined,
      replayAgeSeconds: replayAge ? Math.max(0, Number(replayAge)) : undefined,
    };
  }

  async #timelineWhileIdle(client: pg.Client, asOf: string): Promise<string | undefined> {
    if (this.#idleTimeline?.asOf !== asOf) {
      const { rows } = await client.query<{ timeline: string | null }>(IDLE_TIMELINE);
      this.#idleTimeline = { asOf, value: rows[0]?.timeline ?? undefined };
    }
    return this.#idleTimeline.value;
  }
}

async function readFacts(client: pg.Client): Promise<Facts> {
  const [row] = (await client.query(FACTS)).rows;
  const state: FenceState | undefined = row.provisioned
    ? (await client.query("SELECT splitguard.fence_state() AS state")).rows[0].state
    : undefined;
  const marker = decodeMarker(row.marker) ?? decodeMarker(state?.hba);
  const tooOld = row.version_number < OLDEST_FENCEABLE ? "it is older than PostgreSQL 15" : undefined;
  return {
    serverId: row.server_id,
    lineage: row.system_id,
    version: row.version.split(" ")[0],
    // A server that was migrated from such a service may keep its roles. Only a real superuser can provision.
    observeOnly: row.managed && !row.provisioned ? "it is a managed service" : tooOld,
    fence: marker && { kind: marker.kind, incident: marker.incident, node: marker.node },
    pid: row.pid,
    gated: Boolean(row.marker) && row.withholds_acks && state?.written.session_preload_libraries === SENTINEL,
  };
}
