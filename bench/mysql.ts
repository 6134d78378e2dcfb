import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { answersOk, fetchText } from "../lab/http.ts";
import { Lab, loginFor, program } from "../lab/index.ts";
import type { Mysql } from "../lab/mysql.ts";
import { type ManagedShard, startManagedShard } from "../lab/mysql-failover.ts";
import { MysqlLedger } from "../lab/mysql-ledger.ts";
import { mysqlClusterOf, prepareMysqlSplitguard } from "../lab/mysql-splitguard.ts";
import { ALIAS } from "../lab/orchestrator.ts";
import { cpuSeconds, isQuick, printTable, spread, verdict } from "./support/index.ts";

const SAMPLE_INTERVAL_MS = 250;
/** The same three servers are listed this many times over, each time with connections of their own. */
const SHARDS = 4;
const WARM_UP_MS = isQuick ? 500 : 5000;
const WINDOW_MS = isQuick ? 2000 : 12_000;
const TRIALS = isQuick ? 1 : 4;
const OTHER_DEFAULT_COLLECTORS = [
  "global_status",
  "info_schema.innodb_cmp",
  "info_schema.innodb_cmpmem",
  "info_schema.query_response_time",
];

/** Milliseconds of CPU a second for each node, while every URL is scraped at the sample rate. */
async function cpuPerNode(urls: string[], pids: number[], servers: Mysql[]) {
  const scrapeFor = async (durationMs: number) => {
    for (let rounds = durationMs / SAMPLE_INTERVAL_MS; rounds > 0; rounds--)
      await Promise.all([sleep(SAMPLE_INTERVAL_MS), ...urls.map((url) => fetchText(url))]);
  };
  const used = () =>
    [pids, servers.map(({ service }) => service.pid)].map((group) =>
      group.reduce((sum, pid) => sum + cpuSeconds(pid), 0),
    );
  await scrapeFor(WARM_UP_MS);
  const before = used();
  await scrapeFor(WINDOW_MS);
  // By samples and not by the clock, so that a peer that falls behind the rate gains nothing by it.
  const [own = 0, database = 0] = used().map(
    (seconds, index) => ((seconds - (before[index] ?? 0)) * 1e6) / WINDOW_MS / (SHARDS * servers.length),
  );
  return { own, database };
}

async function splitguardCpu(lab: Lab, servers: Mysql[]) {
  const clusters = Array.from({ length: SHARDS }, (_, index) => mysqlClusterOf(`shard-${index}`, servers));
  const splitguard = await prepareMysqlSplitguard(lab, [], { clusters, probe_interval: `${SAMPLE_INTERVAL_MS}ms` });
  await splitguard.start();
  const cpu = await cpuPerNode([`${splitguard.url}/metrics`], [splitguard.service.pid], servers);
  if ((await splitguard.metrics()).sum("splitguard_node_up") !== SHARDS * servers.length)
    throw new Error("splitguard did not see every node");
  await splitguard.stop();
  return cpu;
}

async function exporterCpu(lab: Lab, servers: Mysql[]) {
  const { user, password } = loginFor("monitor");
  const exporters = [];
  for (const { address } of Array.from({ length: SHARDS }, () => servers).flat()) {
    const listen = `127.0.0.1:${await lab.port()}`;
    const flags = [`--web.listen-address=${listen}`, ...OTHER_DEFAULT_COLLECTORS.map((name) => `--no-collect.${name}`)];
    const service = lab.spawn("mysqld-exporter", [program("prometheus-mysqld-exporter"), ...flags], {
      env: { DATA_SOURCE_NAME: `${user}:${password}@(${address})/` },
    });
    const url = `http://${listen}/metrics`;
    await service.waitUntil("to be ready", () => answersOk(url));
    if (!/^mysql_up 1$/m.test(await fetchText(url))) throw new Error("mysqld_exporter cannot read its server");
    exporters.push({ service, url });
  }
  const cpu = await cpuPerNode(
    exporters.map(({ url }) => url),
    exporters.map(({ service }) => service.pid),
    servers,
  );
  for (const { service } of exporters) await service.stop();
  return cpu;
}

/** The old primary wakes at a random point of the probe cycle, with a client already knocking. */
async function writesBeforeFence(shard: ManagedShard): Promise<number[]> {
  const { old, splitguard } = shard;
  const accepted = [];
  await shard.startWatching();
  await shard.failOver();
  for (let trial = 1; ; trial++) {
    const ledger = new MysqlLedger(old);
    await sleep(500 + Math.random() * 1000);
    shard.wakeOldPrimary();
    await splitguard.waitForMetric("splitguard_node_fenced", shard.labelsOf(old), 1);
    await ledger.stop();
    accepted.push(ledger.acknowledged.length);
    await splitguard.kill();
    if (trial === TRIALS) return accepted;
    await splitguard.cliWith({ reject: true }, "unfence", ALIAS, old.address, "--direct", "--yes");
    old.service.freeze();
    rmSync(splitguard.dataDir, { recursive: true });
    await splitguard.start();
    await splitguard.waitForMetric("splitguard_node_up", shard.labelsOf(old), 0);
  }
}

export async function run(): Promise<void> {
  const rows = [];
  for (const flavor of ["mysql", "mariadb"] as const) {
    const lab = new Lab({ fsync: true });
    try {
      const shard = await startManagedShard(lab, flavor);
      // This mysqld_exporter has no statement that reads MySQL 8.4's replication, so only MariaDB makes a fair match.
      if (flavor === "mariadb") await compareCpu(lab, [shard.old, shard.successor, shard.replica]);
      rows.push([flavor, spread(await writesBeforeFence(shard))]);
    } finally {
      await lab.stop();
    }
  }
  console.log(`Writes that a returning primary acknowledged before its fence, at 100 a second (${TRIALS} trials):`);
  printTable(["Server", "Median (range)"], rows);
  console.log("orchestrator is replayed here. When it was recorded, alone, it let 5,997 through in 60 s.");
}

async function compareCpu(lab: Lab, servers: Mysql[]): Promise<void> {
  const ours = await splitguardCpu(lab, servers);
  const peer = await exporterCpu(lab, servers);
  console.log(
    `CPU in ms a second for each of ${SHARDS * servers.length} MariaDB nodes, sampled and scraped every ${SAMPLE_INTERVAL_MS} ms:`,
  );
  printTable(
    ["", "The exporter", "The database, idle work included"],
    Object.entries({ splitguard: ours, "mysqld_exporter (variables, slave_status)": peer }).map(([name, cpu]) => [
      name,
      cpu.own.toFixed(1),
      cpu.database.toFixed(1),
    ]),
  );
  const ratio = ours.own / peer.own;
  console.log(
    `splitguard takes ${ratio.toFixed(2)} of mysqld_exporter's CPU; at most 0.5 is ${verdict(ratio <= 0.5)}.`,
  );
}
