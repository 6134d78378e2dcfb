import { Lab, type Splitguard, startPostgres, startSplitguard, type Tree } from "../lab/index.ts";
import { DIVERGED_SCOPE, whileRecovering } from "./fleet/evidence-work.ts";
import { TIMED_SCOPE, timeFences } from "./fleet/fence-time.ts";
import { keepWriting, Scopes, startTrios } from "./fleet/fleet.ts";
import { type Cost, measure } from "./fleet/measure.ts";
import { startPostgresExporters, startSqlExporter } from "./fleet/peers.ts";
import { isQuick, median, printTable, spread, verdict } from "./support/index.ts";

const TRIOS = isQuick ? 2 : 16;
const SHARDS = { small: TRIOS, middle: 10 * TRIOS, large: isQuick ? 100 : 1000 };
/** A comma-separated choice of small, middle, large and evidence. */
const parts = (process.env.BENCH_PARTS ?? "small,middle,evidence,large").split(",");

/** CPU and memory for each node, beside the exporters that people use today. */
export async function run(): Promise<void> {
  const lab = new Lab();
  try {
    await compare(lab);
  } finally {
    await lab.stop();
  }
}

async function compare(lab: Lab): Promise<void> {
  const [scopes, trios] = await Promise.all([Scopes.start(lab), startTrios(lab, TRIOS, 100)]);
  const servers = trios.flat();
  keepWriting(lab, trios);
  console.log(
    `${servers.length} distinct PostgreSQL servers. Larger fleets list each under several scopes, with a connection for each.`,
  );
  const rows: [string, number, Cost][] = [];
  const targets: string[] = [];
  const record = (name: string, nodes: number, cost: Cost) => {
    rows.push([name, nodes, cost]);
    console.log(`${name}, ${nodes} nodes: ${cost.cpuMs.toFixed(3)} ms, ${Math.round(cost.memoryMiB)} MiB`);
    return cost;
  };
  const target = (what: string, ratio: number, most: number) =>
    targets.push(`${what}: ${ratio.toFixed(2)}, target ${most}: ${verdict(ratio <= most)}`);
  const whole = (shards: number) => ({ all: 3 * shards, healthy: 3 * shards });
  const own = async (
    namespace: string,
    nodes: { all: number; healthy: number },
    config: Tree,
    during?: (splitguard: Splitguard) => Promise<void>,
  ) => {
    const splitguard = await startSplitguard(lab, {
      etcd: scopes.etcd,
      config: { probe_interval: "1s", patroni: { namespace }, ...config },
    });
    // The audit runs every ten minutes, so it is kept out of so short a window. A larger fleet's first comes later.
    if (namespace === "small") await splitguard.api("/api/v1/audit");
    const exporter = {
      services: [splitguard.service],
      urls: [`${splitguard.url}/metrics`],
      sampled: /^pg_is_in_recovery\{/gm,
    };
    return measure(exporter, nodes, servers, during && (() => during(splitguard)));
  };

  if (parts.includes("small")) {
    const nodes = whole(SHARDS.small);
    await scopes.publish("small", trios, SHARDS.small);
    const peer = record(
      "postgres_exporter",
      nodes.all,
      await measure(await startPostgresExporters(lab, servers), nodes, servers),
    );
    const ours = record("splitguard", nodes.all, await own("small", nodes, {}));
    record("splitguard, default 250 ms", nodes.all, await own("small", nodes, { probe_interval: undefined }));
    target(`${nodes.all} nodes, CPU to postgres_exporter's`, ours.cpuMs / peer.cpuMs, 0.5);
    target(`${nodes.all} nodes, memory to postgres_exporter's`, ours.memoryMiB / peer.memoryMiB, 0.5);
  }

  let middle: Cost | undefined;
  if (parts.includes("middle")) {
    const nodes = whole(SHARDS.middle);
    await scopes.publish("middle", trios, SHARDS.middle);
    const peer = record(
      "sql_exporter",
      nodes.all,
      await measure(await startSqlExporter(lab, servers, 10), nodes, servers),
    );
    middle = record("splitguard", nodes.all, await own("middle", nodes, {}));
    target(`${nodes.all} nodes, CPU to sql_exporter's`, middle.cpuMs / peer.cpuMs, 1);
  }

  if (parts.includes("large") || parts.includes("evidence")) await timeUnderLoad();

  async function timeUnderLoad(): Promise<void> {
    const [timed = []] = await startTrios(lab, 1, 100);
    // Only the timed shard keeps fencer sessions, as twice the backends do not fit on one machine.
    const clusters = [TIMED_SCOPE, DIVERGED_SCOPE].map((name) => ({ name, mode: "auto" }));
    const config = { mode: "observe", bounds: { per_cluster: 100 }, clusters };
    const idle = await startSplitguard(lab, {
      etcd: scopes.etcd,
      config: { ...config, probe_interval: "1s", patroni: { namespace: "idle" } },
    });
    const timeIdle = () => timeFences(lab, scopes, "idle", timed, idle);
    const idleMs = await timeIdle();
    const toIdle = (what: string, timesMs: number[]) =>
      target(
        `Time to fence ${what}, ${spread(timesMs)} ms, to an idle fleet's, ${spread(idleMs)} ms`,
        median(timesMs) / median(idleMs),
        2,
      );
    if (parts.includes("evidence")) {
      const { result, recoveries } = await whileRecovering(lab, scopes, "idle", idle, timeIdle);
      toIdle(`beside ${recoveries} recoveries of another shard`, result);
    }
    await idle.kill();
    if (!parts.includes("large")) return;

    const hanging = await startPostgres(lab);
    hanging.freeze();
    await scopes.publish("large", trios, SHARDS.large, hanging.address);
    const nodes = { all: 3 * SHARDS.large, healthy: 2.7 * SHARDS.large };
    let loadedMs: number[] = [];
    const large = await own("large", nodes, config, async (splitguard) => {
      loadedMs = await timeFences(lab, scopes, "large", timed, splitguard);
    });
    record("splitguard, a tenth hanging", nodes.all, large);
    if (middle)
      target(`${nodes.all} nodes, CPU per node to that at ${3 * SHARDS.middle}`, large.cpuMs / middle.cpuMs, 1);
    targets.push(`Every healthy node in every scrape: ${verdict(large.fewestNodes >= nodes.healthy)}`);
    toIdle(`among ${nodes.all} nodes`, loadedMs);
  }

  printTable(
    [
      "exporter",
      "nodes",
      "CPU, ms per node and second",
      "PSS, MiB",
      "RSS, MiB",
      "database CPU, ms per second",
      "fewest nodes in a scrape",
    ],
    rows.map(([name, nodes, cost]) => [
      name,
      nodes,
      cost.cpuMs.toFixed(3),
      Math.round(cost.memoryMiB),
      Math.round(cost.residentMiB),
      cost.databaseCpuMs.toFixed(2),
      cost.fewestNodes,
    ]),
  );
  console.log(targets.join("\n"));
}
