import { cpSync, existsSync, readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  Lab,
  makeCertificates,
  prepareSplitguard,
  startEtcd,
  startPostgres,
  startSplitguard,
  waitFor,
} from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { HttpClient } from "../../src/support/http-client.ts";
import { acceptsWrites, fenceIn, incidentIn, listed, moreProbes, publishScope } from "../support/fleet.ts";

const lab = new Lab();
let etcd;
let a;
let b;
let relays;
let splitguard;

/** Two primaries on one timeline. Whoever holds the lease is right, so moving it calls for a fence and a lift. */
beforeAll(async () => {
  [etcd, a] = await Promise.all([startEtcd(lab, { members: 1 }), startPostgres(lab)]);
  b = await a.addStandby();
  relays = await Promise.all(
    [a, b].map(async (server) => Object.assign(await startRelay(lab, server), { name: server.name })),
  );
  await publishScope(etcd, "s", a, relays);
  const env = { NODE_OPTIONS: `--import=${join(import.meta.dirname, "shift-clock.mjs")}` };
  const config = { bounds: { per_cluster: 100 } };
  splitguard = await startSplitguard(lab, { etcd, provision: [a], env, config });
  await b.catchUp(a);
  await b.restartWithoutStandbySignal();
  await fenceIn(splitguard, b.name, "verified");
});
afterAll(() => lab.stop());

const lead = (server) => etcd.put("/service/s/leader", server.name);
const waitingFence = (server) =>
  waitFor("a fence to wait for a person", async () =>
    (await splitguard.incidents()).find(
      ({ node, plan }) => node === server.name && plan?.kind === "fence" && plan.status === "waiting",
    ),
  );
const limitFileSize = (limit) => lab.run(["prlimit", `--pid=${splitguard.service.pid}`, `--fsize=${limit}:`]);

test("a full disk: the lift goes on, the fence waits for a person, and the journal catches up", async () => {
  await limitFileSize(0);
  await lead(b);
  await acceptsWrites(b);
  const { id, plan } = await waitingFence(a);
  expect(plan.reason).toBe("the journal cannot be written");
  expect((await splitguard.metrics()).get("splitguard_journal_writable")).toBe(0);
  expect(
    (
      await splitguard.api("/webhook/alertmanager", {
        method: "POST",
        json: { alerts: [{ labels: { cluster: "s" } }] },
      })
    ).status,
  ).toBe(503);
  await acceptsWrites(a);
  expect((await splitguard.cli("approve", id, "--yes")).exitCode).toBe(0);
  await fenceIn(splitguard, a.name, "verified");

  await limitFileSize("unlimited");
  const file = join(splitguard.dataDir, "journal", "incidents", `${id}.json`);
  await waitFor("the journal", () => JSON.parse(readFileSync(file, "utf8")).value.fence.status === "verified");
  await splitguard.waitForMetric("splitguard_journal_writable", {}, 1);
});

test("a torn journal file is set aside, and its fence is found again on the node", async () => {
  const { id } = await fenceIn(splitguard, a.name, "verified");
  await splitguard.kill();
  const file = join(splitguard.dataDir, "journal", "incidents", `${id}.json`);
  truncateSync(file, 100);
  await splitguard.start();
  expect((await fenceIn(splitguard, a.name, "verified")).id).not.toBe(id);
  expect(existsSync(`${file}.damaged`)).toBe(true);
});

test("a clock that jumps a day ends no hold and revives no approval", async () => {
  await splitguard.cli("hold", "s", "--for", "1h", "--reason", "maintenance");
  await lead(a);
  const { id, plan } = await waitingFence(b);
  splitguard.service.signal("SIGUSR2");
  await waitFor("a new plan", async () => (await waitingFence(b)).plan.id !== plan.id);
  expect(
    (await splitguard.api(`/api/v1/incidents/${id}/approve`, { method: "POST", json: { plan: plan.id } })).status,
  ).toBe(409);
  await moreProbes(splitguard, 10);
  await b.query("SELECT txid_current()");
});

test("SIGTERM in the middle of a fence finishes it", async () => {
  let stopped;
  relays[1].onSend = (chunk) => {
    if (chunk.includes("ALTER SYSTEM SET splitguard.fence")) stopped ??= splitguard.stop();
    return true;
  };
  await splitguard.cli("hold", "s", "--release");
  await waitFor("the signal", () => stopped !== undefined);
  await stopped;
  expect(splitguard.log()).toMatch(/stopping once the steps[\s\S]*"event":"fence-verified"/);
  await expect(b.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");
});

test("while SIGTERM waits for a slow step, the other clusters stay guarded", async () => {
  const [primary, slow] = await Promise.all([startPostgres(lab), startPostgres(lab)]);
  const standby = await primary.addStandby();
  const store = await startEtcd(lab, { members: 1 });
  await publishScope(store, "t", primary, [primary, standby]);
  const [begun, go] = [join(lab.dir, "begun"), join(lab.dir, "go")];
  const apply = ["sh", "-c", `touch ${begun}; until test -e ${go}; do sleep 0.05; done`];
  const fence_layers = [{ name: "slow", apply, undo: ["true"], timeout: "2m" }];
  const config = { clusters: [{ ...listed("slow", { slow }), fence_layers }] };
  const guard = await startSplitguard(lab, { etcd: store, provision: [primary, slow], config });
  await standby.catchUp(primary);
  const ordered = guard.cli("fence", "slow", "slow", "--yes");
  await waitFor("the slow step", () => existsSync(begun));
  const stopped = guard.stop();
  await waitFor("the signal", () => guard.log().includes("stopping once"));
  await standby.restartWithoutStandbySignal();
  await fenceIn(guard, standby.name, "verified");
  await slow.crash();
  writeFileSync(go, "");
  await Promise.all([ordered, stopped]);
});

test("a data folder that cannot be written from the start still lets a rightful leader out", async () => {
  renameSync(splitguard.dataDir, `${splitguard.dataDir}.away`);
  writeFileSync(splitguard.dataDir, "");
  await lead(b);
  await splitguard.start();
  await acceptsWrites(b);
  await incidentIn(splitguard, a.name, "awaiting_approval");
  await splitguard.stop();
  rmSync(splitguard.dataDir);
});

test("a journal of format 1 opens whole, and a later format is refused by name", async () => {
  const reader = await prepareSplitguard(lab, { etcd, config: { mode: "observe", patroni: { namespace: "none" } } });
  const journal = join(reader.dataDir, "journal");
  cpSync(join(import.meta.dirname, "../fixtures/journal-1"), journal, { recursive: true });
  const stored = JSON.parse(readFileSync(join(journal, "incidents/incident.json"), "utf8")).value;
  await reader.start();
  expect(await reader.incidents()).toEqual([{ ...stored, state: "fenced" }]);
  expect((await reader.cli("incidents", stored.id)).stdout).toContain("is fenced by sql");
  await reader.stop();
  writeFileSync(join(journal, "incidents/later.json"), JSON.stringify({ format: 2, key: "later", value: {} }));
  expect(await reader.cli("serve")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("later.json has journal format 2"),
  });
});

test("it serves TLS, can put /metrics behind a token, and its CLI follows", async () => {
  const { caFile, certFile, keyFile } = await makeCertificates(lab);
  const web = { tls: { cert_file: certFile, key_file: keyFile }, metrics_need_token: true };
  const secure = await prepareSplitguard(lab, {
    etcd,
    config: { mode: "observe", patroni: { namespace: "none" }, web },
  });
  const http = new HttpClient({ ca_file: readFileSync(caFile, "utf8") });
  const status = async (path, token) =>
    (
      await http.call(`https://${secure.address}${path}`, {
        timeoutMs: 10_000,
        headers: token && { authorization: `Bearer ${token}` },
      })
    ).status;
  await secure.service.start().waitUntil("to be ready", async () => (await status("/-/ready")) === 200);
  expect([await status("/metrics"), await status("/metrics", secure.tokenFor("viewer"))]).toEqual([401, 200]);
  expect(await secure.cli("incidents")).toMatchObject({ exitCode: 0, stdout: "No incidents." });
  http.close();
});
