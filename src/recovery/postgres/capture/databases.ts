import { closeSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import pLimit from "p-limit";
import type pg from "pg";
import writeFileAtomic from "write-file-atomic";
import type { Endpoint } from "../../../config/logins.ts";
import { messageOf } from "../../../support/errors.ts";
import { type Capture, catalogPath } from "../bundle.ts";
import { SNAPSHOT_SQL } from "../catalog/snapshot.ts";
import { readConstraints } from "../replay-catalog.ts";
import type { BundleFolder } from "./folder.ts";
import { copyOut, withSession } from "./server.ts";

const SESSIONS = 3;
const WRITE_BYTES = 1 << 20;

export interface Database {
  oid: number;
  name: string;
}

export interface UnloggedTable {
  database: Database;
  oid: number;
  table: string;
  quoted: string;
}

export interface CatalogCopy {
  database: Database;
  compressed: Buffer;
  unlogged: UnloggedTable[];
}

/** Skips what the server will not show, and notes why in `refusals`: by database, or under 0 for the whole server. */
export async function readCatalogs(
  server: Endpoint,
  wanted: (oid: number) => boolean,
  refusals: Map<number, string>,
): Promise<CatalogCopy[]> {
  const refused = (oid: number) => (error: unknown) => {
    refusals.set(oid, messageOf(error));
    return [];
  };
  const sql =
    "SELECT oid, datname AS name FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY oid DESC";
  const list = withSession(server, server.database, async (client) => (await client.query<Database>(sql)).rows);
  const databases = (await list.catch(refused(0))).filter(({ oid }) => wanted(oid));
  const limit = pLimit(SESSIONS);
  const copies = databases.map((database) => limit(readCatalog, server, database).catch(refused(database.oid)));
  return (await Promise.all(copies)).flat();
}

function readCatalog(server: Endpoint, database: Database): Promise<CatalogCopy> {
  return withSession(server, database.name, async (client) => {
    const { rows } = await client.query<[string]>({ text: SNAPSHOT_SQL, rowMode: "array" });
    const lines = [...rows.flat(), JSON.stringify(["constraints", await readConstraints(client)])];
    const unlogged = await client.query<Omit<UnloggedTable, "database">>(
      `SELECT c.oid, nspname || '.' || relname AS table, c.oid::regclass::text AS quoted
       FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' AND relpersistence = 'u'`,
    );
    const compressed = await promisify(gzip)(Buffer.concat(lines.map((line) => Buffer.from(`${line}\n`))), {
      level: 1,
    });
    return { database, compressed, unlogged: unlogged.rows.map((table) => ({ ...table, database })) };
  });
}

export async function saveCatalog(
  bundle: BundleFolder,
  capture: Capture,
  { database, compressed, unlogged }: CatalogCopy,
  source: { fromLoser: boolean; takenAt: number },
): Promise<void> {
  const path = catalogPath(database.oid);
  await writeFileAtomic(await bundle.place(path), compressed, { mode: 0o600 });
  capture.catalogs = [
    ...capture.catalogs.filter((known) => known.path !== path),
    { path, database: database.name, ...source },
  ];
  for (const { table } of unlogged) {
    const known = capture.unlogged.some((entry) => entry.database === database.name && entry.table === table);
    if (!known) capture.unlogged.push({ database: database.name, table });
  }
}

/** A crash empties an unlogged table, so a copy with fewer rows is kept beside the earlier one, not in its place. */
export async function copyUnlogged(bundle: BundleFolder, capture: Capture, loser: Endpoint, source: UnloggedTable) {
  const { database, oid, table, quoted } = source;
  const name = `unlogged/${database.oid}-${oid}`;
  const draft = await bundle.place(`${name}.partial`);
  try {
    const rows = await withSession(loser, database.name, async (client) => {
      const size = await client.query("SELECT pg_table_size($1::oid) AS bytes", [oid]);
      await bundle.needSpace(2 * Number(size.rows[0].bytes), table);
      return copyToFile(client, `COPY ${quoted} TO STDOUT (FORMAT csv, HEADER)`, draft);
    });
    const entry = capture.unlogged.find((known) => known.database === database.name && known.table === table);
    const shrank = rows < (entry?.rows ?? 0);
    const path = shrank ? `${name}.later.csv` : `${name}.csv`;
    renameSync(draft, await bundle.place(path));
    if (entry && !shrank) Object.assign(entry, { path, rows });
  } finally {
    rmSync(join(bundle.dir, `${name}.partial`), { force: true });
  }
}

/** Returns the number of rows. The server sends each in a message of its own, after the header. */
async function copyToFile(client: pg.Client, command: string, path: string): Promise<number> {
  const file = openSync(path, "w", 0o600);
  const buffer = Buffer.allocUnsafe(WRITE_BYTES);
  let [used, rows] = [0, -1];
  try {
    await copyOut(client, command, (row) => {
      rows++;
      if (used + row.length <= buffer.length) used += row.copy(buffer, used);
      else {
        writeFileSync(file, Buffer.concat([buffer.subarray(0, used), row]));
        used = 0;
      }
      return false;
    });
    writeFileSync(file, buffer.subarray(0, used));
  } finally {
    closeSync(file);
  }
  return rows;
}
