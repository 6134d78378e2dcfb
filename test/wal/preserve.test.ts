import { cpSync, existsSync, readdirSync, statSync } from "node:fs";
import { statfs } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { Lab, type Postgres, type PostgresOptions, startLedger, waitFor } from "../../lab/index.ts";
import { readManifest } from "../../src/recovery/manifest.ts";
import { extract, flush, markFenced, preserve, rewind, startAsStandby, startPair } from "./support.ts";

vi.mock("node:fs/promises", { spy: true });

const lab = new Lab();
afterAll(() => lab.stop());

const start = (options?: PostgresOptions) =>
  startPair(lab, options, (loser) =>
    loser.query("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'shared')"),
  );

async function write(server: Postgres, ...ids: number[]) {
  for (const id of ids) await server.query(`SET synchronous_commit = local; INSERT INTO t VALUES (${id})`);
}

/** Moves the log on by whole segments. */
async function advance(server: Postgres, segments: number) {
  for (let i = 0; i < segments; i++)
    await server.query("SELECT pg_logical_emit_message(false, 'x', ''); SELECT pg_switch_wal()");
}

const ids = ({ rows }) => rows.map(({ after }) => Number(after.id));

test("S3, S10: on one timeline the fork is found by records, and both sides' commits are counted and saved", async () => {
  const pair = await start();
  const { loser, survivor, bundleDir } = pair;
  await write(loser, 1);
  await survivor.catchUp(loser);
  await survivor.restartWithoutStandbySignal();
  await write(loser, 2, 3);
  await write(survivor, 102);
  await Promise.all([advance(loser, 3), advance(survivor, 4)]);
  await write(loser, 4);
  await write(survivor, 103);
  await survivor.query("ANALYZE t");

  expect(await pair.preserve()).toMatchObject({ commits: { loser: 3, survivor: 2 }, gaps: [], provisional: true });
  expect(await pair.extract()).toSatisfy((found) => `${ids(found)}` === "2,3,4" && found.gaps.length === 0);
  expect(readdirSync(join(bundleDir, "survivor-wal")).length).toBeGreaterThanOrEqual(5);
  for (const name of ["", ...readdirSync(bundleDir, { recursive: true, encoding: "utf8" })]) {
    const stats = statSync(join(bundleDir, name));
    expect(stats.mode & 0o777, name).toBe(stats.isDirectory() ? 0o700 : 0o600);
  }
  await pair.stop();
});

test("S3: two standbys promoted at one position have equal histories, and their fork is still found", async () => {
  const pair = await start();
  const { loser: origin, survivor } = pair;
  const twin = await origin.addStandby();
  await origin.stop();
  await Promise.all([survivor.promote(), twin.promote()]);
  await write(twin, 1, 2);
  await write(survivor, 101);
  expect(await preserve(pair.bundleDir, twin, survivor)).toMatchObject({
    commits: { loser: 2, survivor: 1 },
    gaps: [],
  });
  expect(ids(await pair.extract())).toEqual([1, 2]);
  await Promise.all([twin.crash(), survivor.crash()]);
});

test("S8: a capture under load before the promotion is topped up, and outlasts a stop and a rewind", async () => {
  const pair = await start({ initdbArgs: [] });
  const { loser, survivor } = pair;
  const ledger = await startLedger(loser, { clients: 2, stubborn: true });
  await survivor.catchUp(loser);
  expect(await pair.preserve()).toMatchObject({ provisional: true, gaps: [] });
  await survivor.promote();
  await ledger.waitForAcks(20);
  expect(await pair.preserve()).toMatchObject({ provisional: true, gaps: [] });
  await ledger.waitForAcks(20);
  await ledger.stop();
  await markFenced(loser);
  const lost = await ledger.lost(survivor);
  const final = await pair.preserve();
  expect(final).toMatchObject({ provisional: false, gaps: [], commits: { loser: lost.length } });

  await loser.stop();
  expect(await pair.preserve()).toMatchObject({ fork: final.fork, gaps: [], commits: final.commits });
  await rewind(pair);
  await startAsStandby(pair);
  await write(survivor, 101);
  await loser.catchUp(survivor);
  expect(await pair.preserve()).toMatchObject({
    fork: final.fork,
    gaps: [],
    commits: { loser: lost.length, survivor: 1 },
  });
  const found = await pair.extract();
  expect(found).toMatchObject({ gaps: [], acknowledgementUnknown: false });
  expect(ids(found).sort((a, b) => a - b)).toEqual(lost);
  await pair.stop();
});

test("S8: a race that the rewind wins reads as a gap, however much was saved before", async () => {
  const pair = await start();
  const { loser, survivor } = pair;
  const [early, midway, late] = ["early", "midway", "late"].map((name) => `${pair.bundleDir}-${name}`);
  await flush(loser);
  await survivor.catchUp(loser);
  await preserve(early, loser, survivor);
  await pair.split();
  await write(loser, 1);
  await preserve(midway, loser, survivor);
  await write(loser, 2);
  await loser.stop();
  await expect(preserve(late, loser, survivor)).rejects.toThrow(/The WAL of loser cannot be read/);
  expect(await preserve(midway, loser, survivor)).toMatchObject({ provisional: true, gaps: [{ kind: "missing-log" }] });
  await rewind(pair);
  await startAsStandby(pair);
  await write(survivor, 101);
  await loser.catchUp(survivor);

  for (const [bundle, saved] of [
    [early, []],
    [midway, [1]],
    [late, []],
  ] as const) {
    const preserved = await preserve(bundle, loser, survivor);
    expect(preserved, bundle).toMatchObject({ provisional: false, gaps: [{ kind: "missing-log" }] });
    expect(preserved.commits.loser, bundle).not.toBe(0);
    const found = await extract(bundle);
    expect(found.kinds).toEqual(["missing-log"]);
    expect(found.commits.loser).not.toBe(0);
    expect(ids(found)).toEqual(saved);
  }
  await pair.stop();
});

test("a loser that was demoted but not rewound gives all its log, and one that had stopped writing lost nothing", async () => {
  const pair = await start();
  const { loser, survivor } = pair;
  await pair.split();
  await markFenced(loser);
  expect(await preserve(`${pair.bundleDir}-idle`, loser, survivor)).toMatchObject({
    commits: { loser: 0 },
    gaps: [],
    provisional: false,
  });
  await write(loser, 1);
  await loser.stop();
  lab.write(join(loser.dataDir, "standby.signal").slice(lab.dir.length), "");
  await loser.start();
  expect(await pair.preserve()).toMatchObject({ commits: { loser: 1 }, gaps: [], provisional: false });
  expect(ids(await pair.extract())).toEqual([1]);
  await pair.stop();
});

test("S12: commits that waited for a synchronous standby are extracted, with their acknowledgement unknown", async () => {
  const pair = await start();
  const { loser } = pair;
  loser.configure({ synchronous_standby_names: "survivor" });
  await loser.query("SELECT pg_reload_conf()");
  await pair.split();
  const waiting = loser.query("INSERT INTO t VALUES (1)").catch(() => "cut off");
  const cutOff = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
  await waitFor("the commit to wait", () => loser.value(cutOff));
  expect(await waiting).toBe("cut off");
  await markFenced(loser);
  await pair.preserve({ baseBackup: true });
  const found = await pair.extract();
  expect(found).toMatchObject({ acknowledgementUnknown: true, gaps: [] });
  expect(ids(found)).toEqual([1]);
  expect((await lab.run(["tar", "-tf", join(pair.bundleDir, "base/base.tar")])).stdout).toContain("backup_label");
  await pair.stop();
});

test("the loser's log is saved while the survivor hangs, and the survivor later supplies what came before the fork", async () => {
  const pair = await start();
  const { loser, survivor } = pair;
  const old = await loser.connect();
  await old.query("BEGIN; INSERT INTO t VALUES (1)");
  await advance(loser, 3);
  await pair.split();
  await old.query("INSERT INTO t VALUES (2); COMMIT");
  loser.configure({ wal_keep_size: 0 });
  await loser.restart();

  survivor.freeze();
  const blind = await pair.preserve();
  survivor.thaw();
  expect(blind).toMatchObject({ commits: {}, provisional: true, gaps: [{ kind: "fork-unknown" }] });
  await markFenced(loser);
  expect(await pair.preserve()).toMatchObject({ commits: { loser: 1 }, gaps: [] });
  const found = await pair.extract();
  expect(found.gaps).toEqual([]);
  expect(ids(found)).toEqual([1, 2]);
  await pair.stop();
});

test("S8: WAL that both sides recycled is named, and so is a row that was never logged whole", async () => {
  const pair = await start({ settings: { wal_keep_size: 0, full_page_writes: "off" } });
  const { loser } = pair;
  await pair.split();
  await write(loser, 1);
  await advance(loser, 2);
  await loser.query("CHECKPOINT");
  await loser.query("UPDATE t SET v = 'changed' WHERE id = 0");
  await write(loser, 2);
  expect((await pair.preserve()).gaps).toMatchObject([{ kind: "missing-log" }]);
  const found = await pair.extract();
  expect(found.kinds).toEqual(["missing-log", "missing-row"]);
  expect(found.transactions.filter(({ incomplete }) => !incomplete)).toMatchObject([
    { changes: [{ after: { id: "2" } }] },
  ]);
  await pair.stop();
});

test("positions past 4 GiB and transaction ids that wrap around are decoded", async () => {
  const pair = await startPair(lab, {}, async (loser) => {
    await loser.query("CREATE TABLE t (id int PRIMARY KEY, v text)");
    await loser.tool("vacuumdb", "--all", "--freeze");
    await loser.stop();
    const inData = (name: string) => join(loser.dataDir, name).slice(lab.dir.length);
    lab.write(inData("pg_xact/0FFF"), Buffer.alloc(256 << 10), { unprivileged: true });
    await loser.tool(
      "pg_resetwal",
      "-l",
      "000000010000000700000FFC",
      "-x",
      `${2 ** 32 - 6}`,
      "-u",
      `${2 ** 32 - 6}`,
      loser.dataDir,
    );
    await loser.start();
  });
  const { loser } = pair;
  await pair.split();
  await write(loser, 1, 2, 3, 4);
  await advance(loser, 4);
  await write(loser, 5, 6, 7, 8);
  expect(await pair.preserve()).toMatchObject({ fork: expect.stringMatching(/^7\//), commits: { loser: 8 }, gaps: [] });
  const found = await pair.extract();
  expect(found.gaps).toEqual([]);
  expect(ids(found)).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
  expect(found.transactions.at(-1)).toMatchObject({
    id: expect.stringMatching(/^\d$/),
    position: expect.stringMatching(/^8\//),
  });
  await pair.stop();
});

test("a top-up that dies at any point leaves the bundle sound", async () => {
  const pair = await start();
  const { loser, survivor, bundleDir } = pair;
  await pair.split();
  await write(loser, 1);
  await pair.preserve();
  await write(loser, 2);
  await advance(loser, 2);
  await write(survivor, 101);
  const snapshots: string[] = [];
  await preserve(bundleDir, loser, survivor, {}, () => {
    snapshots.push(`${bundleDir}-${snapshots.length}`);
    cpSync(bundleDir, snapshots.at(-1), { recursive: true });
  });
  expect(snapshots.length).toBeGreaterThan(3);
  for (const snapshot of snapshots) {
    const found = await extract(snapshot);
    expect(found.gaps).toEqual([]);
    expect(ids(found)[0]).toBe(1);
  }
  await preserve(snapshots[1], loser, survivor);
  const listed = async (dir: string) => (await readManifest(dir)).files.map(({ path }) => path);
  expect(await listed(snapshots[1])).toEqual(await listed(bundleDir));
  await pair.stop();
});

test("a full disk is refused before anything is written", async () => {
  const pair = await start();
  await pair.split();
  vi.mocked(statfs).mockResolvedValue({ bavail: 1, bsize: 4096 });
  await expect(pair.preserve()).rejects.toThrow(/needs 6\d\.\d MiB in .*, and 4\.0 KiB are free/);
  expect(existsSync(join(pair.bundleDir, "wal"))).toBe(false);
  vi.mocked(statfs).mockRestore();
  await pair.stop();
});

test("a transaction that was only prepared after the fork is a gap, though nothing was committed", async () => {
  const pair = await startPair(lab, {}, (loser) => loser.query("CREATE TABLE promised (id int)"));
  await pair.split();
  await pair.loser.query("BEGIN; INSERT INTO promised VALUES (1); PREPARE TRANSACTION 'late'");
  const gaps = [{ kind: "prepared-transaction" }];
  expect(await pair.preserve()).toMatchObject({ commits: { loser: 0 }, gaps });
  expect(await pair.extract()).toMatchObject({ gaps });
  await pair.stop();
});
