import { readFileSync } from "node:fs";
import { fastify } from "fastify";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type Alertmanager,
  clusterOf,
  Lab,
  makeCertificates,
  type Postgres,
  prepareSplitguard,
  type Splitguard,
  startAlertmanager,
  startPostgres,
  waitFor,
} from "../../lab/index.ts";

// No Prometheus runs here: whatever Alertmanager holds was pushed.
const lab = new Lab();
const CLUSTER = 'bill"ing <b>';
const FAR = "https://splitguard.example.com";
let hanging: Alertmanager;
let working: Alertmanager;
let standby: Postgres;
let splitguard: Splitguard;

beforeAll(async () => {
  const config = { route: { receiver: "nobody" }, receivers: [{ name: "nobody" }] };
  [hanging, working] = await Promise.all([startAlertmanager(lab, config), startAlertmanager(lab, config)]);
  const primary = await startPostgres(lab);
  splitguard = await prepareSplitguard(lab, {
    config: { external_url: FAR, alertmanager: [hanging.url, working.url] },
  });
  standby = await primary.addStandby();
  splitguard.configure({ clusters: [clusterOf(CLUSTER, [primary, standby])] });
  await splitguard.provision(primary);
  await standby.catchUp(primary);
  await splitguard.start();
});
afterAll(() => lab.stop());

const alertIn = (alertmanager: Alertmanager, name: string) =>
  waitFor(name, async () => (await alertmanager.alerts()).find(({ labels }) => labels.alertname === name));
const failing = (alertmanager: string, value: number) =>
  splitguard.waitForMetric("splitguard_alertmanager_push_failing", { alertmanager }, value);

test("an incident is pushed with its id and link, and fenced, while another Alertmanager hangs", async () => {
  await failing(working.url, 0);
  expect(await working.alerts()).toEqual([]);
  hanging.service.freeze();
  await standby.promote();

  const { labels, annotations } = await alertIn(working, "ApprovalWaiting");
  const [{ id, node }] = await splitguard.incidents();
  expect(labels).toMatchObject({ cluster: CLUSTER, node, incident: id, severity: "critical" });
  expect(annotations.link).toBe(`${FAR}/#/incidents/${id}`);
  expect(annotations.description).toContain(`splitguard approve ${id}`);
  await alertIn(working, "MultiplePrimariesDetected");

  await splitguard.cli("approve", id, "--yes");
  const fenced = await alertIn(working, "NodeFenced");
  const [{ fence }] = await splitguard.incidents<{ fence: { undo: string } }>();
  expect(fenced.annotations.undo).toContain("ALTER SYSTEM RESET");
  expect(fenced.annotations.undo).toBe(fence.undo);
  await failing(hanging.url, 1);
});

test("an Alertmanager that lost its alerts gets them again, also from a restarted splitguard", async () => {
  await hanging.service.kill();
  await splitguard.restart();
  hanging.service.start();
  await alertIn(hanging, "NodeFenced");
  await failing(hanging.url, 0);
});

test("a reload switches to TLS and a login, and the password reaches no log", async () => {
  const { caFile, certFile, keyFile } = await makeCertificates(lab);
  const password = "p@ss: /%=#'";
  const seen: (string | undefined)[] = [];
  const proxy = fastify({ https: { cert: readFileSync(certFile), key: readFileSync(keyFile) } });
  proxy.post("/api/v2/alerts", async ({ headers }) => seen.push(headers.authorization));
  const url = await proxy.listen({ host: "127.0.0.1", port: await lab.port() });
  lab.defer(() => proxy.close());
  const login = { user: "push", password_file: splitguard.secret("push.pw", password) };

  await splitguard.reload({ alertmanager: { urls: [url], login } });
  await failing(url, 1);
  expect(seen).toEqual([]);
  await splitguard.reload({ alertmanager: { tls: { ca_file: caFile } } });
  await failing(url, 0);
  expect(seen[0]).toBe(`Basic ${btoa(`push:${password}`)}`);
  expect(splitguard.log()).not.toContain(password);
  await splitguard.stop();
});

test.each([
  [["localhost:9093"], /alertmanager.*expected an http/],
  [["http://user:hunter2@localhost:9093"], /put credentials in their own keys/],
  [{ urls: ["http://localhost:9093"], labels: { "data-centre": "a" } }, /alertmanager\.labels\.data-centre/],
])("the config %j is refused", async (alertmanager, cause) => {
  const { stderr } = await (await prepareSplitguard(lab, { config: { alertmanager } })).cli("serve", "--config.check");
  expect(stderr).toMatch(cause);
  expect(stderr).not.toContain("hunter2");
});
