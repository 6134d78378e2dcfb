import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Postgres, waitFor } from "../../lab/index.ts";
import { HttpClient } from "../../src/support/http-client.ts";
import { cpuSeconds, isQuick, memoryMiB } from "../support/index.ts";
import type { Exporter } from "./peers.ts";

/** Long enough for a JIT to settle. The peers get the same. */
const WARM_UP_SECONDS = isQuick ? 5 : 20;
const MEASURED_SECONDS = isQuick ? 5 : 20;

export interface Cost {
  /** CPU for each node and second. At one sample a second, that is for each sample. */
  cpuMs: number;
  /** Proportional set size, so that what processes share counts once. */
  memoryMiB: number;
  residentMiB: number;
  /** CPU of the otherwise idle databases, for each node and second. */
  databaseCpuMs: number;
  /** The fewest nodes in any scrape. */
  fewestNodes: number;
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const proportionalMiB = (pid: number) =>
  Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1]) / 1024;
/** The scheduler's count is exact, where clock ticks would round a quiet exporter down to nothing. */
const exactSeconds = (pid: number) =>
  sum(
    readdirSync(`/proc/${pid}/task`).map((task) =>
      Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10),
    ),
  ) / 1e9;
/** A backend that has ended by now is counted in its postmaster's time. */
function serverSeconds(server: Postgres): number {
  const ofProcess = (pid: number) => {
    try {
      return cpuSeconds(pid);
    } catch {
      return 0;
    }
  };
  return sum(server.pids().map(ofProcess));
}

/** Scrapes once a second, uncompressed, and then stops the exporter unless `during` wants it for more. */
export async function measure(
  exporter: Exporter,
  nodes: { all: number; healthy: number },
  servers: Postgres[],
  during?: () => Promise<void>,
): Promise<Cost> {
  const http = new HttpClient();
  const scrape = async () => {
    const pages = await Promise.all(exporter.urls.map((url) => http.call(url, { timeoutMs: 30_000 })));
    return sum(pages.map(({ text }) => text.match(exporter.sampled)?.length ?? 0));
  };
  const scrapeFor = async (going: (second: number) => boolean) => {
    const counts: number[] = [];
    for (let second = 0, startMs = performance.now(); going(second); second++) {
      counts.push(await scrape());
      await sleep(Math.max(0, startMs + (second + 1) * 1000 - performance.now()));
    }
    return counts;
  };
  await waitFor("every node to be sampled", async () => (await scrape()) >= nodes.healthy, 180_000);
  await scrapeFor((second) => second < WARM_UP_SECONDS);

  const pids = exporter.services.map(({ pid }) => pid);
  const read = () => ({
    atMs: performance.now(),
    own: sum(pids.map(exactSeconds)),
    database: sum(servers.map(serverSeconds)),
  });
  const before = read();
  const counts = await scrapeFor((second) => second < MEASURED_SECONDS);
  const after = read();
  const seconds = (after.atMs - before.atMs) / 1000;
  const cost = {
    cpuMs: (1000 * (after.own - before.own)) / seconds / nodes.all,
    databaseCpuMs: (1000 * (after.database - before.database)) / seconds / nodes.healthy,
    memoryMiB: sum(pids.map(proportionalMiB)),
    residentMiB: sum(pids.map((pid) => memoryMiB(pid).resident)),
    fewestNodes: Math.min(...counts),
  };

  let busy = during !== undefined;
  const done = during?.().finally(() => {
    busy = false;
  });
  await Promise.all([done, scrapeFor(() => busy)]);
  http.close();
  await Promise.all(exporter.services.map((service) => service.kill()));
  return cost;
}
