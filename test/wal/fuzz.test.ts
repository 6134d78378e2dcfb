import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { describeFile, readManifest, writeManifest } from "../../src/recovery/manifest.ts";
import { UserError } from "../../src/support/errors.ts";
import { extract, markFenced, seeded, startPair } from "./support.ts";

const RUNS = Number(process.env.FUZZ_RUNS ?? 60);
const SEED = Number(process.env.FUZZ_SEED ?? 1);
const PAGE = 8192;

const lab = new Lab();
afterAll(() => lab.stop());

let original: string;
let truth: Awaited<ReturnType<typeof extract>>;

beforeAll(async () => {
  const pair = await startPair(lab, { settings: { wal_compression: "pglz" } }, (loser) =>
    loser.query(
      "CREATE TABLE t (id int PRIMARY KEY, n int8, s text); INSERT INTO t SELECT g, g, 'old' FROM generate_series(1, 300) g",
    ),
  );
  const client = await pair.loser.connect();
  const early = await pair.loser.connect();
  await early.query("BEGIN; INSERT INTO t VALUES (-1, 0, 'before the fork')");
  await client.query("UPDATE t SET n = -n WHERE id % 2 = 0");
  await pair.split();
  await early.query("COMMIT");
  for (let i = 1; i <= 120; i++) {
    const text =
      i % 10 ? `'row ${i}'` : `(SELECT string_agg(md5((${i} + g)::text), '') FROM generate_series(1, 400) g)`;
    await client.query(`BEGIN; INSERT INTO t VALUES (${1000 + i}, ${i}, ${text}); UPDATE t SET id = id WHERE id = ${i};
      DELETE FROM t WHERE id = ${990 + i}; ${i % 7 ? "COMMIT" : "ROLLBACK"}`);
    if (i === 40) await client.query("CHECKPOINT");
    if (i === 60) await client.query("SELECT pg_switch_wal()");
  }
  await markFenced(pair.loser);
  await pair.preserve();
  original = `${pair.bundleDir}-rows`;
  cpSync(pair.bundleDir, original, { recursive: true });
  truth = await extract(original);
  expect(truth).toMatchObject({ gaps: [], transactions: { length: 104 } });

  await pair.loser.query("SET synchronous_commit = local; ALTER TABLE t RENAME s TO renamed");
  await pair.preserve();
  renamedLater = pair.bundleDir;
  await pair.stop();
});

/** The same log and one more commit, so that its catalog is wrong for every row unless that commit is read. */
let renamedLater: string;

type Random = ReturnType<typeof seeded>;

/** Somewhere in the bytes that are in use, and often in a page's header, which no checksum covers. */
function spot(r: Random, bytes: Buffer): number {
  const at = r.below(bytes.findLastIndex((byte) => byte !== 0) + 1);
  return r.below(4) ? at : at - (at % PAGE) + r.below(24);
}

const DAMAGE: Record<string, (r: Random, bytes: Buffer) => Buffer | undefined> = {
  flip(r, bytes) {
    bytes[spot(r, bytes)] ^= 1 << r.below(8);
    return bytes;
  },
  truncate: (r, bytes) => bytes.subarray(0, spot(r, bytes)),
  zeroTail: (r, bytes) => bytes.fill(0, spot(r, bytes)),
  repeatPage(r, bytes) {
    const [from, to] = [spot(r, bytes), spot(r, bytes)].map((at) => at - (at % PAGE));
    bytes.copy(bytes, to, from, from + PAGE);
    return bytes;
  },
  remove: () => undefined,
};

async function damaged(source: string, path: string, change: (bytes: Buffer) => Buffer | undefined, rehash: boolean) {
  const dir = join(lab.dir, "damaged");
  rmSync(dir, { recursive: true, force: true });
  cpSync(source, dir, { recursive: true });
  const bytes = change(readFileSync(join(dir, path)));
  if (bytes) writeFileSync(join(dir, path), bytes);
  else rmSync(join(dir, path));
  if (rehash) {
    const manifest = await readManifest(dir);
    const kept = manifest.files.filter((file) => bytes || file.path !== path);
    await writeManifest(dir, {
      ...manifest,
      files: await Promise.all(kept.map((file) => describeFile(dir, file.path))),
    });
  }
  return dir;
}

function expectNoWrongRow(found: typeof truth, label: string): void {
  const known = new Map(truth.transactions.map((transaction) => [transaction.id, transaction]));
  for (const transaction of found.transactions) {
    const { id, incomplete, changes } = transaction;
    if (!incomplete) expect(transaction, label).toEqual(known.get(id));
    else if (changes.length > 0) {
      const agrees = (part, whole) => Object.entries(part ?? {}).every(([name, text]) => whole?.[name] === text);
      for (const { op, before, after } of changes) {
        const same = known
          .get(id)
          .changes.some((row) => row.op === op && agrees(before, row.before) && agrees(after, row.after));
        expect(same, label).toBe(true);
      }
    }
  }
  const whole = found.transactions.filter(({ incomplete }) => !incomplete);
  if (whole.length < known.size)
    expect(
      found.kinds.filter((kind) => kind !== "ddl"),
      label,
    ).not.toEqual([]);
}

test.each([false, true])("damaged files give a gap and no wrong row; checksums recomputed: %s", async (rehash) => {
  const r = seeded(SEED + Number(rehash));
  let shortened = 0;
  const runs = rehash ? 2 * RUNS : RUNS / 3;
  for (let run = 0; run < runs; run++) {
    const source = r.pick([original, renamedLater]);
    const paths = (await readManifest(source)).files.map(({ path }) => path);
    const path = r.pick(paths.filter((name) => (run % 8 ? name.startsWith("wal/") : true)));
    const how = r.pick(["flip", "flip", "flip", ...Object.keys(DAMAGE)]);
    const dir = await damaged(source, path, (bytes) => DAMAGE[how](r, bytes), rehash);
    const found = await extract(dir);
    const label = `run ${run}: ${how} ${path}`;
    expectNoWrongRow(found, label);
    if (!rehash && how !== "repeatPage") expect(found.kinds.join(), label).toMatch(/(corrupt|missing)-file/);
    if (found.rows.length < truth.rows.length) shortened++;
  }
  expect(shortened).toBeGreaterThan(runs / 10);
});

test("a damaged manifest is refused or gives a gap, and never a wrong row", async () => {
  const r = seeded(SEED);
  for (let run = 0; run < RUNS; run++) {
    const flip = (bytes: Buffer) => {
      const digits = [...bytes.toString("latin1").matchAll(run % 2 ? /\d/g : /\S/g)];
      bytes[r.pick(digits).index] ^= 1 << r.below(3);
      return bytes;
    };
    const found = await extract(await damaged(original, "manifest.json", flip, false)).catch((error) => error);
    if (found instanceof Error) expect(found).toBeInstanceOf(UserError);
    else expectNoWrongRow(found, `run ${run}`);
  }
});

test("an unknown WAL version is refused by name", async () => {
  const dir = await damaged(original, "manifest.json", (bytes) => bytes, false);
  for (const { path } of (await readManifest(dir)).files.filter(({ path }) => path.startsWith("wal/"))) {
    const bytes = readFileSync(join(dir, path));
    for (let page = 0; page < bytes.length; page += PAGE) bytes.writeUInt16LE(0xd1ff, page);
    writeFileSync(join(dir, path), bytes);
  }
  const { gaps, rows } = await extract(dir);
  expect(gaps).toContainEqual({ kind: "unknown-version", message: expect.stringContaining("0xD1FF") });
  expect(rows).toEqual([]);
});
