import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { commitEach, contents, split, tables } from "./split.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const ODD_TEXT = "it's $$ \\ :rehearse\n\n\\q\r\n-- */ </td><script>alert(1)</script> é 🐘";
const ODD_NAME = "o\"d'd $$\n\n\\q <b>";
const ODD_DATABASE = "second = 'db' \\ \"é\"";
const [text, name] = [pg.escapeLiteral(ODD_TEXT), pg.escapeIdentifier(ODD_NAME)];

describe.each([
  { how: "psql, from a script that was never compared", compare: false },
  { how: "splitguard, after comparing", compare: true },
])("a replay by $how", ({ compare }) => {
  const replay = (out) => (compare ? out.apply() : out.psql());

  test("makes an untouched survivor equal to the loser, and changes nothing the second time", async () => {
    const pair = await split(lab, async (primary) => {
      await primary.query(`CREATE DATABASE ${pg.escapeIdentifier(ODD_DATABASE)}`);
      await commitEach(primary, ["CREATE TABLE notes (id serial PRIMARY KEY, body text)"], ODD_DATABASE);
      await primary.query(`
        CREATE TABLE items (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED,
          flag bool, code char(4), doc json, spot point, at timestamptz, ratio float8, bytes bytea, net inet, big text);
        ALTER TABLE items ALTER big SET STORAGE EXTERNAL, ENABLE ROW LEVEL SECURITY;
        INSERT INTO items (n, flag, code, doc, spot, at, ratio, bytes, net, big)
          VALUES (0, true, 'a', '{"a":  1}', '(1,2)', now(), 0.1::float8 + 0.2, '\\x00ff', '10.0.0.1', repeat('x', 9000));
        CREATE TABLE log (line text); INSERT INTO log VALUES ('twin'), ('twin'), ('twin'), (NULL), ('');
        CREATE TABLE audit (what text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER noted AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TABLE owners (id serial PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE owners_all PARTITION OF owners DEFAULT;
        CREATE TABLE pets (id int PRIMARY KEY, owner int REFERENCES owners ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO owners VALUES (DEFAULT), (DEFAULT); INSERT INTO pets VALUES (1, 1), (2, 2);
        CREATE TABLE ${name} (${name} text PRIMARY KEY, found text, n serial);
        ALTER ROLE replayer SET TimeZone = 'Asia/Tokyo'; ALTER ROLE replayer SET DateStyle = 'SQL, DMY'`);
    });
    await commitEach(pair.loser, [
      ...Array(5).fill("UPDATE items SET n = n + 1"),
      "UPDATE items SET n = 0",
      "UPDATE items SET n = n",
      "INSERT INTO items (n) VALUES (7), (8)",
      "DELETE FROM items WHERE n = 7",
      "INSERT INTO items (n) VALUES (9); DELETE FROM items WHERE n = 9",
      "INSERT INTO log VALUES ('new'), ('new'), ('brief')",
      "DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log WHERE line = 'twin') OR line = 'brief'",
      "UPDATE log SET line = 'was null' WHERE line IS NULL",
      "DELETE FROM owners WHERE id = 1",
      "UPDATE owners SET id = 0 WHERE id = 2",
      "INSERT INTO owners VALUES (DEFAULT); INSERT INTO pets VALUES (3, 3)",
      `SELECT setval(pg_get_serial_sequence(${pg.escapeLiteral(name)}, 'n'), 5000000)`,
      `INSERT INTO ${name} VALUES (${text}, ${text})`,
      `UPDATE ${name} SET found = found || '$'`,
      "BEGIN; INSERT INTO log VALUES ('aborted'); ROLLBACK",
    ]);
    await commitEach(pair.loser, ["INSERT INTO notes (body) VALUES ('elsewhere')"], ODD_DATABASE);
    await pair.preserve();
    const untouched = await contents(pair.survivor);

    const out = await pair.recover({ compare, rehearse: true });
    expect(out.summary).toMatchObject({ complete: true, gaps: [] });
    expect(new Set(out.rows.map(({ status }) => status))).toEqual(new Set([compare ? "clean" : "unchecked"]));
    if (compare) expect(out.summary.rehearsal).toMatchObject({ applied: out.summary.transactions.total, held: 0 });
    else await out.psql("-v", "rehearse=on");
    expect(await contents(pair.survivor)).toEqual(untouched);

    await replay(out);
    for (const database of ["postgres", ODD_DATABASE]) {
      expect(await tables(pair.survivor, database)).toEqual(await tables(pair.loser, database));
    }
    const replayed = await contents(pair.survivor);
    await out.psql();
    expect(await out.apply()).toMatchObject({ applied: 0, held: 0, already: out.summary.transactions.total });
    expect(await contents(pair.survivor)).toEqual(replayed);
    expect((await pair.recover()).summary.rows.same).toBe(out.rows.length);

    expect(await pair.survivor.value("INSERT INTO items (n) VALUES (0) RETURNING id")).toBeGreaterThan(4);
    expect(await pair.survivor.value("INSERT INTO owners VALUES (DEFAULT) RETURNING id")).toBeGreaterThan(3);
    expect(await pair.survivor.value(`INSERT INTO ${name} VALUES ('') RETURNING n`)).toBeGreaterThan(5_000_001);
    await Promise.all([pair.loser.stop(), pair.survivor.stop()]);
  });

  describe("when both sides wrote (S10)", () => {
    let pair: Awaited<ReturnType<typeof split>>;
    let out: Awaited<ReturnType<typeof pair.recover>>;
    beforeAll(async () => {
      pair = await split(lab, (primary) =>
        primary.query(`
          CREATE TABLE accounts (id int PRIMARY KEY, balance int); INSERT INTO accounts SELECT generate_series(1, 12), 100;
          CREATE TABLE customers (id serial PRIMARY KEY, email text UNIQUE);
          INSERT INTO customers (email) VALUES ('leaves on the survivor'), ('leaves on the loser');
          CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers);
          CREATE TABLE seats (id int PRIMARY KEY, seat int UNIQUE DEFERRABLE);
          CREATE TABLE watched (id int PRIMARY KEY);
          CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
          CREATE TRIGGER always AFTER INSERT ON watched EXECUTE FUNCTION nothing();
          ALTER TABLE watched ENABLE ALWAYS TRIGGER always`),
      );
      const move = (from: number, to: number, amount: number) =>
        `UPDATE accounts SET balance = balance - ${amount} WHERE id = ${from}; UPDATE accounts SET balance = balance + ${amount} WHERE id = ${to}`;
      await commitEach(pair.survivor, [
        move(1, 12, 5),
        move(7, 9, 10),
        `INSERT INTO customers (email) VALUES (${text})`,
        "INSERT INTO customers VALUES (50, 'taken')",
        "DELETE FROM customers WHERE id = 1",
        "INSERT INTO orders VALUES (90, 2)",
        "INSERT INTO seats VALUES (1, 1)",
        "INSERT INTO accounts VALUES (20, 0)",
      ]);
      await commitEach(pair.loser, [
        move(1, 2, 10),
        move(2, 3, 1),
        // It finds account 3 as the survivor has it, and still builds on the held transfer.
        "UPDATE accounts SET balance = 100 WHERE id = 3",
        move(3, 4, 1),
        move(5, 6, 30),
        move(7, 8, 10),
        "INSERT INTO customers (email) VALUES ('same id, another person')",
        "INSERT INTO orders VALUES (1, 3)",
        "INSERT INTO customers (email) VALUES ('taken')",
        "INSERT INTO orders VALUES (2, 1)",
        "DELETE FROM orders WHERE id = 2; DELETE FROM customers WHERE id = 1",
        "INSERT INTO customers (email) VALUES ('fine')",
        "INSERT INTO orders VALUES (3, 5)",
        "DELETE FROM customers WHERE id = 2",
        "INSERT INTO seats VALUES (2, 1)",
        "INSERT INTO watched VALUES (1)",
        "INSERT INTO accounts VALUES (20, 0)",
      ]);
      await pair.preserve();
      out = await pair.recover({ compare });
      return () => Promise.all([pair.loser.stop(), pair.survivor.stop()]);
    });

    test("labels every row", () => {
      const expected =
        `conflict held | held held | held | held held | clean clean | same held | conflict | held | conflict
        | conflict | held same | clean | clean | conflict | conflict | held | same`.split(/[\s|]+/);
      const unchecked = expected.map((_, place) => (place === expected.length - 2 ? "held" : "unchecked"));
      expect(out.rows.map(({ status }) => status)).toEqual(compare ? expected : unchecked);
    });

    test("applies only what neither conflicts nor depends on a conflict", async () => {
      const before = await tables(pair.survivor);
      await replay(out);
      const after = await tables(pair.survivor);
      const added = Object.keys(after).flatMap((table) =>
        after[table].filter((row) => !before[table].includes(row)).map((row) => table + row),
      );
      expect(added.sort()).toEqual(["accounts(5,70)", "accounts(6,130)", "customers(5,fine)", "orders(3,5)"]);
      expect(after.customers).toHaveLength(before.customers.length + 1);
      expect(await pair.survivor.value("SELECT sum(balance)::int FROM accounts")).toBe(1200);
      await replay(out);
      expect(await tables(pair.survivor)).toEqual(after);
    });

    test("writes four private files, and shows users' text as text", () => {
      const files = readdirSync(out.outDir).map((file) => [file, statSync(join(out.outDir, file)).mode & 0o777]);
      expect(files).toEqual(["replay.sql", "report.html", "rows.jsonl", "summary.json"].map((file) => [file, 0o600]));
      const report = readFileSync(join(out.outDir, "report.html"), "utf8");
      expect(report).not.toContain("<script");
      expect(report.includes("&#60;script&#62;alert(1)")).toBe(compare);
    });
  });
});

test("pgbench's balances still add up after a replay onto a survivor that ran it too", async () => {
  const pair = await split(lab, (primary) => primary.tool("pgbench", "-i", "-s", "2", "-q"));
  const history = () => pair.survivor.value<number>("SELECT count(*)::int FROM pgbench_history");
  await pair.loser.tool("pgbench", "-n", "-c", "2", "-t", "400");
  await pair.preserve();
  expect((await pair.recover()).summary.transactions).toMatchObject({ total: 800, clean: 800 });

  // The survivor changes one account that the loser reached late, so its transaction and its followers are held.
  const late = await pair.loser.value(`SELECT aid FROM pgbench_history GROUP BY aid
    ORDER BY min(mtime) DESC OFFSET 100 LIMIT 1`);
  await pair.survivor.query(`UPDATE pgbench_accounts SET filler = 'changed' WHERE aid = ${late}`);
  const out = await pair.recover();
  const { clean, conflict, held } = out.summary.transactions;
  expect({ conflict, total: clean + conflict + held }).toEqual({ conflict: 1, total: 800 });
  expect(clean).toBeGreaterThan(600);
  expect(await out.apply()).toMatchObject({ applied: clean, held: 0 });
  expect(await history()).toBe(clean);
  const totals = `SELECT count(DISTINCT sum)::int FROM (SELECT sum(abalance) FROM pgbench_accounts
    UNION ALL SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
    UNION ALL SELECT sum(delta) FROM pgbench_history) sums`;
  expect(await pair.survivor.value(totals)).toBe(1);

  await pair.survivor.query(`UPDATE pgbench_accounts SET filler = '' WHERE aid = ${late}`);
  expect(await (await pair.recover()).apply()).toMatchObject({ applied: 800 - clean, held: 0 });
  expect(await history()).toBe(800);
  expect(await pair.survivor.value(totals)).toBe(1);
});

test("a transaction that arrives in parts is replayed whole, or held whole", async () => {
  const pair = await split(lab, (primary) =>
    primary.query(`CREATE TABLE parents (id int PRIMARY KEY);
      CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED)`),
  );
  await commitEach(pair.loser, [
    "INSERT INTO children SELECT generate_series(1, 21000), 1; INSERT INTO parents VALUES (1)",
    "DELETE FROM children WHERE id = 1",
  ]);
  await pair.preserve();
  await pair.survivor.query("INSERT INTO children VALUES (21000, NULL)");
  const held = await pair.recover();
  expect(held.summary.rows).toMatchObject({ total: 21002, conflict: 1, held: 21001 });
  expect(held.summary.transactions).toMatchObject({ total: 2, conflict: 1, held: 1 });
  const unchecked = await pair.recover({ compare: false });
  expect(await unchecked.apply()).toMatchObject({ applied: 0, held: 2 });
  await pair.survivor.query("DELETE FROM children");
  await unchecked.psql();
  expect(await tables(pair.survivor)).toEqual(await tables(pair.loser));
});

test("rows that follow a TRUNCATE, or that need a lost column, are held", async () => {
  const pair = await split(lab, (primary) =>
    primary.query(
      "CREATE TABLE prices (n int); INSERT INTO prices VALUES (1); CREATE TABLE notes (id int PRIMARY KEY)",
    ),
  );
  await commitEach(pair.loser, [
    "INSERT INTO notes VALUES (1)",
    "TRUNCATE prices",
    "INSERT INTO prices VALUES (2)",
    "ALTER TABLE notes ADD body text",
    "INSERT INTO notes VALUES (2, 'new')",
  ]);
  await pair.preserve();
  const out = await pair.recover();
  expect(out.summary.complete).toBe(false);
  expect(out.rows.map(({ status }) => status)).toEqual(["clean", "held", "held"]);
  await out.psql();
  expect(await tables(pair.survivor)).toEqual({ notes: ["(1)"], prices: ["(1)"] });
});
