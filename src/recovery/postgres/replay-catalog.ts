import type pg from "pg";
import type { Constraints } from "../engine-recovery.ts";

/** Values are compared as text, so every session that prints or reads them must spell them alike. */
export const TEXT_SETTINGS = `SET client_encoding = 'UTF8'; SET standard_conforming_strings = on;
SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 3;
SET bytea_output = 'hex'; SET lc_monetary = 'C'; SET xmloption = 'content'; SET array_nulls = on;`;

/** PostgreSQL 17 and later have a timeout that ends the whole session. */
export const NO_TRANSACTION_TIMEOUT = `DO $$ BEGIN
  PERFORM set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';
END $$;`;

/** An extension's `=` is found only on the search path. Off it, ltree has none, and citext silently gets that of text. */
export const FIND_OPERATORS = `DO $$ BEGIN
  PERFORM set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''),
    string_agg(DISTINCT opcnamespace::regnamespace::text, ', ')), false)
  FROM pg_opclass WHERE opcnamespace <> 'pg_catalog'::regnamespace;
END $$;`;

const columnNames = (table: string, numbers: string) => `(
  SELECT json_agg(attname ORDER BY place) FROM unnest(${numbers}) WITH ORDINALITY AS listed (number, place)
  JOIN pg_attribute ON attrelid = ${table} AND attnum = number)`;

const columnSet = (table: string, numbers: string) => `(
  SELECT json_build_object('schema', nspname, 'name', relname, 'partitioned', relkind = 'p',
    'columns', ${columnNames(table, numbers)})
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = ${table})`;

// A partition takes its foreign keys and identity columns from its ancestors.
// A default such as nextval(...) * 1000 says nothing of where its sequence stands. Given no table, pg_get_expr
// takes no lock.
const CONSTRAINTS = `
WITH tables AS (
  SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')
), family AS (
  SELECT oid AS member, oid AS ancestor FROM tables
  UNION SELECT oid, relid::oid FROM tables, pg_partition_ancestors(oid)
), foreign_keys AS (
  SELECT conrelid, confrelid, json_build_object('name', conname, 'child', ${columnSet("conrelid", "conkey")},
    'parent', ${columnSet("confrelid", "confkey")}) AS item
  FROM pg_constraint k
  WHERE contype = 'f' AND conparentid = 0
    AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false' AND to_jsonb(k) ->> 'conperiod' IS DISTINCT FROM 'true'
), sequence_columns AS (
  SELECT adrelid AS owner, adnum::int AS number, refobjid AS sequence FROM pg_attrdef d
  JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
  WHERE CASE WHEN strpos(adbin::text, '{VAR ') = 0 THEN pg_get_expr(adbin, 0) END
    ~ '^[(]*nextval[(].*::regclass[)]+(::[a-z ]+)?$'
  UNION SELECT refobjid, refobjsubid, objid FROM pg_depend
  WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND (deptype = 'i' OR deptype = 'a'
    AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = refobjid AND adnum = refobjsubid))
), items (owner, list, item) AS (
  SELECT indrelid, 'unique', json_build_object('name', relname, 'deferrable', NOT indimmediate,
    'columns', ${columnNames("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")})
  FROM pg_index JOIN pg_class i ON i.oid = indexrelid
  WHERE indisunique AND indisvalid AND NOT indisexclusion AND indpred IS NULL AND indexprs IS NULL
  UNION ALL SELECT member, 'references', item FROM foreign_keys JOIN family ON ancestor = conrelid
  UNION ALL SELECT member, 'referencedBy', item FROM foreign_keys JOIN family ON ancestor = confrelid
  UNION ALL SELECT member, 'sequences',
    json_build_object('column', attname, 'sequence', json_build_object('schema', nspname, 'name', relname))
  FROM sequence_columns JOIN family ON ancestor = owner JOIN pg_attribute ON attrelid = owner AND attnum = number
  JOIN pg_class s ON s.oid = sequence AND relkind = 'S' JOIN pg_namespace n ON n.oid = relnamespace
  UNION ALL SELECT tgrelid, 'triggers', json_build_object('name', tgname, 'op', op)
  FROM pg_trigger JOIN (VALUES (4, 'insert'), (8, 'delete'), (16, 'update')) AS ops (bit, op) ON tgtype & bit > 0
  WHERE tgenabled IN ('A', 'R') AND NOT tgisinternal
  UNION ALL SELECT ev_class, 'triggers', json_build_object('name', rulename, 'op', op)
  FROM pg_rewrite JOIN (VALUES ('3', 'insert'), ('4', 'delete'), ('2', 'update')) AS ops (code, op) ON ev_type::text = code
  WHERE ev_enabled IN ('A', 'R')
  UNION ALL SELECT indrelid, 'untested', json_build_object('name', relname, 'op', op)
  FROM pg_index JOIN pg_class i ON i.oid = indexrelid, unnest(ARRAY['insert', 'update']) AS op
  WHERE NOT indimmediate AND (indisexclusion OR indnullsnotdistinct)
  UNION ALL SELECT member, 'untested', json_build_object('name', conname, 'op', op)
  FROM pg_constraint k, LATERAL (VALUES (conrelid, 'insert'), (conrelid, 'update'), (confrelid, 'update'),
    (confrelid, 'delete')) AS ops (side, op), family
  WHERE contype = 'f' AND to_jsonb(k) @> '{"conperiod": true, "conenforced": true}' AND ancestor = side
), lists AS (
  SELECT owner, json_object_agg(list, items) AS lists
  FROM (SELECT owner, list, json_agg(item) AS items FROM items GROUP BY owner, list) grouped GROUP BY owner
)
SELECT nspname::text AS schema, relname::text AS name, coalesce(lists, '{}')::text AS lists
FROM tables LEFT JOIN lists ON owner = tables.oid`;

export const NO_CONSTRAINTS: Constraints = {
  unique: [],
  references: [],
  referencedBy: [],
  sequences: [],
  triggers: [],
};

/** The constraints of every table in the client's database, under `constraintsKey`. It needs no privilege. */
export async function readConstraints(client: pg.Client): Promise<Record<string, Constraints>> {
  const { rows } = await client.query<{ schema: string; name: string; lists: string }>(CONSTRAINTS);
  return Object.fromEntries(
    rows.map(({ schema, name, lists }) => [constraintsKey(schema, name), { ...NO_CONSTRAINTS, ...JSON.parse(lists) }]),
  );
}

export function constraintsKey(schema: string, name: string): string {
  return JSON.stringify([schema, name]);
}
