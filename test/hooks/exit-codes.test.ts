import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import {
  type Etcd,
  Lab,
  type Postgres,
  prepareSplitguard,
  repositoryDir,
  type Splitguard,
  startEtcd,
  startPostgres,
  waitFor,
} from "../../lab/index.ts";
import { withDescendants } from "../../lab/process-table.mjs";

// Real servers, with Patroni's keys written by hand, so that the moment before a promotion can be held still.
const lab = new Lab();
const SCOPE = "shop & co";
const HOOKS = join(repositoryDir, "deploy", "hooks");
const stateFile = join(lab.dir, "hook-state");
const BROKEN_LAYER = [{ name: "broken", apply: ["false", "{port}"], undo: ["true"] }];
let etcd: Etcd;
let old: Postgres;
let candidate: Postgres;
let splitguard: Splitguard;

const key = (name: string) => `/service/${SCOPE}/${name}`;
const register = ({ name, address }: Postgres, data = {}) =>
  etcd.put(key(`members/${name}`), JSON.stringify({ conn_url: `postgres://${address}/postgres`, ...data }));
const options = () => [
  "--url",
  splitguard.url,
  "--token-file",
  join(splitguard.dir, "hook.token"),
  "--state-file",
  stateFile,
];
const hook = (...more: string[]) =>
  lab.run([join(HOOKS, "pre-promote"), ...options(), "--cluster", SCOPE, ...more], { reject: false });
const brief = ["--timeout", "4"];
const configure = (mode: string, on_unknown = "proceed", fence_layers: unknown[] = ["sql"]) =>
  splitguard.reload({ mode, hooks: { on_unknown }, fence_layers });
const answered = async (labels) =>
  (await splitguard.metrics()).get("splitguard_hook_answer_timestamp_seconds", { cluster: SCOPE, ...labels });

async function leads(server: Postgres) {
  await etcd.delete(key("leader"));
  await etcd.put(key("leader"), server.name);
  await splitguard.waitForMetric("splitguard_lease_holder", { cluster: SCOPE, node: server.name }, 1);
}

/** Gives the lease back to the old primary, which lifts its fence, and then to the candidate again. */
async function startOver() {
  await leads(old);
  await waitFor("no open incident", async () => (await splitguard.incidents()).every(({ outcome }) => outcome));
  await leads(candidate);
}

beforeAll(async () => {
  [etcd, old] = await Promise.all([startEtcd(lab), startPostgres(lab, { name: "old" })]);
  // With no trigger, only a hook can open an incident.
  splitguard = await prepareSplitguard(lab, { etcd, config: { triggers: [], bounds: { per_cluster: 100 } } });
  await splitguard.provision(old);
  candidate = await old.addStandby({ name: "candidate" });
  await etcd.put(key("initialize"), await old.value("SELECT system_identifier::text FROM pg_control_system()"));
  await Promise.all([register(old), register(candidate)]);
  await splitguard.start();
  await leads(old);
});
afterAll(() => lab.stop());

describe("pre-failover", () => {
  const failover = (env) =>
    lab.run([join(HOOKS, "pre-failover"), ...options(), "--timeout", "10"], {
      reject: false,
      env: { ORC_FAILURE_CLUSTER_ALIAS: SCOPE, ORC_FAILURE_TYPE: "DeadMaster", ...env },
    });

  test("a primary that still leads and writes vetoes the failover, and the caller cannot have it fenced", async () => {
    const named = { json: { cluster: SCOPE, node: "old", wait: 1 }, token: splitguard.tokenFor("hook") };
    expect((await splitguard.api("/api/v1/hooks/pre-promote", named)).text).toMatch(/^refuse old accepts writes/);
    expect((await failover({ ORC_FAILED_HOST: old.host, ORC_FAILED_PORT: `${old.port}` })).exitCode).toBe(1);
    expect(await splitguard.incidents()).toEqual([]);
    expect(await answered({ hook: "pre-failover", finding: "writable", decision: "refuse" })).toBeGreaterThan(0);
  });

  test("a graceful takeover and an intermediate master are none of its business", async () => {
    expect((await failover({ ORC_COMMAND: "graceful-master-takeover" })).exitCode).toBe(0);
    expect((await failover({ ORC_FAILURE_TYPE: "DeadIntermediateMaster" })).exitCode).toBe(0);
  });
});

describe("the old primary is seen writable", () => {
  beforeAll(async () => {
    await etcd.delete(key("members/old"));
    await leads(candidate);
  });

  test("observe: 0, and nothing is fenced", async () => {
    await configure("observe", "refuse");
    expect((await hook()).exitCode).toBe(0);
    await waitFor("the finding", () => answered({ finding: "writable", decision: "proceed" }));
    expect((await splitguard.incidents())[0].state).toBe("observed");
    await startOver();
  });

  test("approve: 1 with no approval, and 0 when one comes in time", async () => {
    await configure("approve");
    expect(await hook(...brief)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("waits for approval") });
    const waiting = hook("--timeout", "60");
    const { id, plan } = (await splitguard.incidents()).find(({ state }) => state === "awaiting_approval");
    await splitguard.api(`/api/v1/incidents/${id}/approve`, { json: { plan: plan.id } });
    expect((await waiting).exitCode).toBe(0);
    await startOver();
  });

  test("auto: 0, once it is fenced", async () => {
    await configure("auto");
    await old.query("SELECT 1");
    expect((await hook()).exitCode).toBe(0);
    await expect(old.query("SELECT 1")).rejects.toThrow();
    await startOver();
  });

  test("auto: 1 when no layer can fence it", async () => {
    await configure("auto", "proceed", BROKEN_LAYER);
    expect(await hook(...brief)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("false exited with 1") });
    await startOver();
  });
});

const CANNOT_TELL = [
  ["observe", "proceed", 0],
  ["observe", "refuse", 0],
  ["approve", "proceed", 0],
  ["approve", "refuse", 1],
  ["auto", "proceed", 0],
  ["auto", "refuse", 1],
];

describe("S9: the old primary's host is dead", () => {
  beforeAll(() => old.crash());

  test.each(CANNOT_TELL)("%s, on_unknown %s: %i", async (mode, onUnknown, exitCode) => {
    await configure(mode, onUnknown);
    const startedSeconds = Date.now() / 1000;
    expect((await hook()).exitCode).toBe(exitCode);
    const labels = { hook: "pre-promote", finding: "unknown", decision: exitCode ? "refuse" : "proceed" };
    await waitFor("the page's metric", async () => (await answered(labels)) >= startedSeconds);
  });

  test("one cluster can choose otherwise", async () => {
    await splitguard.reload({ hooks: { clusters: { [SCOPE]: { on_unknown: "proceed" } } } });
    expect((await hook()).exitCode).toBe(0);
    await splitguard.reload({ hooks: { clusters: undefined } });
  });

  test("N5: once its agent reports it stopped, even refuse lets the promotion go on", async () => {
    await configure("auto", "refuse");
    await register(old, { state: "stopped" });
    expect(await hook()).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining("read-only, stopped or fenced"),
    });
  });
});

describe("splitguard gives no answer", () => {
  test.each(CANNOT_TELL)("%s, on_unknown %s: %i", async (mode, onUnknown, exitCode) => {
    await configure(mode, onUnknown);
    expect((await hook("--check")).exitCode).toBe(0);
    const down = ["--url", `http://127.0.0.1:${await lab.port()}`, ...options().slice(2), "--cluster", SCOPE];
    expect((await lab.run([join(HOOKS, "pre-promote"), ...down], { reject: false })).exitCode).toBe(exitCode);
  });

  test("a second URL is tried", async () => {
    const urls = ["--url", `http://127.0.0.1:${await lab.port()}`, ...options()];
    const { stderr } = await lab.run([join(HOOKS, "pre-promote"), ...urls, `--cluster=${SCOPE}`]);
    expect(stderr).toContain("proceed: every other");
  });

  test("a frozen splitguard meets the deadline, and the token is in no process's arguments", async () => {
    rmSync(stateFile);
    splitguard.freeze();
    try {
      const running = lab.spawn("hook", [join(HOOKS, "pre-promote"), ...options(), "--cluster", SCOPE, ...brief]);
      const commandLines = await waitFor("curl", () => {
        const lines = withDescendants([running.pid]).map((pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8"));
        return lines.some((line) => line.startsWith("curl")) && lines.join();
      });
      expect(commandLines).not.toContain(splitguard.tokenFor("hook"));
      await waitFor("the hook to end", () => !running.running);
      expect(running.log()).toMatch(/timed out.*proceed: it cannot be told/s);
    } finally {
      splitguard.thaw();
    }
  });
});

describe("mistakes in the set-up", () => {
  test.each([
    [["--token-file", "absent"], "--token-file must name"],
    [["--timeout", "soon"], "--timeout must be"],
    [["--colour", "red"], "there is no option --colour"],
    [["--cluster", "typo"], "knows no cluster typo"],
  ])("%j is named, fails --check, and does not block by default", async (args, message) => {
    await configure("auto");
    await hook("--check");
    expect(await hook(...args)).toMatchObject({ exitCode: 0, stderr: expect.stringContaining(message) });
    expect(await hook(...args, "--check")).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(message) });
  });

  test("only the hook role may call, and a token file may come from Windows", async () => {
    const saved = (role) => lab.write(`${role}.token`, `\uFEFF${splitguard.tokenFor(role)}\r\n`);
    expect((await hook("--check", "--token-file", saved("hook"))).exitCode).toBe(0);
    expect((await hook("--check", "--token-file", saved("viewer"))).stderr).toContain("this needs hook");
    expect((await splitguard.api("/api/v1/hooks/pre-promote?cluster=x", { method: "POST", token: null })).status).toBe(
      401,
    );
  });
});
