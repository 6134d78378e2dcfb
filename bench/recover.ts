import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ADMIN, Lab, type Postgres, SPLITGUARD, startPostgres } from "../lab/index.ts";
import { readManifest } from "../src/recovery/manifest.ts";
import { fromDetail } from "../src/recovery/postgres/bundle.ts";
import { postgresRecovery } from "../src/recovery/postgres/index.ts";
import { formatBytes, formatLsn } from "../src/support/format.ts";
import { isQuick, median, printTable, verdict } from "./support/index.ts";

const PGBENCH = { scale: isQuick ? 1 : 10, clients: 4, seconds: isQuick ? 3 : 40 };
const LARGE_WAL_BYTES = isQuick ? 32 << 20 : 1 << 30;
const MEMORY_LIMIT_MIB = 512;
const REPEATS = isQuick ? 1 : 3;
const PRINT_PEAK_MEMORY = `data:text/javascript,process.on("exit",()=>console.error("peak:",process.resourceUsage().maxRSS))`;

async function seconds(work: () => Promise<unknown>): Promise<number> {
  const startedMs = performance.now();
  await work();
  return (performance.now() - startedMs) / 1000;
}

/** Lets `diverge` write to a primary whose standby was promoted, and saves the evidence. */
async function splitBrain(
  lab: Lab,
  prepare: (loser: Postgres) => Promise<unknown>,
  diverge: (loser: Postgres) => Promise<unknown>,
) {
  const loser = await startPostgres(lab, { settings: { wal_keep_size: "4GB", shared_buffers: "256MB" } });
  await prepare(loser);
  const survivor = await loser.addStandby();
  await survivor.catchUp(loser);
  await survivor.promote();
  const writeSeconds = await seconds(() => diverge(loser));
  const bundleDir = join(lab.dir, lab.uniqueName("bundle"));
  const at = ({ host, port, name }: Postgres) => ({ host, port, node: name, ...ADMIN });
  const job = {
    bundleDir,
    incident: "1",
    cluster: "bench",
    loser: at(loser),
    survivor: at(survivor),
    baseBackup: false,
  };
  const preserveSeconds = await seconds(() => postgresRecovery.preserve(job, () => {}));
  const { log, start = log.start, commits } = fromDetail((await readManifest(bundleDir)).detail);
  await loser.crash();
  const waldump = [
    join(loser.binDir, "pg_waldump"),
    "-p",
    join(bundleDir, "wal"),
    "-s",
    formatLsn(start),
    "-e",
    formatLsn(log.end),
  ];
  return {
    survivor,
    bundleDir,
    writeSeconds,
    preserveSeconds,
    waldump,
    walBytes: log.end - start,
    commits: commits[loser.name],
  };
}

type Split = Awaited<ReturnType<typeof splitBrain>>;

async function recover(lab: Lab, { bundleDir, survivor, commits }: Split) {
  const out = join(lab.dir, "out");
  const command = [...SPLITGUARD.toSpliced(1, 0, "--import", PRINT_PEAK_MEMORY), "recover", bundleDir, "--out", out];
  const env = { NODE_DEBUG: "splitguard", SPLITGUARD_PG_BIN: survivor.binDir };
  let stderr = "";
  const totalSeconds = await seconds(async () => {
    ({ stderr } = await lab.run([...command, "--survivor-url", survivor.adminUrl], { env }));
  });
  const { transactions } = JSON.parse(readFileSync(join(out, "summary.json"), "utf8"));
  if (transactions.total !== commits) throw new Error(`recover found ${transactions.total} of ${commits} commits`);
  rmSync(out, { recursive: true });
  const scanSeconds = [...stderr.matchAll(/scan: ([\d.]+) ms/g)].reduce(
    (total, [, ms]) => total + Number(ms) / 1000,
    0,
  );
  return { totalSeconds, scanSeconds, peakMiB: Number(/peak: (\d+)/.exec(stderr)?.[1]) / 1024 };
}

async function measure(lab: Lab, split: Split, repeats: number) {
  const waldump = (...flags: string[]) =>
    seconds(() => lab.run(["sh", "-c", 'exec "$@" >/dev/null', "sh", ...split.waldump, ...flags]));
  const runs = [];
  for (let i = 0; i < repeats; i++)
    runs.push({ ...(await recover(lab, split)), dump: await waldump(), quiet: await waldump("--quiet") });
  await split.survivor.crash();
  return {
    total: median(runs.map((run) => run.totalSeconds)),
    scan: median(runs.map((run) => run.scanSeconds)),
    dump: median(runs.map((run) => run.dump)),
    quiet: median(runs.map((run) => run.quiet)),
    peakMiB: Math.max(...runs.map((run) => run.peakMiB)),
  };
}

/** Half in one transaction, then small ones that update scattered rows and so need many pages remembered. */
async function writeLargeLog(loser: Postgres): Promise<void> {
  const client = await loser.connect();
  const { rows } = await client.query("SELECT pg_current_wal_lsn() AS lsn");
  const written = async () => Number(await loser.value("SELECT pg_current_wal_lsn() - $1", [rows[0].lsn]));
  const count = Math.round(LARGE_WAL_BYTES / 2 / 1150);
  await client.query(
    `INSERT INTO orders SELECT g, g / 100.0, now(), repeat(md5(g::text), 30) FROM generate_series(1, ${count}) g`,
  );
  await client.query("CHECKPOINT");
  await client.query("SET synchronous_commit = off");
  for (let round = 0; (await written()) < LARGE_WAL_BYTES; round++) {
    for (let i = 20 * round; i < 20 * (round + 1); i++) {
      await client.query(`UPDATE orders SET amount = amount + 1
        WHERE id = ANY (ARRAY(SELECT 1 + (7919::int8 * (${100 * i} + g)) % ${count} FROM generate_series(1, 100) g))`);
    }
  }
  await loser.query("CHECKPOINT");
}

const row = (what: string, ours: number, theirs: number, limit?: number, unit = "s") => [
  what,
  `${ours.toFixed(2)} ${unit}`,
  `${theirs.toFixed(2)} ${unit}`,
  (ours / theirs).toFixed(2),
  limit === undefined ? "none" : `${limit}: ${verdict(ours / theirs <= limit)}`,
];

export async function run(): Promise<void> {
  const lab = new Lab({ fsync: true });
  try {
    const bank = await splitBrain(
      lab,
      (loser) => loser.tool("pgbench", "-iq", `-s${PGBENCH.scale}`),
      (loser) => loser.tool("pgbench", "-n", `-c${PGBENCH.clients}`, `-T${PGBENCH.seconds}`),
    );
    const small = await measure(lab, bank, REPEATS);
    const table = "CREATE TABLE orders (id int8 PRIMARY KEY, amount numeric, placed timestamptz, note text)";
    const bulk = await splitBrain(lab, (loser) => loser.query(table), writeLargeLog);
    const large = await measure(lab, bulk, 1);

    for (const [name, { commits, walBytes, preserveSeconds }] of Object.entries({ pgbench: bank, large: bulk })) {
      console.log(
        `${name}: ${commits} commits in ${formatBytes(walBytes)} of WAL, preserved in ${preserveSeconds.toFixed(1)} s`,
      );
    }
    printTable(
      ["Measure", "splitguard", "Peer", "Ratio", "Target"],
      [
        row("pgbench: recover, compared with the survivor / committing", small.total, bank.writeSeconds, 0.5),
        row("pgbench: scan / pg_waldump", small.scan, small.dump, 2),
        row("pgbench: scan / pg_waldump --quiet", small.scan, small.quiet),
        row("large: peak memory / limit", large.peakMiB, MEMORY_LIMIT_MIB, 1, "MiB"),
        row("large: scan / pg_waldump", large.scan, large.dump, 2),
        row("large: scan / pg_waldump --quiet", large.scan, large.quiet),
        row("large: recover, compared with the survivor / writing", large.total, bulk.writeSeconds),
      ],
    );
  } finally {
    await lab.stop();
  }
}
