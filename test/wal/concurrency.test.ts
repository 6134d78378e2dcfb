import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { startPair, textSession } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());

/** Clients collide on a few keys. The slow index expression widens the moment in which an upsert loses its race. */
const SCHEMA = `
  CREATE FUNCTION slowly(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN id; END';
  CREATE TABLE t (id int NOT NULL, n int, note text); CREATE UNIQUE INDEX ON t (slowly(id));
  INSERT INTO t VALUES (1, 0, 'shared')`;

const SCRIPTS = {
  upsert: "INSERT INTO t VALUES (:id, 0, repeat(:id::text, 200)) ON CONFLICT (slowly(id)) DO UPDATE SET n = t.n + 1;",
  delete: "DELETE FROM t WHERE id = :id;",
  abort: "BEGIN;\nUPDATE t SET n = -1, note = NULL WHERE id = :id;\nROLLBACK;",
  lock: "SELECT FROM t WHERE id = :id FOR KEY SHARE;",
  vacuum: "VACUUM (SKIP_LOCKED) t;",
};

test("under racing upserts, deletes and vacuums, each old row follows from the last, and the sum is the loser's table", async () => {
  const pair = await startPair(lab, {}, (loser) => loser.query(SCHEMA));
  await pair.split();
  const scripts = Object.entries(SCRIPTS).map(([name, sql]) => {
    const path = lab.write(`${name}.sql`, `\\set id random(1, 3)\n${sql}\n`);
    return `--file=${path}@${{ upsert: 10, delete: 8 }[name] ?? 1}`;
  });
  await pair.loser.tool("pgbench", "-n", "-c8", "-t150", "--random-seed=1", ...scripts);
  await pair.preserve();
  const { rows, gaps } = await pair.extract();
  expect(gaps).toEqual([]);
  expect(rows.length).toBeGreaterThan(500);

  const table = new Map([["1", { id: "1", n: "0", note: "shared" }]]);
  for (const { before, after } of rows) {
    const { id } = before ?? after;
    expect(table.get(id) ?? null).toEqual(before);
    if (after) table.set(id, after);
    else table.delete(id);
  }
  const final = await (await textSession(pair.loser)).query("SELECT * FROM t");
  expect(table).toEqual(new Map(final.rows.map((row) => [row.id, row])));
  await pair.stop();
});
