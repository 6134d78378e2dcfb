import { existsSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, SPLITGUARD, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { publishScope } from "../support/fleet.ts";
import { drill, probeLogin, untilDrillable } from "./support.ts";

// The fault is a file, so nothing fails over and a drill waits until it is stopped.
const lab = new Lab();
const fault = join(lab.dir, "fault");
const fileFault = { inject: ["touch", fault], undo: ["rm", "-f", fault] };
let primary;
let standby;
let splitguard;

const drills = async () => (await splitguard.api("/api/v1/drills")).json;
const refusal = async (...args) => (await splitguard.cli("drill", ...args)).stderr;
const healthy = () => untilDrillable(splitguard, "freeze", "s");

async function inject() {
  await healthy();
  const cli = lab.spawn("drill", [
    ...SPLITGUARD,
    "drill",
    "freeze",
    "s",
    "--yes",
    "--config.file",
    splitguard.configFile,
  ]);
  await cli.waitUntil("to inject", () => cli.log().includes("The fault is injected"));
  expect(existsSync(fault)).toBe(true);
  return cli;
}

beforeAll(async () => {
  const etcd = await startEtcd(lab);
  primary = await startPostgres(lab);
  const login = await probeLogin(lab, primary);
  standby = await primary.addStandby();
  const port = await lab.port();
  const agent = createServer((_request, response) => response.end('{"role": "replica"}')).listen(port, "127.0.0.1");
  lab.defer(() => agent.close());
  await publishScope(etcd, "s", primary, [primary]);
  const member = {
    conn_url: `postgres://${standby.address}/postgres`,
    api_url: `http://127.0.0.1:${port}/patroni`,
    state: "running",
  };
  await etcd.put(`/service/s/members/${standby.name}`, JSON.stringify(member));
  const clusters = { s: { through: primary.address, kinds: ["freeze", "kill"] } };
  const config = { drills: { clusters, login, faults: { freeze: fileFault, partition: fileFault } } };
  splitguard = await startSplitguard(lab, { etcd, provision: [primary], config });
  await healthy();
});
afterAll(() => lab.stop());

test("a drill needs an open cluster, its commands, a health check, an operator and a confirmation", async () => {
  expect(await refusal("freeze", "other", "--yes")).toContain("other is not open to drills");
  expect(await refusal("partition", "s", "--yes")).toContain("not open to partition drills");
  expect(await refusal("kill", "s", "--yes")).toContain("drills.faults.kill is not configured");
  expect(await refusal("freeze", "s")).toContain("not confirmed");
  const json = { kind: "freeze", cluster: "s" };
  expect((await splitguard.api("/api/v1/drills", { json, token: splitguard.tokenFor("viewer") })).status).toBe(403);
  expect((await splitguard.api("/api/v1/drills", { json: { ...json, term: "old" } })).text).toContain(
    "leadership has changed",
  );
  await splitguard.reload({ drills: { clusters: { s: { through: standby.address } } } });
  expect((await splitguard.api("/api/v1/drills", { json })).text).toContain("does not lead to the primary");
  await splitguard.reload({ drills: { clusters: { s: { through: primary.address } } } });
  await standby.stop();
  expect((await splitguard.api("/api/v1/drills", { json })).text).toContain("s is not healthy");
  await standby.start();
  expect([existsSync(fault), await drills()]).toEqual([false, []]);
});

test("Ctrl-C undoes the fault before the command ends", async () => {
  const cli = await inject();
  expect(await refusal("freeze", "s", "--yes")).toContain("is running");
  await cli.stop("SIGINT");
  expect(existsSync(fault)).toBe(false);
  expect(cli.log()).toMatch(/The fault is undone.*aborted.*admin stopped it/s);
  expect((await splitguard.metrics()).all("splitguard_drill_timestamp_seconds")).toEqual([]);
});

test("a server that is stopped undoes the fault first", async () => {
  await inject();
  await splitguard.stop();
  expect(existsSync(fault)).toBe(false);
  await splitguard.start();
});

test("after kill -9 the fault is undone from the journal, even if the config has dropped drills", async () => {
  const cli = await inject();
  const { drills: settings } = splitguard.config;
  await splitguard.kill();
  await waitFor("the command to give up", () => !cli.running);
  expect(cli.log()).toContain(`By hand: rm -f ${fault}`);
  expect(existsSync(fault)).toBe(true);
  splitguard.configure({ drills: undefined });
  await splitguard.start();
  await waitFor("the drill to be over", async () => (await drills())[0].status === "aborted");
  expect([existsSync(fault), (await drills())[0].undo]).toEqual([false, undefined]);
  await splitguard.reload({ drills: settings });
});

test("a fault whose command fails is undone too, and an undo that fails alerts until it works", async () => {
  const blocker = lab.write("blocker", "");
  const freeze = {
    inject: ["sh", "-c", `touch ${fault}; exit 3`],
    undo: ["sh", "-c", `test ! -e ${blocker} && rm -f ${fault}`],
  };
  await splitguard.reload({ drills: { faults: { freeze } } });
  await healthy();
  expect(await drill(splitguard, "freeze", "s")).toMatchObject({
    exitCode: 1,
    status: "failed",
    problems: ["the fault's command failed: sh exited with 3"],
    undo: { error: "sh exited with 1" },
  });
  await splitguard.waitForMetric("splitguard_drill_undo_pending", { cluster: "s" }, 1);
  rmSync(blocker);
  await splitguard.waitForMetric("splitguard_drill_undo_pending", { cluster: "s" }, 0);
  expect(existsSync(fault)).toBe(false);
});

test("the schedule starts a drill by itself, which fails when no other node takes over", async () => {
  const schedule = { every: "1s", kinds: ["freeze"] };
  await splitguard.reload({ drills: { faults: { freeze: fileFault }, failover_timeout: "200ms", schedule } });
  const done = await waitFor("a scheduled drill", async () =>
    (await drills()).find(({ scheduled, status }) => scheduled && status === "failed"),
  );
  expect(done).toMatchObject({
    actor: "splitguard",
    problems: [`after 0.2 s, ${primary.name} still leads`],
    writes: { lost: 0 },
  });
});
