import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { markFenced, rewind, startPair, textSession } from "./support.ts";
import { runWorkload, SCHEMA, withoutUnchanged } from "./workload.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test.each([
  { version: 15, settings: { wal_compression: "off" } },
  { version: 16, settings: { wal_compression: "pglz" } },
  { version: 17, settings: { wal_compression: "zstd", wal_level: "logical" } },
  { version: 18, settings: { wal_compression: "lz4" } },
])(
  "PostgreSQL $version: every committed row and no aborted one comes back after a rewind",
  async ({ version, settings }) => {
    const pair = await startPair(lab, { version, settings }, async (loser) => {
      // conda-forge builds PostgreSQL 16 without lz4.
      await loser.query(version === 16 ? SCHEMA.replace("COMPRESSION lz4", "") : SCHEMA);
      await loser.query("CREATE DATABASE bench");
      await loser.tool("pgbench", "-i", "-I", "dtp", "bench");
      const fill = `INSERT INTO pgbench_branches VALUES (1, 0); INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
      INSERT INTO pgbench_accounts SELECT generate_series(1, 2000), 1, 0, ''`;
      await loser.query(fill, [], { database: "bench" });
    });
    const { loser } = pair;
    const client = await textSession(loser);
    await runWorkload(client, version, 15);
    await pair.split();

    const ledger = await runWorkload(client, 100 + version, 80);
    const script = lab.write("transfer.sql", TRANSFER);
    await loser.tool("pgbench", "-n", "-c3", "-t100", `--random-seed=${version}`, "-f", script, "bench");
    const history = await (await textSession(loser, "bench")).query("SELECT xmin, * FROM pgbench_history");
    await markFenced(loser);
    const preserved = await pair.preserve();
    expect(preserved).toMatchObject({
      gaps: [],
      provisional: false,
      commits: { loser: ledger.size + 300, survivor: 0 },
    });
    await loser.stop();
    expect((await rewind(pair)).exitCode).toBe(0);

    const { transactions, gaps } = await pair.extract();
    expect(gaps).toEqual([]);
    const random = transactions.filter(({ database }) => database === "postgres");
    expect(random.map(({ id }) => id)).toEqual([...ledger.keys()]);
    for (const { id, changes } of random) {
      const found = changes.map(({ op, before, after }) => ({ op, before, after }));
      expect(found).toEqual(ledger.get(id).map((row, i) => withoutUnchanged(row, found[i])));
    }
    expect(random[0].changes[0].table).toMatchObject({ schema: "public", name: "wide", key: ["id"] });

    const transfers = new Map(
      transactions.filter(({ database }) => database === "bench").map(({ id, changes }) => [id, changes]),
    );
    expect(transfers.size).toBe(300);
    for (const { xmin, ...row } of history.rows) {
      const [account, teller, branch, inserted] = transfers.get(xmin);
      expect(inserted.after).toEqual(row);
      expect(account.after.aid).toBe(row.aid);
      for (const [change, balance] of [
        [account, "abalance"],
        [teller, "tbalance"],
        [branch, "bbalance"],
      ]) {
        expect(change.after[balance] - change.before[balance]).toBe(Number(row.delta));
      }
    }

    const last = random.at(-1);
    const waldump = [join(loser.binDir, "pg_waldump"), "-p", join(pair.bundleDir, "wal"), "-t1", "-s", preserved.fork];
    expect((await lab.run([...waldump, "-r", "Transaction"], { reject: false })).stdout).toContain(
      last.position.split("/")[1],
    );
    await pair.stop();
  },
);

/** pgbench's own transaction, on a table small enough to fill quickly. */
const TRANSFER = `\\set aid random(1, 2000)
\\set tid random(1, 10)
\\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, 1, :aid, :delta, CURRENT_TIMESTAMP);
END;
`;
