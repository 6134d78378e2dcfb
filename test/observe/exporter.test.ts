import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, prepareSplitguard, startPostgres, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { listed, moreProbes, verdictIs } from "../support/fleet.ts";

const PASSWORD = `p@s:s/w%o=r#d 'x"é`;
const ODD_NAME = 'b "2"\\';

const lab = new Lab();
let primary;
let standby;
let twin;
let relay;
let splitguard;

beforeAll(async () => {
  primary = await startPostgres(lab, {
    tls: true,
    hba: ["hostnossl all splitguard_monitor,splitguard_fencer all reject"],
  });
  standby = await primary.addStandby();
  twin = await primary.addStandby();
  const stranger = await startPostgres(lab, { tls: true });
  relay = await startRelay(lab, twin);
  const byName = { address: `localhost:${primary.port}` };
  const nodes = {
    a: primary,
    b: standby,
    [ODD_NAME]: relay,
    named: byName,
    pooled: await startRelay(lab, primary),
    x: stranger,
  };
  splitguard = await prepareSplitguard(lab, { config: { clusters: [listed("c", nodes)] } });
  const password_file = splitguard.secret("odd.pw", PASSWORD);
  const ca_file = splitguard.secret(
    "ca.pem",
    [primary, stranger].map(({ certificates }) => readFileSync(certificates.caFile, "utf8")).join(""),
  );
  splitguard.configure({ postgres: { monitor: { password_file }, tls: { ca_file } } });
  for (const server of [primary, stranger]) await splitguard.provision(server);
  await Promise.all([standby.catchUp(primary), twin.catchUp(primary)]);
  await splitguard.start();
  await waitFor("every node", async () => (await splitguard.metrics()).sum("splitguard_node_up") === 6);
});
afterAll(() => lab.stop());

test("E5: a password full of special characters works over TLS, and is never shown", async () => {
  const printed = await splitguard.cli("provision", "--print");
  expect(printed.stdout).toContain("SCRAM-SHA-256$4096:");
  const shown = [
    printed.stdout,
    splitguard.log(),
    (await splitguard.metrics()).text,
    (await splitguard.cli("status", "--json")).stdout,
  ];
  expect(shown.join()).not.toContain("w%o=r#d");
});

test("N3, N4: a stranger is a warning, and one server under three addresses is one node", async () => {
  await moreProbes(splitguard);
  const metrics = await splitguard.metrics();
  expect(metrics.get("splitguard_cluster_primaries")).toBe(1);
  expect(metrics.all("pg_is_in_recovery").map(({ labels, value }) => [labels.node, value])).toEqual([
    ["a", 0],
    ["b", 1],
    [ODD_NAME, 1],
  ]);
  expect(metrics.all("splitguard_node_foreign").map(({ labels }) => labels.node)).toEqual(["x"]);
  expect(await splitguard.incidents()).toEqual([]);
  expect(await splitguard.cli("status")).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("x has another system identifier"),
  });
  expect((await splitguard.cli("fence", "c", "x", "--yes")).stderr).toContain("refused by the rule member");
});

test("E4: standbys that share an application_name make no duplicate series, and promtool accepts the page", async () => {
  for (const server of [standby, twin]) {
    await server.query(`ALTER SYSTEM SET primary_conninfo = '${primary.adminUrl}?application_name=same'`);
    await server.query("SELECT pg_reload_conf()");
  }
  await waitFor(
    "both",
    async () =>
      (await primary.value("SELECT count(*)::int FROM pg_stat_replication WHERE application_name = 'same'")) === 2,
  );
  await moreProbes(splitguard);
  const { samples, text } = await splitguard.metrics();
  expect(new Set(samples.map(({ name, labels }) => name + JSON.stringify(labels))).size).toBe(samples.length);
  await lab.run(["sh", "-c", 'promtool check metrics < "$0"', lab.write("page.txt", text)]);
});

test("E1: lag is 0 on an idle pair, and grows while replay is held or the standby is cut off", async () => {
  const lag = async (name) => (await splitguard.metrics()).get(`splitguard_replication_lag_${name}`, { node: "b" });
  await splitguard.waitForMetric("splitguard_replication_lag_seconds", { node: "b" }, 0);
  await standby.query("SELECT pg_wal_replay_pause()");
  await primary.query("CREATE TABLE t AS SELECT 1");
  await waitFor("lag", async () => (await lag("seconds")) > 1 && (await lag("bytes")) > 0);
  await standby.query("SELECT pg_wal_replay_resume()");
  await splitguard.waitForMetric("splitguard_replication_lag_seconds", { node: "b" }, 0);

  await standby.query("ALTER SYSTEM SET primary_conninfo = ''");
  await standby.query("SELECT pg_reload_conf()");
  await waitFor("the cut", async () => (await lag("seconds")) > 1);
  expect((await splitguard.metrics()).get("splitguard_node_timeline", { node: "b" })).toBe(1);
});

test("E3: a node that hangs is unknown, the others stay fresh, and connections do not pile up", async () => {
  relay.silence();
  await splitguard.waitForMetric("splitguard_node_up", { node: ODD_NAME }, 0);
  const failures = async () => (await splitguard.metrics()).get("splitguard_probes_total", { result: "failed" });
  const before = await failures();
  await primary.query("CREATE TABLE u AS SELECT 1");
  const position = Number(await primary.value("SELECT pg_current_wal_lsn() - '0/0'"));
  await waitFor(
    "a fresh sample",
    async () => (await splitguard.metrics()).get("splitguard_node_lsn_bytes", { node: "a" }) >= position,
  );
  await waitFor("another failed probe", async () => (await failures()) > before);
  expect(
    (await splitguard.metrics()).samples.filter(({ labels }) => labels.node === ODD_NAME).map(({ name }) => name),
  ).toEqual(["splitguard_node_up"]);
  // The fencer's standing session, and at most one attempt of the probe.
  expect(relay.open.size).toBeLessThanOrEqual(2);
  relay.restore();
  await splitguard.waitForMetric("splitguard_node_up", { node: ODD_NAME }, 1);
});

test("E2: a promoted node shows its new timeline before any checkpoint", async () => {
  await twin.promote();
  await splitguard.waitForMetric("pg_is_in_recovery", { node: ODD_NAME }, 0);
  expect((await splitguard.metrics()).get("splitguard_node_timeline", { node: ODD_NAME })).toBe(2);
  await verdictIs(splitguard, "c", "no-authority");
  expect((await splitguard.cli("status")).exitCode).toBe(2);
});

test("SIGHUP and /-/reload reload, and a bad config leaves the old one running", async () => {
  splitguard.configure({ probe_intervall: "1s" });
  const refused = await splitguard.api("/-/reload", { method: "POST" });
  expect(refused).toMatchObject({ status: 400, text: expect.stringContaining("probe_intervall: unknown key") });
  expect((await splitguard.metrics()).get("splitguard_config_last_reload_successful")).toBe(0);
  await moreProbes(splitguard);

  splitguard.configure({ probe_intervall: undefined, clusters: [listed("d", { a: primary })] });
  splitguard.service.signal("SIGHUP");
  await splitguard.waitForMetric("splitguard_node_up", { cluster: "d" }, 1);
  expect((await splitguard.metrics()).all("splitguard_node_up", { cluster: "c" })).toEqual([]);
  expect((await splitguard.cli("status")).exitCode).toBe(0);
});

test("status cannot tell when a certificate is not trusted", async () => {
  splitguard.configure({ postgres: { tls: { ca_file: undefined } } });
  expect(await splitguard.cli("status")).toMatchObject({ exitCode: 3, stdout: expect.stringContaining("certificate") });
});
