import { decodeMarker, type StoredMarker } from "../marker.ts";
import { byName, errorNumber, type Flavor, isOn, literal, type Session, type TextRow } from "./connect.ts";
import type { History } from "./gtid.ts";

/** One server at one moment, before it is placed among its peers. */
export interface Reading {
  readonly readOnly: boolean;
  /** Absent on MariaDB. */
  readonly superReadOnly?: boolean;
  readonly offlineMode?: boolean;
  readonly history: History;
  readonly channels: readonly Channel[];
  readonly marker?: StoredMarker;
  readonly facts: Facts;
}

export interface Channel {
  /** Empty for the default channel. */
  readonly name: string;
  /** host:port, as this server knows it. */
  readonly source: string;
  /** The source's server_id. Absent until it has connected. */
  readonly sourceId?: string;
  readonly io: boolean;
  readonly sql: boolean;
  readonly lagSeconds?: number;
}

/** What changes rarely, and is dear to read. */
export interface Facts {
  readonly flavor: Flavor;
  readonly version: string;
  /** Cloned servers can share a UUID, so it takes more. */
  readonly identity: string;
  readonly serverId: string;
  /** What its own GTIDs carry: MySQL's server_uuid, or MariaDB's server_id. */
  readonly author: string;
  readonly innodbReadOnly: boolean;
  readonly logBin: boolean;
  /** Its commits get GTIDs. */
  readonly gtids: boolean;
  readonly binlogFormat: string;
  readonly binlogRowImage: string;
  /** Present when the server, as a source, waits for its replicas. `active` is false once it has fallen back. */
  readonly semiSync?: { readonly variable: string; readonly active: boolean; readonly replicas: number };
  readonly multiPrimary?: string;
  /** It is a running member of a replication group. */
  readonly inGroup: boolean;
  readonly observeOnly?: string;
  /** `provision` has run, and this login may read the marker. */
  readonly provisioned: boolean;
}

const VARIABLES = `version basedir hostname port server_id server_uuid innodb_read_only log_bin gtid_mode binlog_format
  binlog_row_image rpl_semi_sync_source_enabled rpl_semi_sync_master_enabled wsrep_on wsrep_provider
  group_replication_single_primary_mode`.split(/\s+/);

const MARKER = "(SELECT marker FROM splitguard.fence)";
/** No such database or table, or no access to either. */
const NOT_PROVISIONED = [1044, 1049, 1142, 1146];

const OLDEST_FENCEABLE = { mysql: "8.0.26", mariadb: "10.11" };

function isAtLeast(version: string, least: string): boolean {
  return version.localeCompare(least, "en", { numeric: true }) >= 0;
}

export async function readFacts(session: Session): Promise<Facts> {
  const { flavor } = session;
  const found = byName(
    await session.rows(`SHOW GLOBAL VARIABLES WHERE Variable_name IN (${VARIABLES.map(literal).join()})`),
  );
  const version = session.version.replace(/-.*/, "");
  const inGroup = "group_replication_single_primary_mode" in found && (await isInGroup(session));
  const galera = isOn(found.wsrep_on ?? "ON") && (found.wsrep_provider ?? "none") !== "none";
  const multiPrimary =
    (galera && "Galera") ||
    (inGroup && !isOn(found.group_replication_single_primary_mode) && "multi-primary Group Replication") ||
    undefined;
  const managed = /^\/rdsdbbin|-(google|azure)/.test(`${found.basedir} ${session.version}`);
  const oldest = OLDEST_FENCEABLE[flavor];
  return {
    flavor,
    version,
    identity: `${found.server_uuid ?? ""}/${found.server_id}/${found.hostname}:${found.port}`,
    serverId: found.server_id ?? "",
    author: found.server_uuid ?? found.server_id ?? "",
    innodbReadOnly: isOn(found.innodb_read_only),
    logBin: isOn(found.log_bin),
    gtids: flavor === "mariadb" ? isOn(found.log_bin) : (found.gtid_mode?.startsWith("ON") ?? false),
    binlogFormat: found.binlog_format ?? "",
    binlogRowImage: found.binlog_row_image ?? "",
    semiSync: await readSemiSync(session, found),
    multiPrimary,
    inGroup,
    observeOnly:
      (multiPrimary && `it is part of ${multiPrimary}`) ||
      (managed && "it is a managed service") ||
      (isAtLeast(version, oldest) ? undefined : `it is older than ${oldest}`),
    provisioned: await isProvisioned(session),
  };
}

async function isInGroup(session: Session): Promise<boolean> {
  const members = await session.rows(`SELECT 1 FROM performance_schema.replication_group_members
    WHERE MEMBER_ID = @@server_uuid AND MEMBER_STATE IN ('ONLINE', 'RECOVERING')`);
  return members.length > 0;
}

async function readSemiSync(session: Session, variables: TextRow): Promise<Facts["semiSync"]> {
  const prefix = ["rpl_semi_sync_source", "rpl_semi_sync_master"].find((name) => isOn(variables[`${name}_enabled`]));
  if (!prefix) return undefined;
  const status = byName(await session.rows(`SHOW GLOBAL STATUS LIKE '${prefix}%'`));
  return {
    variable: `${prefix}_enabled`,
    active: isOn(status[`${prefix}_status`]),
    replicas: Number(status[`${prefix}_clients`]),
  };
}

async function isProvisioned(session: Session): Promise<boolean> {
  try {
    await session.rows(`SELECT ${MARKER}`);
    return true;
  } catch (error) {
    if (isUnprovisioned(error)) return false;
    throw error;
  }
}

export const isUnprovisioned = (error: unknown) => NOT_PROVISIONED.includes(errorNumber(error) ?? 0);

/**
 * The flags are read before the channels. A promotion drops the channel and then clears read_only, and a demotion
 * does the reverse, so in this order neither is ever seen as a writable server without a source too early or too late.
 */
export async function readServer(session: Session, facts: Facts): Promise<Reading> {
  const marker = facts.provisioned ? MARKER : "NULL";
  const [[row = {}] = [], channels = []] = await session.batch(
    facts.flavor === "mariadb"
      ? `SELECT @@read_only AS r, @@gtid_binlog_state AS e, @@gtid_slave_pos AS a, ${marker} AS m; SHOW ALL SLAVES STATUS`
      : `SELECT @@read_only AS r, @@super_read_only AS s, @@offline_mode AS o, @@global.gtid_executed AS e, ${marker} AS m;
         SHOW ${isAtLeast(facts.version, "8.0.22") ? "REPLICA" : "SLAVE"} STATUS`,
  );
  return {
    readOnly: isOn(row.r),
    superReadOnly: row.s === undefined ? undefined : isOn(row.s),
    offlineMode: row.o === undefined ? undefined : isOn(row.o),
    history: { executed: row.e ?? "", applied: row.a ?? undefined },
    channels: channels.map(channelOf),
    marker: decodeMarker(row.m),
    facts,
  };
}

export const readAfresh = async (session: Session) => readServer(session, await readFacts(session));

function channelOf(row: TextRow): Channel {
  const lag = row.Seconds_Behind_Source ?? row.Seconds_Behind_Master;
  const sourceId = row.Source_Server_Id ?? row.Master_Server_Id;
  return {
    name: row.Channel_Name ?? row.Connection_name ?? "",
    source: `${row.Source_Host ?? row.Master_Host}:${row.Source_Port ?? row.Master_Port}`,
    sourceId: sourceId && sourceId !== "0" ? sourceId : undefined,
    io: (row.Replica_IO_Running ?? row.Slave_IO_Running) === "Yes",
    sql: (row.Replica_SQL_Running ?? row.Slave_SQL_Running) === "Yes",
    lagSeconds: lag ? Number(lag) : undefined,
  };
}
