import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { startConsul } from "../../lab/consul.ts";
import { startHaproxy } from "../../lab/haproxy.ts";
import { ADMIN, Lab, repositoryDir, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { startPgbouncer } from "../../lab/pgbouncer.ts";
import { fenceIn, moreProbes } from "../support/fleet.ts";
import { layerOver } from "./layer-over.ts";

const SHARDS = Array.from({ length: 16 }, (_, index) => `shard-${index + 1}`);
const lab = new Lab();
const mapFile = join(lab.dir, "map.json");
let etcd;
let consul;
let a;
let b;
let haproxy;
let pgbouncer;
let splitguard;

const put = (key, value) =>
  fetch(`${etcd.urls[0]}/v3/kv/put`, {
    method: "POST",
    body: JSON.stringify({ key: btoa(key), value: btoa(typeof value === "string" ? value : JSON.stringify(value)) }),
  });
const lead = (server) => Promise.all(SHARDS.map((shard) => put(`/service/${shard}/leader`, server.name)));
const each = (value) => Object.fromEntries(SHARDS.map((shard) => [shard, value]));
const entryOf = ({ host, port }) => ({ host, port, zone: "west" });
const mapTo = (server) => ({ format: 1, owner: "payments", shards: { ...each(entryOf(server)), legacy: "old:1" } });
const portOf = async (session) => (await session.query("SELECT inet_server_port() AS port")).rows[0].port;
const viaHaproxy = (shard) => a.connect({ port: haproxy.ports[shard] });
const commandDir = lab.mkdir("command");

function proxies(more = {}) {
  const login = { user: ADMIN.user, password_file: lab.write("bouncer.pw", ADMIN.password) };
  return [
    { name: "haproxy", haproxy: { socket: haproxy.socket } },
    { name: "pgbouncer", pgbouncer: { address: pgbouncer.address, login, databases: pgbouncer.databasesFile } },
  ].map((router) => ({ ...router, interval: "200ms", pace: "100ms", timeout: "20s", ...more }));
}

function maps(more = {}) {
  const read = `cd ${commandDir}; printf '{"shards":{'; for f in *; do printf '"%s":"%s",' $f $(cat $f); done; printf '"x":0}}'`;
  const write = ["sh", "-c", 'echo "$2" >"$0/$1"', commandDir, "{route}", "{host}:{port}"];
  return [
    { name: "file", file: mapFile },
    { name: "etcd", etcd: { endpoints: etcd.urls, key: "/maps/shards" } },
    { name: "consul", consul: { agent: consul.urls, key: "maps/shards" } },
    { name: "command", command: { read: ["sh", "-c", read], write }, interval: "1s" },
  ].map((router) => ({ interval: "200ms", pace: "100ms", timeout: "20s", batch: 3, ...router, ...more }));
}

const all = (more) => [...proxies(more), ...maps(more)];
const sumIs = (name, labels, value, instance = splitguard) =>
  waitFor(`${name} to add up to ${value}`, async () => {
    const metrics = await instance.metrics();
    const sum = metrics.sum(`splitguard_router_${name}`, labels);
    if (sum !== value) throw new Error(`it is ${sum}\n${instance.service.logTail()}`);
    return true;
  });
const routerView = async (name) => (await splitguard.api("/api/v1/routers")).json.find((each) => each.name === name);

beforeAll(async () => {
  [etcd, consul, a] = await Promise.all([
    startEtcd(lab),
    startConsul(lab),
    startPostgres(lab, { name: "a", settings: { max_connections: 200 } }),
  ]);
  b = await a.addStandby({ name: "b" });
  const identifier = await a.value("SELECT system_identifier::text FROM pg_control_system()");
  for (const shard of SHARDS) {
    await put(`/service/${shard}/initialize`, identifier);
    await put(`/service/${shard}/config`, {});
    // The manager knows the nodes by name, and the proxies by IP address.
    for (const { name, port } of [a, b])
      await put(`/service/${shard}/members/${name}`, {
        conn_url: `postgres://localhost:${port}/postgres`,
        state: "running",
      });
    writeFileSync(join(commandDir, shard), a.address);
  }
  await lead(a);
  writeFileSync(mapFile, JSON.stringify(mapTo(a)));
  await put("/maps/shards", mapTo(a));
  await consul.api("kv/maps/shards", "PUT", mapTo(a));
  haproxy = await startHaproxy(lab, {
    ...each([a, { name: "b", address: b.address, flags: "disabled" }]),
    // So seldom that no check undoes what the layer did.
    checked: [{ name: "a", address: a.address, flags: "check inter 1h" }],
    tracking: [{ name: "a", address: a.address, flags: "track checked/a" }],
    portless: [{ name: "x", address: "127.0.0.1" }, a],
  });
  pgbouncer = await startPgbouncer(lab, each(a));
  // With no trigger, nothing is fenced.
  const config = {
    instance: "one",
    replication: { etcd: etcd.urls },
    probe_interval: "500ms",
    triggers: [],
    routers: all(),
  };
  splitguard = await startSplitguard(lab, { etcd, provision: [a], config });
  await b.catchUp(a);
});
afterAll(() => lab.stop());

describe("observing", () => {
  test("every kind of router is read, and compared with the rightful primary", async () => {
    await sumIs("reaches_primary", {}, 6 * 16);
    await sumIs("route", { target: "a" }, 6 * 16);
    await sumIs("misrouted", {}, 0);
    await sumIs("up", {}, 6);
  });

  test("a route to a standby is reported, and left alone unless convergence is asked for", async () => {
    await haproxy.send("set server shard-2/b state ready");
    await splitguard.waitForMetric("splitguard_router_misrouted", { router: "haproxy", cluster: "shard-2" }, 1);
    const { routes } = await routerView("haproxy");
    expect(routes.find(({ cluster }) => cluster === "shard-2")).toMatchObject({ targets: ["a", "b"], primary: "a" });
    await moreProbes(splitguard, 64);
    expect((await haproxy.statuses("shard-2")).b).toBe("no check");
  });

  test("nor is it changed in observe mode, or under a hold", async () => {
    const stays = async () => {
      await splitguard.waitForMetric("splitguard_router_misrouted", { router: "haproxy", cluster: "shard-2" }, 1);
      await moreProbes(splitguard, 64);
      expect((await haproxy.statuses("shard-2")).b).toBe("no check");
    };
    await splitguard.reload({ mode: "observe", routers: proxies({ converge: true }) });
    await stays();
    await splitguard.api("/api/v1/holds/shard-2", { method: "PUT", json: { for: "1h", reason: "work" } });
    await splitguard.reload({ mode: "auto" });
    await stays();
    await splitguard.api("/api/v1/holds/shard-2", { method: "DELETE" });
    await waitFor("the standby to be closed", async () => (await haproxy.statuses("shard-2")).b === "MAINT");
  });

  test("a disabled PgBouncer database does not reach the primary, and convergence leaves it alone", async () => {
    const labels = { router: "pgbouncer", cluster: "shard-6" };
    await pgbouncer.admin('DISABLE "shard-6"');
    await expect(pgbouncer.connect("shard-6")).rejects.toThrow();
    await splitguard.waitForMetric("splitguard_router_reaches_primary", labels, 0);
    await moreProbes(splitguard, 16);
    await pgbouncer.admin('ENABLE "shard-6"');
    await splitguard.waitForMetric("splitguard_router_reaches_primary", labels, 1);
    expect((await splitguard.metrics()).sum("splitguard_router_changes_total", { router: "pgbouncer" })).toBe(0);
  });

  test("a router that cannot be read is down, with the cause, and a broken map is never overwritten", async () => {
    const broken = lab.write("broken.json", '{"shards": {"shard-1": "a:1", "password": hunter2');
    const absent = { name: "absent", haproxy: { socket: join(lab.dir, "none.sock") } };
    await splitguard.reload({ routers: [{ name: "broken", file: broken, converge: true }, absent] });
    for (const router of ["broken", "absent"]) await splitguard.waitForMetric("splitguard_router_up", { router }, 0);
    expect((await routerView("broken")).error).toBe("the shard map cannot be read: it is not JSON");
    expect(readFileSync(broken, "utf8")).toMatch(/hunter2$/);
    expect((await splitguard.metrics()).all("splitguard_router_misrouted")).toEqual([]);
  });

  test("one of PgBouncer's stats_users is enough to observe", async () => {
    const { address } = await startPgbouncer(lab, { "shard-1": a }, ["admin_users =", `stats_users = ${ADMIN.user}`]);
    await splitguard.reload({ routers: [{ name: "stats", pgbouncer: { ...proxies()[1].pgbouncer, address } }] });
    await splitguard.waitForMetric("splitguard_router_reaches_primary", { router: "stats", cluster: "shard-1" }, 1);
  });

  test("a socket that may not change anything says so", async () => {
    await haproxy.send("set server shard-2/b state ready");
    await splitguard.reload({
      routers: [{ name: "weak", haproxy: { socket: haproxy.operatorSocket }, converge: true }],
    });
    const { error } = await waitFor("a failure", async () =>
      (await routerView("weak")).routes.find((view) => view.error),
    );
    expect(error).toContain("needs level admin");
    await haproxy.send("set server shard-2/b state maint");
  });

  test("the role-change script prompts a pass, as Patroni and as orchestrator call it", async () => {
    const file = join(lab.dir, "prompted.json");
    const script = [join(repositoryDir, "deploy/hooks/role-change"), "--url", splitguard.url];
    script.push("--token-file", join(splitguard.dir, "hook.token"));
    await splitguard.reload({ routers: [{ name: "slow", file, interval: "1h", routes: { "shard-1": "first" } }] });
    await splitguard.waitForMetric("splitguard_router_up", { router: "slow" }, 0);
    writeFileSync(file, JSON.stringify({ shards: { first: b.address } }));
    expect((await lab.run([...script, "on_role_change", "master", "shard-1"])).stderr).toMatch(/: noted [^\n]*$/);
    await splitguard.waitForMetric("splitguard_router_route", { router: "slow", target: "b" }, 1);
    writeFileSync(file, JSON.stringify({ shards: { first: a.address } }));
    await lab.run(script, { env: { ORC_FAILURE_CLUSTER_ALIAS: "shard-1" } });
    await splitguard.waitForMetric("splitguard_router_route", { router: "slow", target: "a" }, 1);
    expect((await lab.run([...script, "on_role_change", "master", "nope"])).stderr).toContain(
      "there is no cluster nope",
    );
    const path = "/api/v1/hooks/role-change?cluster=shard-1";
    expect((await splitguard.api(path, { method: "POST", token: splitguard.tokenFor("viewer") })).status).toBe(403);
  });
});

test("the routers layer cuts routes and sessions, is never a full fence, outlasts a reload and is undone", async () => {
  await splitguard.reload({
    fence_layers: ["routers"],
    triggers: ["observation"],
    routers: proxies({ converge: true }),
  });
  const sessions = [await viaHaproxy("shard-3"), await pgbouncer.connect("shard-3")];
  const bystander = await pgbouncer.connect("shard-4");
  for (const session of [...sessions, bystander]) await session.query("BEGIN");
  await put("/service/shard-3/leader", "b");
  expect((await fenceIn(splitguard, "a", "failed")).fence.error).toBe("routers: clients can bypass it");
  for (const session of sessions) await expect(portOf(session)).rejects.toThrow();
  expect(await portOf(bystander)).toBe(a.port);
  await bystander.end();
  expect(await pgbouncer.database("shard-3")).toMatchObject({ paused: 1 });

  await haproxy.service.stop();
  await haproxy.start();
  await waitFor("the cut to be made again", async () => (await haproxy.statuses("shard-3")).a === "MAINT");
  expect(await pgbouncer.database("shard-3")).toMatchObject({ paused: 1 });

  await splitguard.reload({ routers: proxies() });
  await put("/service/shard-3/leader", "a");
  const { id } = await fenceIn(splitguard, "a", "lifted");
  await splitguard.api(`/api/v1/incidents/${id}/close`, { method: "POST" });
  expect((await splitguard.api("/api/v1/incidents?open=true")).json).toEqual([]);
  expect(await haproxy.statuses("shard-3")).toEqual({ a: "no check", b: "MAINT" });
  expect(await pgbouncer.database("shard-3")).toMatchObject({ paused: 0 });
});

describe("the routers layer, on a node that lost the lease", () => {
  const over = (...routers) => layerOver(lab, routers, { fenced: a, holder: b });
  const inHaproxy = (routes, more = {}) => over({ ...proxies()[0], routes: { shard: routes }, ...more });
  const inPgbouncer = (name, place) => ({
    name,
    routes: { shard: "shard-7" },
    pgbouncer: { login: proxies()[1].pgbouncer.login, ...place },
  });
  const statusOf = async (backend) => (await haproxy.statuses(backend)).a;

  beforeEach(async () => {
    for (const server of ["checked/a", "tracking/a", "portless/x", "portless/a"])
      await haproxy.send(`set server ${server} state ready`);
    await haproxy.send("set server checked/a health up");
  });

  test.each([false, true])("leaves a checked server to its check at the lift, with converge %s", async (converge) => {
    const layer = inHaproxy("checked", { converge });
    await layer.apply();
    expect(await statusOf("checked")).toBe("MAINT");
    await layer.undo();
    expect(await statusOf("checked")).toMatch(/^DOWN/);
  });

  test("cuts a tracking server that is only down, and hands it back to the check that it tracks", async () => {
    await haproxy.send("set server checked/a health down");
    const layer = inHaproxy("tracking", { converge: true });
    await layer.apply();
    expect(await statusOf("tracking")).toBe("MAINT");
    await layer.undo();
    expect(await statusOf("tracking")).toMatch(/^DOWN/);
  });

  test.each([
    ["checked", "tracking"],
    ["tracking", "checked"],
  ])("cuts and lifts %s, then %s, though maintenance is inherited", async (...routes) => {
    const session = await viaHaproxy("tracking");
    const layer = inHaproxy(routes);
    await layer.apply();
    await expect(portOf(session)).rejects.toThrow();
    await layer.undo();
    for (const route of routes) expect(await statusOf(route)).toMatch(/^DOWN/);
  });

  test("takes a server with no port for the only node on its host", async () => {
    const layer = inHaproxy("portless", { addresses: { [b.address]: `127.0.0.2:${b.port}` } });
    await layer.apply();
    expect(await haproxy.statuses("portless")).toEqual({ x: "MAINT", a: "MAINT" });
    await layer.undo();
    expect(await haproxy.statuses("portless")).toEqual({ x: "no check", a: "no check" });
  });

  test("fails where a server with no port may be either node, but cuts all the rest", async () => {
    await expect(inHaproxy(["portless", "checked"]).apply()).rejects.toThrow("portless/x has no port");
    expect(await haproxy.statuses("portless")).toEqual({ x: "no check", a: "MAINT" });
    expect(await statusOf("checked")).toBe("MAINT");
    await inHaproxy("portless", { addresses: { [a.address]: "127.0.0.1:0" } }).apply();
    expect((await haproxy.statuses("portless")).x).toBe("MAINT");
  });

  test("ends the sessions of a disabled database, which is still disabled after the lift", async () => {
    const session = await pgbouncer.connect("shard-7");
    await session.query("BEGIN");
    await pgbouncer.admin('DISABLE "shard-7"');
    const layer = over(inPgbouncer("pool", { address: pgbouncer.address }));
    await layer.apply();
    await expect(portOf(session)).rejects.toThrow();
    await layer.undo();
    expect(await pgbouncer.database("shard-7")).toMatchObject({ paused: 0, disabled: 1 });
    await pgbouncer.admin('ENABLE "shard-7"');
  });

  test("refuses a port that PgBouncer processes share, and cuts each through its socket", async () => {
    const start = (port) => startPgbouncer(lab, { "shard-7": a }, ["so_reuseport = 1"], port);
    const first = await start(undefined);
    const processes = [first, await start(first.port)];
    const paused = () => Promise.all(processes.map(async (one) => (await one.database("shard-7")).paused));
    await expect(over(inPgbouncer("pool", { address: first.address })).apply()).rejects.toThrow(
      /so_reuseport.*pgbouncer\.socket/,
    );
    const layer = over(...processes.map(({ socket }, index) => inPgbouncer(`pool-${index}`, { socket })));
    await layer.apply();
    expect(await paused()).toEqual([1, 1]);
    await layer.undo();
    expect(await paused()).toEqual([0, 0]);
  });
});

describe("16 shards that change leader together", () => {
  const torn = [];
  let reads = 0;
  let reader;
  let second;

  beforeAll(async () => {
    await splitguard.reload({ fence_layers: ["sql"], triggers: [], routers: all({ converge: true }) });
    const { replication, probe_interval, triggers, routers } = splitguard.config;
    second = await startSplitguard(lab, {
      etcd,
      config: { instance: "two", replication, probe_interval, triggers, routers },
    });
    await sumIs("reaches_primary", {}, 6 * 16, second);
    const moved = new Set();
    reader = setInterval(() => {
      const text = readFileSync(mapFile, "utf8");
      reads++;
      try {
        const { shards } = JSON.parse(text);
        for (const shard of SHARDS) {
          if (shards[shard].port === b.port) moved.add(shard);
          else if (moved.has(shard)) torn.push(`${shard} went back`);
        }
      } catch {
        torn.push(text);
      }
    }, 2);
  });
  afterAll(() => clearInterval(reader));

  test("do not move while the holder takes no writes", async () => {
    await lead(b);
    await waitFor(
      "no rightful primary",
      async () => (await splitguard.metrics()).all("splitguard_router_misrouted").length === 0,
    );
    await moreProbes(splitguard, 64);
    expect(JSON.parse(readFileSync(mapFile, "utf8"))).toEqual(mapTo(a));
  });

  test("converge in every router under two instances, with no torn map and no session left behind", async () => {
    const sessions = [await viaHaproxy("shard-5"), await pgbouncer.connect("shard-5")];
    for (const session of sessions) await session.query("BEGIN");
    await b.promote();
    await sumIs("route", { target: "b" }, 6 * 16);
    await sumIs("route", { target: "a" }, 0);
    await sumIs("reaches_primary", {}, 6 * 16);

    const expected = mapTo({ host: "localhost", port: b.port });
    expect(JSON.parse(readFileSync(mapFile, "utf8"))).toEqual(expected);
    expect(JSON.parse(await etcd.get("/maps/shards"))).toEqual(expected);
    expect(await consul.api("kv/maps/shards?raw")).toEqual(expected);
    expect(torn).toEqual([]);
    expect(reads).toBeGreaterThan(16);
    for (const session of sessions) await expect(portOf(session)).rejects.toThrow();
    for (const shard of SHARDS) {
      for (const session of [await viaHaproxy(shard), await pgbouncer.connect(shard)]) {
        expect(await portOf(session)).toBe(b.port);
        await session.end();
      }
    }
    const changes = async (instance) =>
      (await instance.metrics()).get("splitguard_router_changes_total", { router: "etcd", result: "succeeded" });
    await waitFor(
      "each shard to be moved once",
      async () => (await changes(splitguard)) + (await changes(second)) === 16,
    );
    expect(Math.min(await changes(splitguard), await changes(second))).toBeGreaterThan(0);
  });

  test("heal with no event: a map that was deleted, and a HAProxy that restarted", async () => {
    clearInterval(reader);
    renameSync(mapFile, `${mapFile}.old`);
    await haproxy.service.stop();
    await haproxy.start();
    await waitFor(
      "the map",
      () => existsSync(mapFile) && Object.keys(JSON.parse(readFileSync(mapFile, "utf8")).shards).length === 16,
    );
    for (const shard of SHARDS) await waitFor(shard, async () => (await haproxy.statuses(shard)).a === "MAINT");
  });

  test("stay as they are without quorum", async () => {
    await etcd.kill();
    for (const instance of [splitguard, second])
      await waitFor("no quorum", async () => (await instance.metrics()).sum("splitguard_authority_quorum") === 0);
    writeFileSync(mapFile, JSON.stringify(mapTo(a)));
    await sumIs("route", { router: "file", target: "a" }, 16);
    await moreProbes(splitguard, 64);
    expect(JSON.parse(readFileSync(mapFile, "utf8"))).toEqual(mapTo(a));
  });
});
