import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { z } from "zod";
import type { Constraints } from "../../engine-recovery.ts";

const MAX_SNAPSHOT_BYTES = 1 << 30;

/**
 * One JSON line for each catalog row that decoding needs. It is one statement, so one consistent view, and needs no
 * privilege. deploy/hooks/rewind-guard carries the same text.
 */
export const SNAPSHOT_SQL = `
SELECT json_build_array('database', to_json(r))::text FROM (
  SELECT oid::int8, datname, dattablespace::int8, pg_encoding_to_char(encoding) AS encoding,
    current_setting('block_size')::int AS block_size, txid_snapshot_xmax(txid_current_snapshot()) % 4294967296 AS xmax
  FROM pg_database WHERE datname = current_database()) r
UNION ALL SELECT json_build_array('namespace', to_json(r))::text FROM (
  SELECT xmin::text::int8, oid::int8, nspname FROM pg_namespace) r
UNION ALL SELECT json_build_array('class', to_json(r))::text FROM (
  SELECT xmin::text::int8, oid::int8, relname, relnamespace::int8, relkind, relpersistence, relrewrite::int8,
    coalesce(nullif(relfilenode, 0), pg_relation_filenode(oid), 0)::int8 AS relfilenode, reltablespace::int8,
    reltoastrelid::int8,
    (SELECT (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
      WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attnotnull
          AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
      ORDER BY indisprimary DESC, indexrelid LIMIT 1) AS key
  FROM pg_class c WHERE relkind NOT IN ('i', 'I')) r
UNION ALL SELECT json_build_array('attribute', to_json(r))::text FROM (
  SELECT a.xmin::text::int8, attrelid::int8, attnum, attname, atttypid::int8, atttypmod, attlen, attalign,
    attisdropped, attgenerated, format_type(atttypid, atttypmod) AS spelled,
    CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END AS missing
  FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid WHERE attnum > 0 AND relkind NOT IN ('i', 'I', 't', 'S')) r
UNION ALL SELECT json_build_array('type', to_json(r))::text FROM (
  SELECT t.oid::int8, typname, typnamespace::int8, typtype, typlen, typalign, typdelim, typelem::int8, typrelid::int8,
    typbasetype::int8, format_type(t.oid, -1) AS spelled,
    (SELECT rngsubtype::int8 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid) AND typtype IN ('r', 'm')) AS subtype,
    (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
      WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') AS extension
  FROM pg_type t) r
UNION ALL SELECT json_build_array('enum', to_json(r))::text FROM (
  SELECT xmin::text::int8, oid::int8, enumlabel FROM pg_enum) r`;

const number = z.number();
const text = z.string();
const versioned = { xmin: number.optional() };

// Fields keep PostgreSQL's names, so that a row read from WAL has the same shape.
export const ROW_SCHEMAS = {
  namespace: z.object({ ...versioned, oid: number, nspname: text }),
  class: z.object({
    ...versioned,
    oid: number,
    relname: text,
    relnamespace: number,
    relkind: text,
    relpersistence: text,
    relrewrite: number,
    relfilenode: number,
    reltablespace: number,
    reltoastrelid: number,
    key: z.array(number).nullish(),
  }),
  attribute: z.object({
    ...versioned,
    attrelid: number,
    attnum: number,
    attname: text,
    atttypid: number,
    atttypmod: number,
    attlen: number,
    attalign: text,
    attisdropped: z.boolean(),
    attgenerated: text,
    spelled: text.optional(),
    /** The value of rows that are older than the column: as text in a snapshot, as a stored array in WAL. */
    missing: text.nullish(),
    attmissingval: z.instanceof(Buffer).nullish(),
    atthasmissing: z.boolean().optional(),
    /** Written by a transaction whose log the bundle lacks. */
    unverified: z.boolean().optional(),
  }),
  type: z.object({
    ...versioned,
    oid: number,
    typname: text,
    typnamespace: number,
    typtype: text,
    typlen: number,
    typalign: text,
    typdelim: text,
    typelem: number,
    typrelid: number,
    typbasetype: number,
    spelled: text.optional(),
    subtype: number.nullish(),
    extension: text.nullish(),
  }),
  enum: z.object({ ...versioned, oid: number, enumlabel: text }),
};

export type RowKind = keyof typeof ROW_SCHEMAS;
export type RowOf<Kind extends RowKind> = z.infer<(typeof ROW_SCHEMAS)[Kind]>;
export type CatalogRow = { [Kind in RowKind]: { kind: Kind; row: RowOf<Kind> } }[RowKind];

export const catalogRow = (kind: RowKind, fields: unknown) =>
  ({ kind, row: ROW_SCHEMAS[kind].parse(fields) }) as CatalogRow;

const databaseSchema = z.object({
  oid: number,
  datname: text,
  dattablespace: number,
  encoding: text,
  block_size: z.literal(8192, "only 8 kB pages are supported"),
  xmax: number,
});

export interface Snapshot {
  database: z.infer<typeof databaseSchema>;
  rows: CatalogRow[];
  constraints?: Record<string, Constraints>;
}

export function readSnapshot(path: string): Snapshot {
  const lines = gunzipSync(readFileSync(path), { maxOutputLength: MAX_SNAPSHOT_BYTES });
  const rows: CatalogRow[] = [];
  let database: unknown;
  let constraints: Snapshot["constraints"];
  for (let at = 0, end = lines.indexOf(10); end >= 0; at = end + 1, end = lines.indexOf(10, at)) {
    const [kind, fields] = JSON.parse(lines.toString("utf8", at, end));
    if (kind === "database") database = fields;
    else if (kind === "constraints") constraints = fields;
    else rows.push(catalogRow(kind, fields));
  }
  return { database: databaseSchema.parse(database), rows, constraints };
}
