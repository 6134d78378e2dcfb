import { existsSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import {
  createLedgerTable,
  Lab,
  postgresBinDir,
  repositoryDir,
  startEtcd,
  startLedger,
  startShard,
} from "../../lab/index.ts";
import { SNAPSHOT_SQL } from "../../src/recovery/postgres/catalog/snapshot.ts";
import { extract, rewind, startAsStandby, startPair } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const SCRIPT = readFileSync(join(repositoryDir, "deploy/hooks/rewind-guard"), "utf8");

/** The set-up that the manual describes: links to the real programs, and the guard under pg_rewind's name. */
function installGuard(version?: number): string {
  const [real, dir] = [postgresBinDir(version), lab.mkdir(lab.uniqueName("bin"))];
  for (const name of readdirSync(real)) if (name !== "pg_rewind") symlinkSync(join(real, name), join(dir, name));
  return lab.write(join(dir.slice(lab.dir.length), "pg_rewind"), SCRIPT, { mode: 0o755 });
}

const UNSET = { SPLITGUARD_PG_BIN: "" };

function bundlesBeside(dataDir: string): string[] {
  const root = join(dirname(dataDir), "splitguard-evidence");
  return existsSync(root) ? readdirSync(root).map((name) => join(root, name)) : [];
}

test("the guard reads the catalog with the same query as preserve", () => {
  expect(SCRIPT).toContain(SNAPSHOT_SQL);
});

test("--help and --version reach the real program, and the guard never runs itself", async () => {
  const guard = installGuard();
  expect((await lab.run([guard, "--version"], { env: UNSET })).stdout).toMatch(/^pg_rewind \(PostgreSQL\)/);
  expect((await lab.run([guard, "--help"], { env: UNSET })).stdout).toContain("--source-server");
  const looped = await lab.run([guard, "--help"], { env: { SPLITGUARD_PG_BIN: dirname(guard) }, reject: false });
  expect(looped).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("the real pg_rewind is not in") });
});

test("S8: after a crash the guard refuses until it can copy, then saves the lost rows and rewinds", async () => {
  const database = "it's a=b";
  const pair = await startPair(lab, { version: 18 }, async (loser) => {
    await loser.query(`CREATE DATABASE "${database}"`);
    const setup = `CREATE TABLE t (id int PRIMARY KEY, v numeric); INSERT INTO t VALUES (1, 1.5), (2, 2.5);
      CREATE TABLE changed (id int, v text)`;
    await loser.query(setup, [], { database });
  });
  const { loser, survivor } = pair;
  await pair.split();
  // Both sides give the next ids to different things.
  await survivor.query(
    "CREATE TABLE theirs (x text); ALTER TABLE t ADD extra int DEFAULT 7; ALTER TABLE changed DROP v",
    [],
    { database },
  );
  for (const sql of [
    "CREATE TABLE ours (n int8); INSERT INTO ours VALUES (8)",
    "UPDATE t SET v = 9.75 WHERE id = 1; DELETE FROM t WHERE id = 2",
    "INSERT INTO changed VALUES (1, 'dropped over there')",
  ]) {
    await loser.query(sql, [], { database });
  }
  await loser.crash();

  const guard = installGuard(18);
  const control = () => readFileSync(join(loser.dataDir, "global/pg_control"));
  const untouched = control();
  for (const dir of [join(guard, "below-a-file"), join(loser.dataDir, "evidence")]) {
    const refused = await rewind(pair, guard, { ...UNSET, SPLITGUARD_EVIDENCE_DIR: dir });
    expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(dir) });
    expect(control()).toEqual(untouched);
  }

  expect(await rewind(pair, guard, UNSET)).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("Done!") });
  await startAsStandby(pair);
  expect(await loser.value("SELECT count(*)::int FROM t", [], { database })).toBe(2);
  const [bundle] = bundlesBeside(loser.dataDir);
  expect(statSync(bundle).mode & 0o777).toBe(0o700);
  const { rows, gaps, transactions, acknowledgementUnknown } = await extract(bundle);
  expect(rows).toEqual([
    { table: "ours", op: "insert", before: null, after: { n: "8" } },
    { table: "t", op: "update", before: { id: "1", v: "1.5" }, after: { id: "1", v: "9.75" } },
    { table: "t", op: "delete", before: { id: "2", v: "2.5" }, after: null },
    { table: "changed", op: "insert", before: null, after: { id: "1" } },
  ]);
  expect(gaps.map(({ kind, table }) => `${kind} ${table}`)).toEqual(["ddl public.ours", "undecodable public.changed"]);
  expect(transactions.map(({ incomplete }) => incomplete)).toEqual([true, false, true]);
  expect(acknowledgementUnknown).toBe(false);
  await pair.stop();
});

test("S8: without wal_keep_size, --check fails and recycled WAL reads as a gap", async () => {
  const pair = await startPair(lab, {}, (loser) => loser.query("CREATE TABLE t (id int)"));
  const { loser } = pair;
  const guard = installGuard();
  const check = () =>
    lab.run(
      [
        guard,
        "--check",
        "-D",
        loser.dataDir,
        "--source-server",
        `host=${loser.socketDir} port=${loser.port} user=postgres`,
      ],
      { env: UNSET, unprivileged: true, reject: false },
    );
  expect(await check()).toMatchObject({ exitCode: 0 });
  await pair.split();
  loser.configure({ wal_keep_size: 0 });
  expect(await check()).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("wal_keep_size is 0 MB") });

  await loser.query("INSERT INTO t SELECT generate_series(1, 50000)");
  await loser.crash();
  await loser.start();
  await loser.stop();
  await rewind(pair, guard, UNSET);
  const { kinds, rows, commits } = await extract(bundlesBeside(loser.dataDir)[0]);
  expect(kinds).toContain("missing-log");
  expect(rows).toEqual([]);
  expect(Object.values(commits)).not.toContain(0);
  await pair.stop();
});

test("a database that is read-only by default does not block the guard under Patroni's connection string", async () => {
  const pair = await startPair(lab, {}, async (loser) => {
    await loser.query("CREATE DATABASE archive");
    await loser.query("ALTER DATABASE archive SET default_transaction_read_only = on");
  });
  const { dataDir, socketDir, port } = pair.loser;
  const source = `host=${socketDir} port=${port} user=postgres target_session_attrs=read-write`;
  const checked = await lab.run([installGuard(), "--check", "-D", dataDir, "--source-server", source], {
    env: { ...UNSET, SPLITGUARD_EVIDENCE_DIR: `${dataDir}-evidence` },
    unprivileged: true,
    reject: false,
  });
  expect(checked).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("ready") });
  await pair.stop();
});

test("S8: under Patroni, a crashed leader's unreplicated commits survive its rewind", async () => {
  const etcd = await startEtcd(lab, { members: 1 });
  const guarded = { config: { postgresql: { bin_dir: dirname(installGuard()) } }, env: UNSET };
  const shard = await startShard(lab, { etcd, nodes: [guarded, {}], settings: { wal_keep_size: "1GB" } });
  const [old, next] = shard.nodes;
  await createLedgerTable(old.postgres);
  await next.postgres.catchUp(old.postgres);
  const sender = await old.postgres.value<number>("SELECT pid FROM pg_stat_replication");
  process.kill(sender, "SIGSTOP");
  const ledger = await startLedger(old.postgres);
  await ledger.waitForAcks(30);
  await ledger.stop();
  await old.kill();
  process.kill(sender, "SIGKILL");
  await old.postgres.crash();
  await shard.leader({ not: old });
  await old.start();
  await shard.waitHealthy();

  const lost = await ledger.lost(next.postgres);
  expect(lost.length).toBeGreaterThanOrEqual(30);
  const { rows, gaps } = await extract(bundlesBeside(old.postgres.dataDir)[0]);
  expect(gaps).toEqual([]);
  expect(rows.map(({ after }) => Number(after.id))).toEqual(lost);
});
