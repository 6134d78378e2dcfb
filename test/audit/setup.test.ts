import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump, load } from "js-yaml";
import { afterAll, beforeAll, expect, test } from "vitest";
import { answersOk, fetchJson, fetchText } from "../../lab/http.ts";
import { ADMIN, Lab, repositoryDir, startEtcd, startLedger, startShard, waitFor } from "../../lab/index.ts";
import { SPLITGUARD } from "../../lab/splitguard.ts";
import { patroniFile } from "../../src/audit/files/patroni.ts";
import { loadConfig } from "../../src/config/load.ts";
import { sourceOf } from "../../src/init/draft.ts";

const lab = new Lab();
let shard;
let leader;
let standby;
let url;

beforeAll(async () => {
  const etcd = await startEtcd(lab, { members: 1, tls: "mutual" });
  shard = await startShard(lab, { etcd, nodes: 2, namespace: "fleet", ttl: 20 });
  leader = await shard.leader();
  [standby] = await shard.standbys();
});
afterAll(() => lab.stop());

const run = (args, options = {}) => lab.run([...SPLITGUARD, ...args], { reject: false, ...options });
const severities = async (check) =>
  JSON.parse((await run(["audit", "--json"])).stdout)
    .findings.filter((found) => found.check === check)
    .map(({ severity }) => severity);
const editConfig = (more) =>
  lab.write("splitguard.yml", dump({ ...load(readFileSync(join(lab.dir, "splitguard.yml"), "utf8")), ...more }));

test("the README's commands lead from a patroni.yml to a guarded shard", async () => {
  const readme = readFileSync(join(repositoryDir, "README.md"), "utf8");
  const [init, provision, status, serve] = [
    ...readme.matchAll(/^splitguard ((?:init|provision|status|serve)\b[^#\n]*)/gm),
  ].map(([, line]) => line.trim().replace("/etc/patroni/patroni.yml", leader.configFile).split(" "));
  const first = await run(init);
  expect(first).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(
      /honor_labels: true[\s\S]*group_wait: 0s[\s\S]*monitor-ready[\s\S]*Fix: splitguard provision --all/,
    ),
  });
  expect(statSync(join(lab.dir, "secrets/fencer.pw")).mode & 0o777).toBe(0o600);
  expect(await severities("fence-ready")).toEqual(["unknown", "unknown"]);

  expect(await run(provision, { env: { PGPASSWORD: ADMIN.password } })).toMatchObject({ exitCode: 0 });
  await standby.postgres.catchUp(leader.postgres);
  expect((await run(init)).stdout).toMatch(/left as it is[\s\S]*Every connection and permission works/);
  await waitFor("a healthy status", async () => (await run(status)).exitCode === 0);

  // The default port may be taken on a developer's machine.
  url = `http://127.0.0.1:${await lab.port()}`;
  editConfig({ listen: new URL(url).host });
  await lab.spawn("serve", [...SPLITGUARD, ...serve]).waitUntil("to be ready", () => answersOk(`${url}/-/ready`));
  expect(await fetchText(`${url}/metrics`)).toContain('mode="approve"');
});

test("init's snippets pass promtool and amtool, and its route is the shipped one", async () => {
  const { prometheus, alertmanager } = JSON.parse((await run(["init", "--json"])).stdout);
  await lab.run(["promtool", "check", "config", lab.write("prometheus.yml", prometheus)]);
  const merged = load(alertmanager);
  merged.route.receiver = "splitguard";
  await lab.run(["amtool", "check-config", lab.write("alertmanager.yml", dump(merged))]);
  expect(merged.route.routes[0]).toEqual(
    load(readFileSync(join(repositoryDir, "alertmanager/alertmanager.yml"), "utf8")).route.routes[0],
  );
});

test("the live audit says unknown for what it cannot see, until it is given the file", async () => {
  const { exitCode, stdout } = await run(["audit", "--json"]);
  const worst = Object.fromEntries(
    JSON.parse(stdout)
      .findings.toReversed()
      .map(({ check, severity }) => [check, severity]),
  );
  expect(exitCode).toBe(2);
  expect(worst).toMatchObject({
    "lease-timing": "ok",
    "lease-in-force": "ok",
    watchdog: "unknown",
    "store-voters": "critical",
    witness: "critical",
    "failover-candidate": "ok",
    "monitor-ready": "ok",
    "fence-ready": "ok",
    "capture-ready": "ok",
    "replay-ready": "ok",
    "proxy-bypass": "unknown",
  });
  const ledger = await startLedger(leader.postgres, { rate: 1 });
  editConfig({ audit: { files: [leader.configFile], proxies: ["192.0.2.1"] } });
  expect([await severities("watchdog"), await severities("proxy-bypass")]).toEqual([
    [expect.not.stringMatching("unknown")],
    ["warning"],
  ]);
  await ledger.stop();
});

test("lost grants are found, and provision mends them", async () => {
  await leader.postgres.query(`REVOKE ALTER SYSTEM ON PARAMETER autovacuum FROM splitguard_fencer;
    ALTER ROLE splitguard_evidence NOREPLICATION; REVOKE pg_write_all_data FROM splitguard_replay`);
  expect((await run(["audit"])).stdout).toMatch(
    /critical fence-ready[\s\S]*may not alter autovacuum[\s\S]*warning capture-ready[\s\S]*warning replay-ready/,
  );
  await run(["provision", "--all"], { env: { PGPASSWORD: ADMIN.password } });
  await standby.postgres.catchUp(leader.postgres);
  expect(JSON.parse((await run(["init", "--json"])).stdout).ready).toBe(true);
});

test("a REST certificate that splitguard does not accept is found, and init follows ctl.insecure", async () => {
  const original = readFileSync(standby.configFile, "utf8");
  const settings = load(original);
  const initWith = async (...args) => JSON.parse((await run(["init", "--json", ...args])).stdout);
  const reloadWith = async (text, scheme) => {
    writeFileSync(standby.configFile, text);
    standby.agent.signal("SIGHUP");
    await waitFor(`the REST API on ${scheme}`, async () =>
      JSON.parse(await leader.api("/cluster")).members.some(
        ({ name, api_url }) => name === standby.name && api_url.startsWith(`${scheme}:`),
      ),
    );
  };
  const restapi = { ...settings.restapi, certfile: settings.etcd3.cert, keyfile: settings.etcd3.key };
  await reloadWith(dump({ ...settings, restapi, ctl: { insecure: true } }), "https");

  const { ready, findings } = await initWith();
  expect(ready).toBe(false);
  expect(findings).toContainEqual(
    expect.objectContaining({
      subject: `${shard.scope}/${standby.name}`,
      fix: expect.stringContaining("rest_api.tls"),
    }),
  );
  await waitFor(
    "a config that works",
    async () => (await initWith(standby.configFile, "--force", "--config.file", "insecure.yml")).ready,
  );
  await reloadWith(original, "http");
});

test("init checks Consul's certificate exactly when Patroni does", () => {
  const skips = (consul) =>
    sourceOf(patroniFile("p.yml", { consul })).manager.consul.tls?.insecure_skip_verify === true;
  expect([{}, { verify: false }, { verify: false, cacert: "ca.pem" }].map(skips)).toEqual([false, true, false]);
});

test("under serve it runs by itself, with metrics and waivers", async () => {
  const waivers = [{ check: "store-voters", reason: "a lab", until: "2999-01-01" }];
  editConfig({ audit: { interval: "1s", waivers } });
  const headers = { authorization: `Bearer ${readFileSync(join(lab.dir, "secrets/admin.token"), "utf8").trim()}` };
  await fetchText(`${url}/-/reload`, { method: "POST", headers });
  await waitFor("the waiver", async () =>
    (await fetchText(`${url}/metrics`)).includes('splitguard_audit_waived{check="store-voters"} 1'),
  );
  expect(await fetchText(`${url}/metrics`)).toContain(
    'splitguard_audit_findings{check="witness",severity="critical"} 1',
  );
  const { findings } = await fetchJson(`${url}/api/v1/audit`, { headers });
  expect(findings.find(({ check }) => check === "store-voters").waived.reason).toBe("a lab");
});

test("a split-brain on that shard is fenced on approval, and then no candidate is left", async () => {
  await shard.pause();
  await standby.postgres.promote();
  const { id } = await waitFor("an incident", async () =>
    JSON.parse((await run(["incidents", "--json"])).stdout).find(({ state }) => state === "awaiting_approval"),
  );
  expect((await run(["approve", id, "--yes"])).exitCode).toBe(0);
  await waitFor("the fence", async () => /splitguard_node_fenced.* 1/.test(await fetchText(`${url}/metrics`)));
  // A cycle of Patroni's that was under way at the promotion may restart the node.
  await expect.poll(() => severities("failover-candidate"), { timeout: 60_000 }).toEqual(["critical"]);
});

test("files alone need no config, and the exit code suits CI", async () => {
  const sound = join(repositoryDir, "test/fixtures/audit/patroni.yml");
  const risky = lab.write("risky.yml", readFileSync(sound, "utf8").replace("ttl: 40", "ttl: 24"));
  const exitCode = async (...args) => (await run(["audit", ...args], { prefix: ["env", "-C", "/"] })).exitCode;
  expect([
    await exitCode(sound),
    await exitCode(risky),
    await exitCode(risky, "--fail-on", "critical"),
    await exitCode("none.yml"),
  ]).toEqual([0, 1, 0, 3]);
});

test("init asks when it has no file, and reads orchestrator's JSON", async () => {
  const closed = await lab.port();
  const asked = await run(["init", "--config.file", "asked/splitguard.yml"], {
    input: `\n127.0.0.1:${closed}\nfleet\n`,
  });
  expect(asked.stdout).toContain("patroni cannot be read");
  expect(loadConfig(join(lab.dir, "asked/splitguard.yml")).patroni).toMatchObject([
    { etcd: [`http://127.0.0.1:${closed}`], namespace: "/fleet/" },
  ]);

  const settings = {
    ListenAddress: `:${closed}`,
    RaftEnabled: true,
    RaftNodes: ["127.0.0.1:10008", "127.0.0.2"],
    AuthenticationMethod: "basic",
    HTTPAuthUser: "u",
    HTTPAuthPassword: "hunter2",
  };
  const read = await run([
    "init",
    lab.write("orchestrator.json", JSON.stringify(settings)),
    "--config.file",
    "mysql/splitguard.yml",
  ]);
  const [{ urls, login }] = loadConfig(join(lab.dir, "mysql/splitguard.yml")).orchestrator;
  expect([urls, login.password_file.reveal()]).toEqual([
    [`http://127.0.0.1:${closed}`, `http://127.0.0.2:${closed}`],
    "hunter2",
  ]);
  expect(read.stdout + readFileSync(join(lab.dir, "mysql/splitguard.yml"), "utf8")).not.toContain("hunter2");
});
