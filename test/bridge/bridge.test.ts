import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, prepareSplitguard, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import {
  acceptsWrites,
  fenceableFiles,
  fenceIn,
  incidentIn,
  moreProbes,
  publishScope,
  verdictIs,
} from "../support/fleet.ts";

const lab = new Lab();
let etcd;
let a;
let b;
let splitguard;
let clean;

/** One lasting split-brain: b was promoted by hand while a holds the lease. Each new term starts a new round. */
beforeAll(async () => {
  etcd = await startEtcd(lab, { members: 1 });
  a = await startPostgres(lab);
  b = await a.addStandby();
  await publishScope(etcd, "s", a, [a, b]);
  const config = { mode: "observe", triggers: ["webhook"], bounds: { per_cluster: 2 } };
  splitguard = await startSplitguard(lab, { etcd, provision: [a], config });
  await b.catchUp(a);
  await b.restartWithoutStandbySignal();
  clean = fenceableFiles(b);
  await verdictIs(splitguard, "s", "writer-without-lease");
});
afterAll(() => lab.stop());

const firing = { status: "firing", labels: { alertname: "MultiplePrimariesDetected", cluster: "s" }, fingerprint: "f" };
const post = (json, token = splitguard.tokenFor("webhook")) =>
  splitguard.api("/webhook/alertmanager", { method: "POST", json, token });
const open = async () => (await splitguard.incidents()).filter(({ outcome }) => !outcome);

/** The vacancy in between gets a plan of its own, so this waits for the one that follows it. */
async function newTerm() {
  await etcd.delete("/service/s/leader");
  await etcd.put("/service/s/leader", a.name);
  const [{ create_revision }] = JSON.parse(await etcd.ctl(["get", "/service/s/leader", "-w", "json"])).kvs;
  await waitFor("a plan in the new term", async () => (await open())[0].plan.term === `${create_revision}/${a.name}`);
}

test("each token can do only what its role allows", async () => {
  const statuses = async (token) => [
    (await post({ alerts: [] }, token)).status,
    (await splitguard.api("/api/v1/incidents", { token })).status,
    (await splitguard.api("/api/v1/incidents/none/close", { method: "POST", token })).status,
    (await splitguard.api("/-/reload", { method: "POST", token })).status,
  ];
  expect(await statuses(null)).toEqual([401, 401, 401, 401]);
  expect(await statuses("guess")).toEqual([401, 401, 401, 401]);
  expect(await statuses(splitguard.tokenFor("webhook"))).toEqual([200, 403, 403, 403]);
  expect(await statuses(splitguard.tokenFor("hook"))).toEqual([403, 403, 403, 403]);
  expect(await statuses(splitguard.tokenFor("viewer"))).toEqual([403, 200, 403, 403]);
  expect(await statuses(splitguard.tokenFor("operator"))).toEqual([403, 200, 404, 200]);
});

test.each(
  [
    ["{", "application/json", 400, "not valid JSON"],
    ['{"alerts": {}}', "application/json", 400, "alerts: "],
    ["a=b", "application/x-www-form-urlencoded", 415, "Unsupported Media Type"],
    [`"${"x".repeat(8 << 20)}"`, "application/json", 413, "the limit is 8388608 bytes"],
  ].map(([body, type, status, cause]) => ({ body, type, status, cause })),
)("a bad request gets $status and its cause", async ({ body, type, status, cause }) => {
  const headers = { authorization: `Bearer ${splitguard.token}`, "content-type": type };
  const reply = await fetch(`${splitguard.url}/webhook/alertmanager`, { method: "POST", headers, body });
  expect([reply.status, (await reply.json()).error]).toEqual([status, expect.stringContaining(cause)]);
});

test("E9: resolved alerts and unknown clusters open nothing", async () => {
  const reply = await post({
    status: "firing",
    alerts: [{ ...firing, status: "resolved" }, { labels: { cluster: "other" } }],
  });
  expect(reply).toMatchObject({ status: 200, json: { looking_at: [] } });
  await moreProbes(splitguard, 10);
  expect(await splitguard.incidents()).toEqual([]);
});

test("E9: truncation has every cluster looked at; observe mode journals and changes nothing", async () => {
  expect((await post({ version: "4", alerts: [], truncatedAlerts: 3 })).json).toEqual({ looking_at: ["s"] });
  expect((await incidentIn(splitguard, b.name, "observed")).plan.steps[0]).toContain("Refuse new logins");
  expect(fenceableFiles(b)).toEqual(clean);
  expect((await splitguard.cli("fence", "s", b.name, "--yes")).stderr).toContain("observe mode");
});

test("E8, E9: peers, retries, Grafana, a restart and a storm of 10,000 make one incident", async () => {
  await splitguard.reload({ mode: "approve" });
  const grafana = {
    version: "1",
    orgId: 1,
    state: "alerting",
    truncatedAlerts: 0,
    alerts: [{ ...firing, values: null, ruleUID: "r" }],
  };
  expect((await post(grafana)).json).toEqual({ looking_at: ["s"] });
  const { id, plan } = await incidentIn(splitguard, b.name, "awaiting_approval");
  // The API shows a plan at once, and the log only when it is on disk.
  await waitFor("the plan to be journalled", () => splitguard.log().includes(`as plan ${plan.id}`));
  await splitguard.restart();
  const probes = async () => (await splitguard.metrics()).get("splitguard_probes_total", { result: "succeeded" });
  const before = await probes();
  const sender = async () => {
    for (let count = 0; count < 100; count++) expect((await post({ alerts: [firing] })).status).toBe(200);
  };
  await Promise.all(Array.from({ length: 100 }, sender));
  expect(await probes()).toBeGreaterThan(before);
  expect((await splitguard.metrics()).get("splitguard_probes_total", { result: "failed" })).toBe(0);
  expect(await splitguard.incidents()).toMatchObject([{ id, plan: { id: plan.id, status: "waiting" } }]);
});

test("a plan that is not confirmed, is rejected or is from an old term does not run", async () => {
  const { id, plan } = await incidentIn(splitguard, b.name, "awaiting_approval");
  const unconfirmed = await splitguard.cliWith({ input: "n\n" }, "approve", id);
  expect(unconfirmed).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/Refuse new logins[\s\S]*nothing was done/),
  });
  expect((await splitguard.cli("reject", id)).exitCode).toBe(0);
  await incidentIn(splitguard, b.name, "rejected");
  await newTerm();
  await incidentIn(splitguard, b.name, "awaiting_approval");
  const late = await splitguard.api(`/api/v1/incidents/${id}/approve`, { method: "POST", json: { plan: plan.id } });
  expect(late.status).toBe(409);
  await acceptsWrites(b);
});

test("an approval fences, names its actor, and a resolved alert never unfences", async () => {
  const [{ id }] = await open();
  const flags = ["--token-file", join(splitguard.dir, "operator.token")];
  expect((await splitguard.cliWith({ input: "y\n" }, "approve", id, ...flags)).exitCode).toBe(0);
  expect((await fenceIn(splitguard, b.name, "verified")).plan.approvals).toMatchObject([{ actor: "operator" }]);
  await post({ status: "resolved", alerts: [{ ...firing, status: "resolved" }] });
  await moreProbes(splitguard, 10);
  await expect(b.query("SELECT 1")).rejects.toThrow();
  expect((await splitguard.cli("incidents", id)).stdout).toContain("To lift the fence without splitguard");
});

test("a lift by hand is not undone in auto, and a hold outlasts a restart", async () => {
  await splitguard.reload({ mode: "auto" });
  await splitguard.cli("unfence", "s", b.name, "--yes");
  await moreProbes(splitguard, 10);
  await acceptsWrites(b);

  expect((await splitguard.cli("hold", "--all", "--for", "2h", "--reason", "moving racks")).exitCode).toBe(0);
  expect((await splitguard.cli("hold", "--all", "--for", "1m", "--reason", "x")).stderr).toContain(
    "admin has a hold on it until",
  );
  await splitguard.restart();
  await newTerm();
  expect((await incidentIn(splitguard, b.name, "awaiting_approval")).plan.reason).toContain("moving racks");
  expect((await splitguard.metrics()).get("splitguard_hold_until_timestamp_seconds", { cluster: "*" })).toBeGreaterThan(
    Date.now() / 1000,
  );
  await splitguard.cli("hold", "--all", "--release");
  await fenceIn(splitguard, b.name, "verified");
});

test("E8: after an incident is closed a new split-brain gets a new one, and past the bound a person is asked", async () => {
  for (const expected of ["verified", undefined]) {
    const [{ id }] = await open();
    await splitguard.cli("unfence", "s", b.name, "--yes");
    expect((await splitguard.cli("close", id, "--reason", "done")).exitCode).toBe(0);
    await post({ alerts: [firing] });
    const next = await waitFor("a new incident", async () => (await open()).find(({ state }) => state !== "fencing"));
    expect([next.id === id, next.fence?.status]).toEqual([false, expected]);
  }
  expect((await open())[0].plan.reason).toContain("2 automatic fences already ran");
  expect((await splitguard.metrics()).get("splitguard_refusals_total", { rule: "bounded" })).toBeGreaterThan(0);
});

test("deprovision refuses while a fence is up", async () => {
  await splitguard.cli("fence", "s", b.name, "--yes");
  const result = await splitguard.cli("deprovision", "--admin-url", a.adminUrl);
  expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(`${b.name} is fenced`) });
});

test("deprovision removes every trace, and provision --all finds the primary", async () => {
  await splitguard.cli("unfence", "s", b.name, "--yes");
  await splitguard.stop();
  const traces = () =>
    a.value(`SELECT ((SELECT count(*) FROM pg_roles WHERE rolname ~ 'splitguard') + (SELECT count(*) FROM pg_parameter_acl)
      + (SELECT count(*) FROM pg_namespace WHERE nspname = 'splitguard') + (SELECT count(*) FROM pg_db_role_setting))::int`);
  expect((await splitguard.cli("deprovision", "--admin-url", a.adminUrl)).stderr).toBe("");
  expect(await traces()).toBe(0);
  const withoutHost = a.adminUrl.replace(a.address, "unused.invalid");
  expect((await splitguard.cli("provision", "--all", "--admin-url", withoutHost)).stdout).toBe(
    `s: provisioned ${a.address}`,
  );
  expect(await traces()).toBeGreaterThan(0);
});

test("with no token_file, serve makes a private one that the CLI finds; a second server is kept off the folder", async () => {
  const own = await prepareSplitguard(lab, { etcd, config: { token_file: undefined, mode: "observe" } });
  await own.start();
  const file = join(own.dataDir, "token");
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect((await own.cli("incidents", "--json")).exitCode).toBe(0);
  expect(own.log()).not.toContain(readFileSync(file, "utf8").trim());
  expect((await own.cli("serve", "--web.listen-address", "127.0.0.1:0")).stderr).toContain(
    "another splitguard is serving",
  );
});
