import type pg from "pg";
import type { Row } from "../../src/recovery/engine-recovery.ts";
import { seeded } from "./support.ts";

type Random = ReturnType<typeof seeded>;

const AWKWARD = [
  "",
  "NULL",
  "a b",
  'q"uote',
  "back\\slash",
  "it's",
  "{x,y}",
  "(1)",
  "[2]",
  "line\nbreak",
  "žluťoučký 🐘",
  "a;b",
  "\t",
];
const word = ({ pick }: Random) => `'${pick(AWKWARD).replaceAll("'", "''")}'::text`;
const int = ({ below }: Random) => `(${below(2_000_000) - 1_000_000})`;
const oneOf =
  (...values: string[]) =>
  ({ pick }: Random) =>
    `'${pick(values)}'`;
const noise = (r: Random, blocks: number) =>
  `(SELECT string_agg(md5((${int(r)} + g)::text), '') FROM generate_series(1, ${blocks}) g)`;
const moment = (r: Random) =>
  r.below(4)
    ? `timestamp '2000-01-01' + ${int(r)} * interval '${r.pick(["1 hour", "1.000001 second", "0.25 second"])}'`
    : oneOf(
        "infinity",
        "-infinity",
        "0044-03-15 12:00 BC",
        "12345-01-01",
        "2000-01-01",
        "1999-12-31 23:59:59.999999",
      )(r);
const large = (r: Random) => r.pick([word(r), noise(r, 300), `repeat('abc', 2000)`, `repeat(${noise(r, 3)}, 4000)`]);

/** Each column's type, and an expression for a random value of it. */
const COLUMNS: [type: string, value: (r: Random) => string][] = [
  ["bool", oneOf("t", "f")],
  ["int2", oneOf("-32768", "0", "32767")],
  ["int8", oneOf("-9223372036854775808", "9007199254740993", "7")],
  ["int4", int],
  ["numeric", (r) => r.pick([`${int(r)} / 7.0`, "'NaN'", "'Infinity'", "1e200"])],
  ["numeric(12,2)", (r) => `${int(r)} / 3.0`],
  ["float4", (r) => `${int(r)} / 7.0`],
  ["float8", (r) => r.pick([`${int(r)} / 7.0::float8`, "'-0'", "'NaN'", "1e300"])],
  ["money", (r) => `${int(r)}::numeric`],
  ["text", large],
  ["text COMPRESSION lz4", large],
  ["varchar(40)", word],
  ["char(20)", word],
  ['"char"', oneOf("a", "Z")],
  ["name", word],
  ["bytea", (r) => `convert_to(${large(r)}, 'UTF8')`],
  ["uuid", (r) => `md5(${int(r)}::text)::uuid`],
  ["date", (r) => r.pick([`date '2000-01-01' + ${int(r)}`, "'infinity'"])],
  ["time", oneOf("00:00", "23:59:59.5")],
  ["timetz", oneOf("04:05:06+05:30", "12:00-08")],
  ["timestamp", moment],
  ["timestamptz", moment],
  ["interval", oneOf("1 year 2 mons -3 days 04:05:06.7", "0")],
  ["json", (r) => `json_build_object('k', ${word(r)})`],
  ["jsonb", (r) => `jsonb_build_object('k', ${large(r)}, 'n', ${int(r)})`],
  ["inet", oneOf("10.0.0.1/8", "::1")],
  ["macaddr", oneOf("08:00:2b:01:02:03")],
  ["varbit", oneOf("", "10110")],
  ["point", oneOf("(1.5,-2)")],
  ["box[]", oneOf("{(1,1),(0,0);(2,2),(1,1)}")],
  ["tsvector", oneOf("a:1 fat:2 cat:3A")],
  ["pg_lsn", oneOf("16/B374D848")],
  ["regtype", oneOf("integer", "text")],
  ["int2vector", oneOf("1 2 3")],
  ["int4[]", oneOf("{}", "{1,NULL,3}", "{{1,2},{3,4}}", "[0:1][-1:0]={{1,2},{NULL,4}}")],
  ["text[]", (r) => `ARRAY[${word(r)}, NULL, ${large(r)}, ${word(r)}]`],
  ["numeric[]", (r) => `ARRAY[${int(r)} / 7.0, 1]`],
  ["mood", oneOf("sad", "so so")],
  ["mood[]", oneOf('{sad,"so so"}')],
  ["positive", oneOf("1.50", "2")],
  ["pair", (r) => `ROW(${word(r)}, ${int(r)} / 3.0, ARRAY['sad'::mood], ${r.pick(["NULL", "'[1,5)'"])})::pair`],
  ["pair[]", (r) => `ARRAY[ROW(${word(r)}, NULL, NULL, 'empty')::pair, NULL]`],
  ["tstzrange", oneOf("empty", '["2020-01-01 10:00+02",)', "(,2020-01-01]")],
  ["numrange", oneOf("[1.5,2.25]", "(,)")],
  ["textrange", (r) => `textrange(${word(r)}, '🙂')`],
  ["int8multirange", oneOf("{}", "{[1,3),[5,)}", "{(,0),[2,3),[7,9)}")],
  ["nummultirange", oneOf("{[1.5,2],(3,4.125),[10,)}")],
  ["hstore", (r) => `hstore(${word(r)}, ${word(r)})`],
  ["citext[]", (r) => `ARRAY[${word(r)}::citext]`],
];

export const SCHEMA = `
  CREATE EXTENSION hstore; CREATE EXTENSION citext;
  CREATE TYPE mood AS ENUM ('sad', 'so so');
  CREATE DOMAIN positive AS numeric CHECK (VALUE > 0);
  CREATE TYPE pair AS (label text, gone int8, amount numeric, moods mood[], span int4range);
  ALTER TYPE pair DROP ATTRIBUTE gone;
  CREATE TYPE textrange AS RANGE (subtype = text);
  CREATE TABLE wide (id int PRIMARY KEY, gone text, ${COLUMNS.map(([type], i) => `c${i} ${type}`).join(", ")},
    twice int GENERATED ALWAYS AS (id * 2) STORED);
  INSERT INTO wide (id, gone) SELECT -g, 'dropped' FROM generate_series(1, 10) g;
  ALTER TABLE wide DROP gone, ADD late text[] DEFAULT '{old,"row s"}', ADD "__proto__" int DEFAULT 5;`;

export interface LedgerRow {
  op: string;
  before: Row | null;
  after: Row | null;
}

/** Runs random transactions, and returns the rows that the client saw change in those that committed, by xid. */
export async function runWorkload(client: pg.Client, seed: number, count: number): Promise<Map<string, LedgerRow[]>> {
  const r = seeded(seed);
  const one = async (sql: string) => {
    const { rows, fields } = await client.query({ text: sql, rowMode: "array" });
    return rows[0] ? Object.fromEntries(fields.map(({ name }, i) => [name, rows[0][i]])) : undefined;
  };
  const value = (i: number) => (r.below(6) ? COLUMNS[i][1](r) : "NULL");
  let nextId = seed * 10_000;

  async function change(): Promise<LedgerRow> {
    const kind = r.pick(["insert", "insert", "update", "update", "update", "upsert", "rekey", "delete"]);
    const pickRow = `SELECT * FROM wide WHERE id = (SELECT id FROM wide ORDER BY hashint4(id + ${int(r)}) LIMIT 1)`;
    const before = kind === "insert" ? undefined : await one(pickRow);
    if (!before) {
      const insert = `INSERT INTO wide VALUES (${nextId++}, ${COLUMNS.map((_, i) => value(i))})`;
      return {
        op: "insert",
        before: null,
        after: await one(`${insert} ${r.pick(["", "ON CONFLICT DO NOTHING"])} RETURNING *`),
      };
    }
    const where = `WHERE id = ${before.id} RETURNING *`;
    if (kind === "delete") return { op: "delete", before: await one(`DELETE FROM wide ${where}`), after: null };
    const chosen = [...new Set([0, 1, 2].map(() => r.below(COLUMNS.length)))];
    const set = kind === "rekey" ? `id = ${nextId++}` : chosen.map((i) => `c${i} = ${value(i)}`).join();
    const upsert = `INSERT INTO wide (id) VALUES (${before.id}) ON CONFLICT (id) DO UPDATE SET ${set} RETURNING *`;
    return { op: "update", before, after: await one(kind === "upsert" ? upsert : `UPDATE wide SET ${set} ${where}`) };
  }

  const ledger = new Map<string, LedgerRow[]>();
  for (let n = 0; n < count; n++) {
    if (n % 25 === 24) await client.query(r.pick(["CHECKPOINT", "VACUUM (ANALYZE) wide", "VACUUM (FREEZE) wide"]));
    await client.query("BEGIN");
    const { xid } = await one("SELECT pg_current_xact_id()::xid AS xid");
    const rows = [await change()];
    for (let more = r.below(4); more > 0; more--) {
      await client.query("SAVEPOINT s");
      const row = await change();
      if (r.below(3)) rows.push(row);
      else await client.query("ROLLBACK TO s");
    }
    const ending = r.pick(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]);
    const twoPhase = r.below(4) === 0;
    if (twoPhase) await client.query("PREPARE TRANSACTION 'w'");
    await client.query(twoPhase ? `${ending} PREPARED 'w'` : ending);
    if (ending === "COMMIT") ledger.set(xid, rows);
  }
  return ledger;
}

/** An update may leave a value out of both rows if it is unchanged. Returns the ledger's row without those values. */
export function withoutUnchanged(expected: LedgerRow, found: LedgerRow | undefined): LedgerRow {
  const { op, before, after } = expected;
  if (!before || !after || !found?.after) return expected;
  const omitted = (name: string) =>
    !Object.hasOwn(found.after, name) && before[name] !== null && before[name] === after[name];
  const kept = (row: Row) => Object.fromEntries(Object.entries(row).filter(([name]) => !omitted(name)));
  return { op, before: kept(before), after: kept(after) };
}
