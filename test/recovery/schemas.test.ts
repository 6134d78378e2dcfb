import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { withRecovery } from "../../src/core/reconcile-results.ts";
import { commitEach, split } from "./split.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const SCHEMA = `
  CREATE TYPE pair AS (a int, b text);
  CREATE TABLE paired (k pair PRIMARY KEY, v int); INSERT INTO paired VALUES ('(1,x)', 0), ('(2,)', 0);
  CREATE SCHEMA extensions; GRANT USAGE ON SCHEMA extensions TO PUBLIC; CREATE EXTENSION ltree SCHEMA extensions;
  CREATE TABLE paths (k extensions.ltree PRIMARY KEY, v int); INSERT INTO paths VALUES ('a.b', 0);
  CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN felt AS mood;
  CREATE TABLE moods (k felt PRIMARY KEY, v int); INSERT INTO moods VALUES ('calm', 0);
  CREATE TABLE bookings (id int PRIMARY KEY, nights int4range, EXCLUDE USING gist (nights WITH &&) DEFERRABLE);
  CREATE TABLE widened (v numeric(10, 2)); CREATE TABLE narrowed (v numeric(10, 4));
  CREATE TABLE reloaded (v int); CREATE TABLE blue (v int); CREATE TABLE green (v int); CREATE TABLE granted (v int);
  CREATE TABLE touched (id serial PRIMARY KEY, v int); INSERT INTO touched VALUES (90000, 0);
  CREATE TABLE chosen (id serial PRIMARY KEY);
  CREATE SEQUENCE thousands; CREATE TABLE sharded (id int8 PRIMARY KEY DEFAULT nextval('thousands') * 1000 + 7);
  ALTER SEQUENCE thousands OWNED BY sharded.id;
  CREATE TABLE counters (id int PRIMARY KEY, n int); INSERT INTO counters VALUES (1, 0)`;

let pair: Awaited<ReturnType<typeof split>>;
let compared: Awaited<ReturnType<typeof pair.recover>>;
let unchecked: typeof compared;
let outcome: Awaited<ReturnType<typeof compared.apply>>;

beforeAll(async () => {
  pair = await split(lab, (primary) => primary.query(SCHEMA));
  await commitEach(pair.loser, [
    "UPDATE paired SET v = 1",
    "UPDATE paths SET v = 1",
    "UPDATE moods SET v = 1",
    "INSERT INTO bookings VALUES (1, '[1,5)')",
    "ALTER TABLE widened ALTER v TYPE numeric(12, 4)",
    "INSERT INTO widened VALUES (1.2345)",
    "INSERT INTO narrowed VALUES (1.2345)",
    "DROP TABLE reloaded; CREATE TABLE reloaded (v int)",
    "INSERT INTO reloaded VALUES (1)",
    "ALTER TABLE blue RENAME TO spare; ALTER TABLE green RENAME TO blue; ALTER TABLE spare RENAME TO green",
    "INSERT INTO blue VALUES (1)",
    "INSERT INTO green VALUES (1)",
    "GRANT SELECT ON granted TO PUBLIC",
    "INSERT INTO granted VALUES (1)",
    "UPDATE touched SET v = 1",
    "INSERT INTO chosen VALUES (2147483647), (DEFAULT), (DEFAULT)",
    "INSERT INTO sharded DEFAULT VALUES",
    "UPDATE counters SET n = n + 1",
  ]);
  await commitEach(pair.survivor, [
    "INSERT INTO bookings VALUES (2, '[2,3)')",
    "ALTER TABLE narrowed ALTER v TYPE numeric(10, 2)",
    "UPDATE counters SET n = n + 1",
  ]);
  await pair.preserve();
  unchecked = await pair.recover({ compare: false });
  compared = await pair.recover();
  outcome = await compared.apply();
});

const statusOf = (table: string, { rows } = compared) => rows.find((row) => row.table === `public.${table}`).status;
const count = (from: string) => pair.survivor.value(`SELECT count(*)::int FROM ${from}`);

test("keys of a composite type, or of an extension off the search path, are replayed", async () => {
  expect([await count("paired WHERE v = 1"), await count("paths WHERE v = 1")]).toEqual([2, 1]);
});

test("a key with no equality holds back its own transaction, and no other", () => {
  expect(outcome.reasons).toEqual([expect.objectContaining({ reason: expect.stringContaining("felt") })]);
});

test("a replay never breaks a deferrable exclusion constraint", async () => {
  expect([statusOf("bookings"), statusOf("bookings", unchecked)]).toEqual(["held", "held"]);
  expect(await count("bookings")).toBe(1);
});

test("a value is never rounded into a column that has another type on the survivor", async () => {
  expect([statusOf("widened"), statusOf("narrowed"), statusOf("widened", unchecked)]).toEqual(["held", "held", "held"]);
  expect([await count("widened"), await count("narrowed")]).toEqual([0, 0]);
});

test("rows are held when their table's name has passed to another table, but not after other DDL", () => {
  const tables = ["reloaded", "blue", "green", "granted"];
  expect(tables.map((table) => statusOf(table))).toEqual(["held", "held", "held", "clean"]);
});

test("a sequence follows the ids that it gave out, and no others", async () => {
  const next = (sequence: string) => pair.survivor.value("SELECT nextval($1)::int", [sequence]);
  expect([await next("touched_id_seq"), await next("chosen_id_seq"), await next("thousands")]).toEqual([1, 3, 1]);
});

test("an increment that both sides made stays outstanding, unlike an update that was replayed", async () => {
  const { summary } = await pair.recover();
  expect([statusOf("counters"), summary.coinciding]).toEqual(["same", 1]);
  const { total, same } = summary.transactions;
  expect(withRecovery({ gaps: [] }, summary, "").outstanding.transactions).toBe(total - same + 1);
});
