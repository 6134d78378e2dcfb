import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { type extract, flush, markFenced, type Pair, startPair } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const big = (salt: number) => `(SELECT string_agg(md5((${salt} + g)::text), '') FROM generate_series(1, 300) g)`;
const insert = (table: string, after: object) => ({ table, op: "insert", before: null, after });
const update = (table: string, before: object, after: object) => ({ table, op: "update", before, after });

/** Each runs as one transaction, in this order. A gap is written as its kind and table. */
const STEPS: { name: string; sql: string; gaps?: string[]; rows?: object[]; database?: string }[] = [
  {
    name: "a row written before its table changes",
    sql: "INSERT INTO shifting VALUES (2, 20, 'b')",
    rows: [insert("shifting", { id: "2", n: "20", s: "b" })],
  },
  {
    name: "ADD COLUMN with a default, between two writes",
    sql: "UPDATE shifting SET n = 21 WHERE id = 2; ALTER TABLE shifting ADD price numeric DEFAULT 1.50; DELETE FROM shifting WHERE id = 2",
    gaps: ["ddl public.shifting"],
    rows: [
      update("shifting", { id: "2", n: "20", s: "b" }, { id: "2", n: "21", s: "b" }),
      { table: "shifting", op: "delete", before: { id: "2", n: "21", s: "b", price: "1.50" }, after: null },
    ],
  },
  {
    name: "DROP and RENAME COLUMN",
    sql: "ALTER TABLE shifting DROP s; ALTER TABLE shifting RENAME n TO m",
    gaps: ["ddl public.shifting"],
  },
  {
    name: "a change of type, whose copies are not rows",
    sql: "ALTER TABLE shifting ALTER m TYPE text",
    gaps: ["rewrite public.shifting"],
  },
  {
    name: "a row after the rewrite",
    sql: "UPDATE shifting SET m = 'x'",
    rows: [update("shifting", { id: "1", m: "10", price: "1.50" }, { id: "1", m: "x", price: "1.50" })],
  },
  { name: "VACUUM FULL with large values", sql: "VACUUM FULL documents", gaps: ["rewrite public.documents"] },
  {
    name: "an unchanged large value is left out",
    sql: "UPDATE documents SET id = 2",
    rows: [update("documents", { id: "1" }, { id: "2" })],
  },
  { name: "a row before TRUNCATE", sql: "INSERT INTO emptied VALUES (1)", rows: [insert("emptied", { id: "1" })] },
  { name: "TRUNCATE", sql: "TRUNCATE emptied", gaps: ["truncate public.emptied"] },
  { name: "a row after TRUNCATE", sql: "INSERT INTO emptied VALUES (2)", rows: [insert("emptied", { id: "2" })] },
  { name: "a row before DROP TABLE", sql: "INSERT INTO emptied VALUES (3)", rows: [insert("emptied", { id: "3" })] },
  { name: "DROP TABLE", sql: "DROP TABLE emptied", gaps: ["ddl public.emptied"] },
  {
    name: "a new schema, type and table",
    sql: "CREATE SCHEMA s; CREATE TYPE s.color AS ENUM ('red'); CREATE TABLE s.fresh (c s.color[]); INSERT INTO s.fresh VALUES ('{red}')",
    gaps: ["ddl s.fresh"],
    rows: [insert("fresh", { c: "{red}" })],
  },
  { name: "a function", sql: "CREATE FUNCTION f() RETURNS int RETURN 1", gaps: ["ddl"] },
  { name: "a role", sql: "CREATE ROLE someone", gaps: ["ddl"] },
  { name: "a large object", sql: "SELECT lo_from_bytea(0, 'abc')", gaps: ["large-object"] },
  {
    name: "a materialized view",
    sql: "REFRESH MATERIALIZED VIEW CONCURRENTLY counted",
    gaps: ["materialized-view public.counted"],
  },
  { name: "ANALYZE", sql: "ANALYZE" },
  { name: "VACUUM", sql: "VACUUM (FREEZE)" },
  { name: "REINDEX", sql: "REINDEX TABLE documents" },
  { name: "a sequence and a row lock", sql: "SELECT nextval('numbers'); SELECT FROM plain FOR UPDATE" },
  {
    name: "a temporary table beside a real row",
    sql: "CREATE TEMP TABLE work (id serial PRIMARY KEY, t text) ON COMMIT DROP; INSERT INTO work DEFAULT VALUES; INSERT INTO plain VALUES (5)",
    rows: [insert("plain", { id: "5" })],
  },
  {
    name: "COPY",
    sql: "COPY plain FROM PROGRAM 'seq 6 7'",
    rows: [insert("plain", { id: "6" }), insert("plain", { id: "7" })],
  },
  {
    name: "a move between partitions, one in a tablespace",
    sql: "UPDATE parted SET id = 11",
    rows: [{ table: "low", op: "delete", before: { id: "1" }, after: null }, insert("high", { id: "11" })],
  },
  {
    name: "a hundred subtransactions, of which every other fails",
    sql: `DO $$ BEGIN FOR i IN 100..299 LOOP BEGIN INSERT INTO plain VALUES (i); PERFORM 1 / (i % 2);
      EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$`,
    rows: Array.from({ length: 100 }, (_, i) => insert("plain", { id: `${101 + 2 * i}` })),
  },
  {
    name: "a type that cannot be printed",
    sql: "INSERT INTO grants VALUES (1, 'postgres=r/postgres')",
    gaps: ["undecodable public.grants"],
    rows: [insert("grants", { id: "1" })],
  },
  {
    name: "a LATIN1 database",
    database: "latin",
    sql: "INSERT INTO t VALUES ('déjà', '{ü}')",
    rows: [insert("t", { s: "déjà", a: "{ü}" })],
  },
];

let pair: Pair;
let found: Awaited<ReturnType<typeof extract>>;
const spans = new Map<string, [number, number]>();
const xids: Record<string, string> = {};

beforeAll(async () => {
  pair = await startPair(lab, { settings: { allow_in_place_tablespaces: true } }, async (loser) => {
    await loser.query("CREATE TABLESPACE elsewhere LOCATION ''");
    await loser.query("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    await loser.query("CREATE TABLE t (s text, a varchar[])", [], { database: "latin" });
    await loser.query(`
      CREATE TABLE shifting (id int PRIMARY KEY, n int, s text); INSERT INTO shifting VALUES (1, 10, 'a');
      CREATE TABLE documents (id int PRIMARY KEY, body text); INSERT INTO documents VALUES (1, ${big(1)});
      CREATE TABLE emptied (id int PRIMARY KEY, UNIQUE (id)); CREATE TABLE plain (id int); INSERT INTO plain VALUES (0);
      CREATE TABLE grants (id int, acl aclitem); CREATE SEQUENCE numbers; CREATE TABLE bulk (id int);
      CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM shifting WHERE id = 2 OR random() > 2 UNION SELECT (1e9 * random())::int8;
      CREATE UNIQUE INDEX ON counted (count); CREATE TABLE early (id int);
      CREATE TABLE parted (id int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
      CREATE TABLE high PARTITION OF parted DEFAULT TABLESPACE elsewhere; INSERT INTO parted VALUES (1);
      CREATE UNLOGGED TABLE cache (k text); CREATE UNLOGGED TABLE idle (k text)`);
  });
  const { loser } = pair;
  const begin = async (name: string, sql: string) => {
    const client = await loser.connect();
    xids[name] = (await client.query(`BEGIN; ${sql}; SELECT pg_current_xact_id()::text AS xid`)).at(-1).rows[0].xid;
    return client;
  };
  const old = await begin("old", "INSERT INTO early VALUES (1)");
  await (await begin("prepared early", "INSERT INTO early VALUES (10)")).query("PREPARE TRANSACTION 'early'");
  for (let i = 0; i < 3; i++) await loser.query("SELECT pg_switch_wal(); CHECKPOINT");
  await pair.split();

  const nextXid = async () => Number(await loser.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"));
  await old.query("INSERT INTO early VALUES (2); COMMIT");
  await loser.query("COMMIT PREPARED 'early'");
  for (const { name, sql, database = "postgres" } of STEPS) {
    const first = await nextXid();
    await loser.query(sql, [], { database });
    spans.set(name, [first, await nextXid()]);
  }
  await (await begin("bulk", "INSERT INTO bulk SELECT generate_series(1, 25000)")).query("COMMIT");
  await loser.query("INSERT INTO cache VALUES ('only, here')");
  await (await begin("left prepared", "INSERT INTO early VALUES (20)")).query("PREPARE TRANSACTION 'late'");
  await begin("never ended", "INSERT INTO early VALUES (30)");
  await flush(loser);
  await markFenced(loser);
  await pair.preserve();
  found = await pair.extract();
});

test.each(STEPS)("$name", ({ name, gaps = [], rows = [], database = "postgres" }) => {
  const [first, next] = spans.get(name);
  const within = (xid?: string) => Number(xid) >= first && Number(xid) < next;
  const transactions = found.transactions.filter(({ id }) => within(id));
  const named = found.gaps.filter(({ transaction }) => within(transaction));
  expect(named.map(({ kind, table }) => [kind, table].join(" ").trim())).toEqual(gaps);
  expect(
    transactions.flatMap(({ changes }) => changes.map((change) => ({ ...change, table: change.table.name }))),
  ).toEqual(rows);
  for (const transaction of transactions) expect(transaction).toMatchObject({ database, incomplete: gaps.length > 0 });
});

const byName = (name: string) => found.transactions.filter(({ id }) => id === xids[name]);

test("a transaction that began three checkpoints before the fork is whole", () => {
  expect(byName("old")).toMatchObject([
    { incomplete: false, changes: [{ after: { id: "1" } }, { after: { id: "2" } }] },
  ]);
});

test("prepared transactions that straddle the fork or never ended are named, and an open one is not lost", () => {
  const named = found.gaps.filter(({ kind }) => kind === "prepared-transaction").map(({ transaction }) => transaction);
  expect(named.sort()).toEqual([xids["prepared early"], xids["left prepared"]].sort());
  expect(byName("prepared early")).toMatchObject([{ incomplete: true, changes: [{ after: { id: "10" } }] }]);
  expect([...byName("left prepared"), ...byName("never ended")]).toEqual([]);
});

test("a very large transaction comes in parts", () => {
  const parts = byName("bulk");
  expect(parts.map(({ continues }) => continues)).toEqual([true, true, undefined]);
  expect(parts.flatMap(({ changes }) => changes.map(({ after }) => Number(after.id)))).toEqual(
    Array.from({ length: 25000 }, (_, i) => i + 1),
  );
});

test("an unlogged table with rows is copied and named", () => {
  const unlogged = found.gaps.filter(({ kind }) => kind === "unlogged-table");
  expect(unlogged).toMatchObject([{ table: "public.cache", database: "postgres" }]);
  expect(readFileSync(join(pair.bundleDir, unlogged[0].message.split(" ").at(-1)), "utf8")).toBe('k\n"only, here"\n');
});

test("a scratch server that is missing gives an error that says what to install", async () => {
  const { ScratchServer } = await import("../../src/recovery/postgres/text/scratch-server.ts");
  await expect(new ScratchServer(99).session("UTF8")).rejects.toThrow(
    /PostgreSQL 99 server programs.*SPLITGUARD_PG_BIN/,
  );
});
