import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { PatroniAuthority } from "../../src/authorities/patroni/authority.ts";
import { MemoryJournal } from "../../src/incidents/journal.ts";
import { ObservedCluster } from "../../src/observe/cluster.ts";
import { claimRightOfWay } from "../../src/support/right-of-way.ts";
import { spreadOver } from "../../src/support/spread.ts";
import { primary, standby } from "../support/snapshots.ts";

/** When things are asked, in fleets larger than a lab can hold. */
let clock;
beforeEach(() => {
  vi.useFakeTimers({ now: 1 });
  clock = { nowMs: Date.now, wallMs: Date.now, sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms)) };
});
afterEach(() => vi.useRealTimers());

/** Follows `count` scopes for a while. Nobody renews, if `lease` says so. */
async function follow(count, config, lease, forMs) {
  const keysOf = (scope) =>
    Object.entries({
      config: JSON.stringify(config),
      initialize: "1",
      leader: "a",
      ...Object.fromEntries(
        [..."abc"].map((name) => [
          `members/${name}`,
          JSON.stringify({ conn_url: `postgres://${name}`, api_url: `${scope}/${name}` }),
        ]),
      ),
    }).map(([key, value]) => ({ key: `${scope}/${key}`, value, createRevision: 1n, lease: "1" }));
  const keys = Array.from({ length: count }, (_, index) => keysOf(`s${index}`)).flat();
  const store = {
    read: async (prefix) => ({ identity: "1", revision: 1n, keys: prefix ? keysOf(prefix.slice(0, -1)) : keys }),
    lease: async () => lease(),
    voters: async () => [],
    watch() {},
    close() {},
  };
  const askedAtMs = new Map();
  const status = async (url) => {
    askedAtMs.set(url, clock.nowMs());
    return { primary: url.endsWith("a") };
  };
  const authority = new PatroniAuthority("p", store, { status, close() {} }, { recall() {}, remember() {} }, clock);
  const reports = new Map();
  const note = (report) => reports.set(report.cluster, report);
  await authority.discover(note);
  authority.follow(note);
  await vi.advanceTimersByTimeAsync(forMs);
  authority.close();
  return { askedAtMs, reports: [...reports.values()] };
}

test("where the store shows no countdown, every holder of 800 is asked well within its lease", async () => {
  const { askedAtMs } = await follow(800, { ttl: 20, loop_wait: 10 }, () => ({ ttlSeconds: 20 }), 30_000);
  expect(askedAtMs.size).toBe(2400);
  const holders = [...askedAtMs].filter(([url]) => url.endsWith("a"));
  expect(holders.filter(([, atMs]) => clock.nowMs() - atMs > 4000)).toEqual([]);
});

test.each([20, 30, 120])("a lease of %i s that runs out is known as overdue 2 s ahead", async (ttl) => {
  const lease = () => ({ ttlSeconds: ttl, remainingSeconds: Math.floor(ttl - clock.nowMs() / 1000) });
  const { reports } = await follow(200, { ttl, loop_wait: 10 }, lease, ttl * 1000 - 2000);
  expect(reports.filter(({ leadership }) => leadership.lease.overdue)).toHaveLength(200);
});

test("routine work waits for a fence, but a run of fences does not stall it", async () => {
  claimRightOfWay(clock);
  setInterval(() => claimRightOfWay(clock), 20);
  const timesMs = [];
  void spreadOver(clock, 250, Array(5000).fill(0), 32, () => timesMs.push(clock.nowMs()));
  await vi.advanceTimersByTimeAsync(400);
  expect(timesMs[0]).toBeGreaterThan(50);
  expect(timesMs).toHaveLength(157);
});

test("lag counts from the write, however rarely it is read", async () => {
  const samples = {
    a: () => primary("a", { sampledAtMs: clock.nowMs(), positionBytes: clock.nowMs() }).server,
    b: () => standby("b", { sampledAtMs: clock.nowMs(), positionBytes: Math.max(1, clock.nowMs() - 4000) }).server,
  };
  const engine = { probe: (address) => ({ sample: async () => samples[address](), close() {} }) };
  const ports = { clock, journal: new MemoryJournal(), onChange() {}, onProbe() {} };
  const cluster = new ObservedCluster({ name: "c", nodes: { a: "a", b: "b" } }, engine, undefined, ports);
  await cluster.sampleAll();
  cluster.snapshot();
  setInterval(() => cluster.poll({ left: 2 }), 250);
  await vi.advanceTimersByTimeAsync(10_000);
  expect(cluster.snapshot().nodes[1].lag.seconds).toBe(3.75);
});
