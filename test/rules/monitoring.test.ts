import { afterAll, beforeAll, expect, test } from "vitest";
import { startHaproxy } from "../../lab/haproxy.ts";
import {
  Lab,
  loginFor,
  type PatroniNode,
  prepareSplitguard,
  program,
  type Shard,
  type Splitguard,
  startEtcd,
  startLedger,
  startShard,
  waitFor,
} from "../../lab/index.ts";
import { MYSQL_APP, type Mysql, startMysql, startMysqlShard } from "../../lab/mysql.ts";
import { mysqlClusterOf, prepareMysqlSplitguard } from "../../lab/mysql-splitguard.ts";
import { type Monitoring, startShippedMonitoring } from "../../lab/shipped-monitoring.ts";
import { interpolated, panelQueries } from "../dashboards/panels.ts";
import { drill, probeLogin, untilDrillable } from "../drills/support.ts";
import { alerts } from "./shipped.ts";

// One story on one lab, in order: a switchover, then a split-brain, then its fence is undone from the page.
const lab = new Lab();
const externalLabels = { region: "west" };
let shard: Shard;
let acting: Splitguard;
let watching: Splitguard;
let onMysql: Splitguard;
let primaries: Record<string, Mysql>;
let monitoring: Monitoring;
let rogue: PatroniNode;

beforeAll(async () => {
  const etcd = await startEtcd(lab, { members: 1 });
  shard = await startShard(lab, { etcd, ttl: 30, retryTimeout: 10, dynamic: { failsafe_mode: true } });
  acting = await prepareSplitguard(lab, { etcd, config: { triggers: ["webhook"] } });
  watching = await prepareSplitguard(lab, { etcd, config: { mode: "observe", triggers: ["webhook"] } });
  const [pair, mariadb] = await Promise.all([startMysqlShard(lab, "mysql", 2), startMysql(lab, "mariadb")]);
  primaries = { mysql: pair[0], mariadb };
  const clusters = [mysqlClusterOf("mysql", pair), mysqlClusterOf("mariadb", [mariadb])];
  onMysql = await prepareMysqlSplitguard(lab, Object.values(primaries), { clusters });
  monitoring = await startShippedMonitoring(lab, [acting, watching, onMysql], { externalLabels });
  acting.configure({ alertmanager: { urls: [monitoring.alertmanager.url], labels: externalLabels } });
  const map = lab.write("shard-map.json", "");
  acting.configure({ audit: { interval: "5s" }, routers: [{ name: "map", file: map, converge: true }] });
  const servers = shard.nodes.map(({ name, postgres, apiUrl }) => ({ name, address: postgres.address, apiUrl }));
  const { ports } = await startHaproxy(lab, { writes: servers });
  const switchover = ["-c", shard.nodes[0].configFile, "switchover", "--force", "--candidate", "{candidate}"];
  acting.configure({
    drills: {
      clusters: { [shard.scope]: { through: `127.0.0.1:${ports.writes}` } },
      login: await probeLogin(lab, (await shard.leader()).postgres),
      faults: { switchover: { inject: [program("patronictl"), ...switchover] } },
      command_timeout: "90s",
      budgets: { client_recovery: "2m", lost_writes: 0 },
    },
  });
  await acting.provision(shard);
  await Promise.all([acting.start(), watching.start(), onMysql.start()]);
  await Promise.all([acting.waitWatching(shard), watching.waitWatching(shard), monitoring.prometheus.waitScraped()]);
});
afterAll(() => lab.stop());

const hasData = async (query: string) => (await monitoring.prometheus.query(query)).length > 0;
const until = (query: string) => waitFor(query, () => hasData(query));

test("N5, N9: a switchover under two scraped instances pages nobody", async () => {
  await until("count(pg_is_in_recovery == 0) == 2");
  await untilDrillable(acting, "switchover", shard.scope);
  expect(await drill(acting, "switchover", shard.scope)).toMatchObject({ problems: [] });
  const leader = await shard.waitHealthy();
  await until(`count(pg_is_in_recovery{node="${leader.name}"} == 0) == 2 and count(pg_is_in_recovery == 1) == 4`);
  expect(await hasData('last_over_time(ALERTS{alertstate="firing",severity="critical"}[1h])')).toBe(false);
  expect(monitoring.pager.pages).toEqual([]);
  expect(await acting.incidents()).toEqual([]);
});

test("S3: the webhook alone fences a split-brain, through Prometheus and Alertmanager", async () => {
  const leader = await shard.leader();
  const ledger = await startLedger(leader.postgres);
  [rogue] = await shard.standbys();
  await rogue.postgres.catchUp(leader.postgres);
  rogue.freeze();
  await rogue.postgres.promote();

  await acting.waitForMetric("splitguard_node_fenced", { node: rogue.name }, 1);
  await expect(rogue.postgres.query("SELECT 1")).rejects.toThrow(/pg_hba.conf rejects|fenced_by_splitguard/);
  await ledger.waitForAcks(3);
  await ledger.stop();
  expect((await acting.metrics()).get("splitguard_webhook_alerts_total", { result: "accepted" })).toBeGreaterThan(0);
  expect(await acting.incidents()).toMatchObject([{ cluster: shard.scope, node: rogue.name }]);
  // This one sees the same, but no webhook reaches it.
  expect(await watching.incidents()).toEqual([]);
});

test("N9: the push and the rule make one alert and one page between them", async () => {
  const { alertmanager, pager } = monitoring;
  const [{ id }] = await acting.incidents();
  const named = async (name: string) => (await alertmanager.alerts()).filter(({ labels }) => labels.alertname === name);
  for (const name of ["MultiplePrimariesDetected", "NodeFenced"]) {
    await until(`ALERTS{alertname="${name}",alertstate="firing"}`);
    await waitFor(`${name} to be pushed`, async () => (await named(name)).some((a) => a.annotations.incident === id));
    const [fromRule] = (await monitoring.prometheus.alerts()).filter(({ labels }) => labels.alertname === name);
    expect((await named(name)).map(({ labels }) => labels)).toEqual([{ ...fromRule.labels, ...externalLabels }]);
  }
  await waitFor("the page", () => pager.pages.length > 0);
  expect(pager.firing({ alertname: "MultiplePrimariesDetected" })).toHaveLength(1);
  const groups = await (await fetch(`${alertmanager.url}/api/v2/alerts/groups?receiver=pager`)).json();
  expect(groups.filter(({ receiver }) => receiver.name === "pager")).toMatchObject([
    { labels: { cluster: shard.scope } },
  ]);
});

test("every query of every dashboard returns data during the incident", async () => {
  const clusterFor = (expr: string) => (expr.includes("splitguard_mysql_") ? "mysql" : shard.scope);
  const answered = new Set<string>();
  await waitFor("every panel to have data", async () => {
    for (const { expr } of panelQueries)
      if (!answered.has(expr) && (await hasData(interpolated(expr, clusterFor(expr))))) answered.add(expr);
    const empty = panelQueries.filter(({ expr }) => !answered.has(expr)).map(({ panel }) => panel);
    if (empty.length > 0) throw new Error(`no data in ${[...new Set(empty)].join("; ")}`);
    return true;
  });
});

test("the shard dashboard shows who leads and who is fenced, each once", async () => {
  const { expr } = panelQueries.find(({ panel }) => panel.endsWith("Lease against role"));
  const roles = await monitoring.prometheus.query(interpolated(expr, shard.scope));
  const roleOf = Object.fromEntries(roles.map(({ labels, value }) => [value, labels.node]));
  expect(roles).toHaveLength(3);
  expect(roleOf).toEqual({ 0: expect.any(String), 3: (await shard.leader()).name, 4: rogue.name });
});

test("the SQL in the rule's page lifts the fence, with splitguard stopped", async () => {
  await acting.stop();
  const { host, port, binDir } = rogue.postgres;
  const [script] = alerts.NodeFenced.annotations.undo.match(/^PGOPTIONS.*^SQL$/ms);
  await lab.run(["sh", "-c", script.replace("HOST", host).replace("PORT", String(port))], {
    env: { PGPASSWORD: loginFor("fencer").password, PATH: `${binDir}:${process.env.PATH}` },
  });
  await watching.waitForMetric("splitguard_node_fence_marker", { node: rogue.name }, undefined);
  await waitFor("a commit", () => rogue.postgres.query("CREATE TABLE after_undo ()"));
});

test("the SQL in the rule's page lifts a fence on MySQL and on MariaDB", async () => {
  for (const [cluster, { address }] of Object.entries(primaries))
    await onMysql.cliWith({ reject: true }, "fence", cluster, address, "--yes");
  await onMysql.stop();
  const lines = alerts.NodeFenced.annotations.undo
    .split(/^On MySQL.*\n/m)[1]
    .trim()
    .split("\n");
  for (const [flavor, server] of Object.entries(primaries)) {
    const write = () => server.query("CREATE TABLE shop.after_undo (id INT PRIMARY KEY)", MYSQL_APP);
    await expect(write()).rejects.toThrow(/locked|offline/);
    const fencer = await server.connect(loginFor("fencer"), { multipleStatements: true });
    await fencer.query(lines.filter((_, index) => flavor === "mysql" || index !== 1).join("\n"));
    await fencer.end();
    await write();
  }
});
