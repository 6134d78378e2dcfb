import { once } from "node:events";
import { createServer } from "node:http";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startHaproxy } from "../../lab/haproxy.ts";
import { Lab, startEtcd, startShard, startSplitguard, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { drill, probeLogin, untilDrillable } from "./support.ts";

/** The test polls, on a machine that may be busy. A lease lasts four times as long. */
const TOLERANCE_SECONDS = 2;

// One shard goes through every drill in turn. The faults' commands call back into this process.
const lab = new Lab();
const relays = {};
let etcd;
let shard;
let haproxy;
let splitguard;
let ownClock;
let controlUrl;

const ACTIONS = {
  switchover: () => shard.switchover(),
  crash: (node) => node.crash(),
  start: (node) => node.agent.start(),
  freeze: (node) => node.freeze(),
  revive: (node) => node.revive(),
  isolate: (node) => relays[node.name].silence(),
  connect: (node) => relays[node.name].restore(),
};
const INJECTIONS = ["switchover", "crash", "freeze", "isolate"];
const call = (action) => ["curl", "-fsS", "--noproxy", "*", `${controlUrl}/${action}/{node}`];

/** Times a failover with no help from splitguard. */
async function timeFailover(old) {
  const next = shard.nodes.find((node) => node !== old);
  const startedMs = performance.now();
  const when = (what, condition) =>
    waitFor(what, condition, 110_000).then(() => (performance.now() - startedMs) / 1000);
  const leaderKey = async () => {
    const body = JSON.stringify({ key: btoa(`${shard.keyPrefix}leader`) });
    return (await (await fetch(`${etcd.urls[0]}/v3/kv/range`, { method: "POST", body })).json()).kvs?.[0].value;
  };
  const detection = await when("the lease to go", async () => (await leaderKey()) !== btoa(old.name));
  const promoted = await when("a promotion", () => next.postgres.value("SELECT txid_current()"));
  const [routed, client_recovery] = await Promise.all([
    when("HAProxy to follow", async () => {
      const statuses = await haproxy.statuses(shard.scope);
      return statuses[next.name].startsWith("UP") && !statuses[old.name].startsWith("UP");
    }),
    when("a write through HAProxy", async () => {
      const through = { port: haproxy.ports[shard.scope], connectionTimeoutMillis: 500 };
      return (
        (await next.postgres.value("SELECT inet_server_port(), txid_current()", [], through)) === next.postgres.port
      );
    }),
  ]);
  return { detection, promotion: promoted - detection, propagation: routed - promoted, client_recovery };
}

beforeAll(async () => {
  etcd = await startEtcd(lab);
  const nodes = [];
  for (const name of ["node1", "node2"]) {
    relays[name] = await startRelay(lab, { host: "127.0.0.1", port: Number(new URL(etcd.urls[0]).port) });
    nodes.push({ name, config: { etcd3: { hosts: [relays[name].address], use_proxies: true } } });
  }
  shard = await startShard(lab, { etcd, nodes, settings: { wal_keep_size: "256MB" } });
  const servers = shard.nodes.map(({ name, postgres, apiUrl }) => ({ name, address: postgres.address, apiUrl }));
  haproxy = await startHaproxy(lab, { [shard.scope]: servers });

  const port = await lab.port();
  controlUrl = `http://127.0.0.1:${port}`;
  const control = createServer(async (request, response) => {
    const [, action, name] = request.url.split("/");
    if (INJECTIONS.includes(action)) ownClock = timeFailover(shard.node(name));
    await ACTIONS[action](shard.node(name));
    response.end();
  }).listen(port, "127.0.0.1");
  await once(control, "listening");
  lab.defer(() => control.close());

  const drills = {
    clusters: { [shard.scope]: { through: `127.0.0.1:${haproxy.ports[shard.scope]}` } },
    login: await probeLogin(lab, (await shard.leader()).postgres),
    command_timeout: "90s",
    rejoin_timeout: "90s",
    budgets: { client_recovery: "2m" },
    faults: {
      switchover: { inject: call("switchover") },
      kill: { inject: call("crash"), undo: call("start"), budgets: { detection: "1s" } },
      freeze: { inject: call("freeze"), undo: call("revive") },
      partition: { inject: call("isolate"), undo: call("connect") },
    },
  };
  const routers = [{ name: "haproxy", haproxy: { socket: haproxy.socket }, converge: true }];
  splitguard = await startSplitguard(lab, { etcd, provision: [shard], config: { routers, drills } });
});
afterAll(() => lab.stop());

async function run(kind) {
  await untilDrillable(splitguard, kind, shard.scope);
  const old = await shard.leader();
  const result = await drill(splitguard, kind, shard.scope);
  const own = await ownClock;
  for (const phase of Object.keys(own)) {
    const said = `${phase}: ${JSON.stringify({ own, result })}`;
    expect(Math.abs(result.seconds[phase] - own[phase]), said).toBeLessThan(TOLERANCE_SECONDS);
  }
  expect(result).toMatchObject({ node: old.name, successor: shard.nodes.find((node) => node !== old).name });
  expect(result.undo).toBeUndefined();
  // Convergence leaves HAProxy's own checks running, so that it could fail back without splitguard.
  expect((await haproxy.statuses(shard.scope))[old.name]).toMatch(/^DOWN/);
  return result;
}

const PASSED = { status: "passed", problems: [], rejoined: true, seconds: { two_writers: 0 } };

test("a switchover drill passes, and the shard no longer counts as never drilled", async () => {
  const labels = { cluster: shard.scope };
  const before = await splitguard.metrics();
  expect([before.get("splitguard_drill_open", labels), before.get("splitguard_drill_timestamp_seconds")]).toEqual([
    1,
    undefined,
  ]);
  const result = await run("switchover");
  expect(result).toMatchObject({ ...PASSED, exitCode: 0, writes: { lost: 0 } });
  const after = await splitguard.metrics();
  expect(after.get("splitguard_drill_timestamp_seconds", labels)).toBe(Date.parse(result.ended_at) / 1000);
  expect(after.get("splitguard_drill_phase_seconds", { phase: "promotion" })).toBe(result.seconds.promotion);
});

test("a kill drill passes, and is held to its own budget", async () => {
  expect(await run("kill")).toMatchObject({ ...PASSED, exitCode: 1, over_budget: ["detection"] });
  expect(
    (await splitguard.metrics()).get("splitguard_drill_budget_seconds", { kind: "kill", phase: "detection" }),
  ).toBe(1);
});

test("a partition drill passes when the primary stops in time", async () => {
  expect(await run("partition")).toMatchObject({ ...PASSED, exitCode: 0 });
});

test("S1: a freeze drill passes under the fence, with no second writer", async () => {
  const result = await run("freeze");
  expect(result).toMatchObject({ ...PASSED, exitCode: 0 });
  const [{ node, events }] = await splitguard.incidents();
  expect([node, events.some(({ kind }) => kind === "fence-verified")]).toEqual([result.node, true]);
});

test("a partition drill fails when nothing stops the old primary, and counts what was lost", async () => {
  const partition = { inject: call("freeze"), undo: ["true"] };
  await splitguard.reload({ mode: "observe", drills: { rejoin_timeout: "3s", faults: { partition } } });
  const result = await run("partition");
  expect(result).toMatchObject({ status: "failed", exitCode: 1, rejoined: false });
  expect(result.problems).toEqual([expect.stringContaining("past the ttl"), expect.stringContaining("two nodes")]);
  const ids = async (name) =>
    (await shard.node(name).postgres.query("SELECT id FROM splitguard_drill")).map(({ id }) => id);
  const survived = new Set(await ids(result.successor));
  const missing = (await ids(result.node)).filter((id) => !survived.has(id)).length;
  // HAProxy may cut one commit off before its acknowledgement.
  expect(result.writes.lost).toBeGreaterThan(0);
  expect([0, 1]).toContain(missing - result.writes.lost);
  await splitguard.restart();
  expect((await splitguard.metrics()).get("splitguard_drill_passed", { kind: "partition" })).toBe(0);
  expect((await splitguard.cli("drills", shard.scope)).stdout).toMatch(
    /partition +failed.*switchover +passed.*past the ttl/s,
  );
});
