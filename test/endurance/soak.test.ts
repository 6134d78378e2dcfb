import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Lab, startAlertmanager, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { moreProbes, publishScope } from "../support/fleet.ts";

const ROUNDS = Number(process.env.SOAK_ROUNDS ?? 6);
const lab = new Lab();
afterAll(() => lab.stop());

test("with databases, etcd and Alertmanager restarting, memory, handles and connections do not grow", {
  timeout: ROUNDS * 60_000,
}, async () => {
  const [etcd, a, alertmanager] = await Promise.all([
    startEtcd(lab, { members: 1 }),
    startPostgres(lab),
    startAlertmanager(lab, { route: { receiver: "none" }, receivers: [{ name: "none" }] }),
  ]);
  const b = await a.addStandby();
  await publishScope(etcd, "s", a, [a, b]);
  const env = { NODE_OPTIONS: `--expose-gc --import=${join(import.meta.dirname, "report-heap.mjs")}` };
  const config = { probe_interval: "20ms", alertmanager: [alertmanager.url], replication: { etcd: etcd.urls } };
  const splitguard = await startSplitguard(lab, { etcd, provision: [a], env, config });
  await b.catchUp(a);
  // A standing incident keeps the sweeps, the pushes and the journal busy.
  await splitguard.waitForMetric("splitguard_node_up", { node: b.name }, 1);
  expect((await splitguard.cli("fence", "s", b.name, "--yes")).exitCode).toBe(0);

  const sessions = () => a.value("SELECT count(*)::int FROM pg_stat_activity WHERE application_name = 'splitguard'");
  const handles = () => readdirSync(`/proc/${splitguard.service.pid}/fd`).length;
  const heapReports = () => [...splitguard.log().matchAll(/^live heap (\d+)$/gm)].map(([, bytes]) => Number(bytes));
  async function round() {
    await Promise.all([
      a.restart(),
      b.restart(),
      etcd.kill().then(() => etcd.start()),
      alertmanager.service.kill().then(() => alertmanager.service.start()),
    ]);
    await splitguard.reload();
    await splitguard.waitForMetric("splitguard_cluster_acting", {}, 1);
    await splitguard.waitForMetric("splitguard_replication_connected", {}, 1);
    await waitFor("both nodes", async () => (await splitguard.metrics()).sum("splitguard_node_up") === 2);
    await moreProbes(splitguard, 100);
  }
  async function liveHeap() {
    const reports = heapReports().length;
    splitguard.service.signal("SIGUSR2");
    return waitFor("a report", () => heapReports()[reports]);
  }

  await round();
  await round();
  const before = { heap: await liveHeap(), handles: handles() };
  for (let count = 0; count < ROUNDS; count++) await round();
  await waitFor("one monitor and one fencer", async () => (await sessions()) === 2);
  await waitFor(`about ${before.handles} handles`, () => handles() <= before.handles + 2);
  // Compiled code still grows a little in a process this young.
  expect((await liveHeap()) - before.heap).toBeLessThan(3 << 20);
  expect(splitguard.log()).not.toContain("a background task failed");
});
