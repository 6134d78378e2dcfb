import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { postgresRecovery } from "../../src/recovery/postgres/index.ts";
import { extract, startPair } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const ROWS = 170_000;

test("rows stay exact once the tuples that were taken from page images no longer fit in memory", async () => {
  const pair = await startPair(lab, { initdbArgs: [] }, async (loser) => {
    await loser.query("CREATE TABLE t (id int, n int, pad text)");
    await loser.query("INSERT INTO t SELECT g, 0, lpad(g::text, 400, 'x') FROM generate_series(1, 100000) g");
    await loser.query("CHECKPOINT");
  });
  await pair.split();
  // The first statement logs every page, so all the other rows wait for the second.
  await pair.loser.query("DELETE FROM t WHERE id % 10 = 0");
  await pair.loser.query("DELETE FROM t");
  await pair.preserve();
  await pair.stop();

  const ids = new Set<string>();
  const gaps = [];
  const transaction = async ({ changes }) => {
    for (const { before } of changes) if (before.pad === before.id.padStart(400, "x")) ids.add(before.id);
  };
  await postgresRecovery.extract(pair.bundleDir, { transaction, gap: (gap) => gaps.push(gap) }, () => {});
  expect([ids.size, gaps]).toEqual([100_000, []]);
});

test("long rows that stay in the log are exact through a chain of updates", async () => {
  const pair = await startPair(lab, {}, async (loser) => {
    await loser.query("CREATE TABLE t (head text, n int, tail text) WITH (fillfactor = 10)");
    await loser.query("INSERT INTO t VALUES (repeat('h', 400), 0, repeat('t', 400)); CHECKPOINT");
  });
  await pair.split();
  // This logs the page, so the updates log only the bytes that they change.
  await pair.loser.query("SELECT FROM t FOR UPDATE");
  for (let n = 1; n <= 3; n++) await pair.loser.query(`UPDATE t SET n = ${n}`);
  await pair.preserve();
  await pair.stop();

  const row = (n: number) => ({ head: "h".repeat(400), n: `${n}`, tail: "t".repeat(400) });
  expect((await extract(pair.bundleDir)).rows).toEqual(
    [1, 2, 3].map((n) => ({ table: "t", op: "update", before: row(n - 1), after: row(n) })),
  );
});

test("rows stay exact once their tuples and page lists no longer fit in memory", async () => {
  const pair = await startPair(lab, { initdbArgs: [] }, (loser) =>
    loser.query("CREATE TABLE t (id int, n int, pad text)"),
  );
  await pair.split();
  // 18 rows a page, on more pages and in more bytes than the decoder keeps.
  await pair.loser.query(`INSERT INTO t SELECT g, 0, lpad(g::text, 400, 'x') FROM generate_series(1, ${ROWS}) g`);
  await pair.loser.query("UPDATE t SET n = id WHERE id % 50 = 0");
  await pair.preserve();
  await pair.stop();

  const counts = { insert: 0, update: 0, wrong: 0, gaps: 0 };
  const isRight = (row, n: string) => row.n === n && row.pad === row.id.padStart(400, "x");
  const transaction = async ({ changes }) => {
    for (const { op, before, after } of changes) {
      counts[op]++;
      const right = op === "insert" ? isRight(after, "0") : isRight(before, "0") && isRight(after, before.id);
      if (!right) counts.wrong++;
    }
  };
  await postgresRecovery.extract(pair.bundleDir, { transaction, gap: () => counts.gaps++ }, () => {});
  expect(counts).toEqual({ insert: ROWS, update: ROWS / 50, wrong: 0, gaps: 0 });
});
