import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { auditFiles } from "../../src/audit/audit-files.ts";
import { corrected, leaseForZone, leaseInForce } from "../../src/audit/checks/lease.ts";
import { dynamicChecks, failoverTags } from "../../src/audit/checks/patroni.ts";
import { proxyBypass } from "../../src/audit/checks/proxies.ts";
import { evidenceRetained } from "../../src/audit/checks/readiness.ts";
import { storeZones, witness } from "../../src/audit/checks/store.ts";
import { patroniVersion } from "../../src/audit/checks/version.ts";
import { readConfigFile } from "../../src/audit/files/read.ts";
import { CHECKS, withWaivers } from "../../src/audit/finding.ts";

const dir = mkdtempSync(join(tmpdir(), "splitguard-audit-"));
afterAll(() => rmSync(dir, { recursive: true }));
const SAMPLES = ["patroni.yml", "orchestrator.json", "haproxy.cfg", "pgbouncer.ini", "my.cnf"];

/** Audits all the sound samples together, with one of them edited. */
function audit(edited, from = "", to = "") {
  const files = SAMPLES.map((name) => {
    const text = readFileSync(join(import.meta.dirname, "../fixtures/audit", name), "utf8");
    if (name === edited) expect(text).toMatch(from);
    writeFileSync(join(dir, name), name === edited ? text.replace(from, to) : text);
    return readConfigFile(join(dir, name));
  });
  return auditFiles(files);
}
const troubles = (findings) =>
  findings.filter(({ severity }) => severity !== "ok").map(({ check, severity }) => `${severity} ${check}`);
const HOSTS = /hosts:\n(.*internal.*\n){3}/;

const FILE_CASES = [
  ["patroni.yml", "ttl: 40", "ttl: 20", ["critical lease-timing"]],
  ["patroni.yml", "ttl: 40", 'ttl: "24"', ["warning lease-timing"]],
  ["patroni.yml", "ttl: 40", "ttl: 40s", ["critical lease-timing"]],
  ["patroni.yml", "ttl: 40", "ttl: 40\n    ttl: 20", ["critical lease-timing"]],
  ["patroni.yml", "mode: required", "mode: on", ["critical watchdog"]],
  ["patroni.yml", /watchdog:\n.*\n/, "", ["warning watchdog"]],
  ["patroni.yml", /.*pre_promote.*\n/, "", ["warning fencing-hook"]],
  ["patroni.yml", "synchronous_mode: true", "synchronous_mode: off", ["warning synchronous-mode"]],
  ["patroni.yml", "failsafe_mode: true", "pause: on", ["warning failsafe-mode", "warning pause"]],
  ["patroni.yml", /.*bin_dir.*\n/, "", ["warning evidence-destroyed"]],
  [
    "patroni.yml",
    "use_pg_rewind: true",
    "remove_data_directory_on_diverged_timelines: yes",
    ["critical evidence-destroyed"],
  ],
  ["patroni.yml", "nofailover: false", "failover_priority: 0", ["warning failover-tags"]],
  ["patroni.yml", "nofailover: false", 'nofailover: "false"', ["warning failover-tags"]],
  ["patroni.yml", "etcd-3.internal:2379", "etcd-2.internal", ["critical store-voters"]],
  ["patroni.yml", HOSTS, "hosts: a:2379, b:2379 ,c,d\n", ["warning store-voters"]],
  ["patroni.yml", HOSTS, "host: etcd.internal\n", ["warning store-voters", "warning single-observer"]],
  ["patroni.yml", "etcd-3.internal", "pg-a.internal", ["warning store-placement"]],
  ["patroni.yml", "use_pg_rewind: true", "parameters: { max_connections: 60 }", ["warning pgbouncer-pools"]],
  [
    "orchestrator.json",
    '"RaftEnabled": true',
    '"raftenabled": false',
    ["critical single-observer", "critical orchestrator-raft"],
  ],
  ["orchestrator.json", /.*RaftDataDir.*\n/, "", ["critical orchestrator-raft"]],
  ["orchestrator.json", "600", "10", ["warning orchestrator-cooldown"]],
  ["orchestrator.json", "alias~=", "", ["warning orchestrator-filters"]],
  ["orchestrator.json", /.*PreventCross.*\n/, "", ["warning orchestrator-cross-datacenter"]],
  ["orchestrator.json", /.*DelayMaster.*\n/, "", ["warning orchestrator-sql-thread"]],
  ["orchestrator.json", "/usr/local/bin/pre-failover", "echo failing over", ["warning fencing-hook"]],
  ["haproxy.cfg", "option httpchk GET /primary", "option pgsql-check", ["critical haproxy-check"]],
  ["haproxy.cfg", "GET /primary", "GET /health", ["critical haproxy-check"]],
  ["haproxy.cfg", " on-marked-down", " # on-marked-down", ["warning haproxy-sessions"]],
  ["pgbouncer.ini", "= 40", "= 80", ["warning pgbouncer-pools"]],
  ["my.cnf", "super-read-only", "read_only = 0", ["critical mysql-boots-writable"]],
  ["my.cnf", "gtid_mode = ON", "gtid_mode = OFF", ["critical mysql-gtid"]],
  ["my.cnf", "= 1", "= 0", ["warning mysql-semi-sync"]],
];

test("the sound samples pass every check", () => {
  expect(troubles(audit())).toEqual([]);
});

test.each(FILE_CASES)("%s with %s changed to %j", (name, from, to, expected) => {
  const findings = audit(name, from, to);
  expect(troubles(findings)).toEqual(expected);
  for (const { fix } of findings.filter(({ severity }) => severity !== "ok")) expect(fix).not.toBe("");
});

test.each([
  ["CRLF and a byte-order mark", /^[\s\S]*$/, (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`],
  ["an anchor and a merge key", /^([\s\S]*) {4}ttl: 40/, "timing: &timing { ttl: 40 }\n$1    <<: *timing"],
  [
    "hosts in one string",
    HOSTS,
    "hosts: etcd-1.internal:2379, etcd-2.internal:2379, etcd-3.internal:2379, etcd-1.internal\n",
  ],
  ["a comment that looks like a template", "name: pg-a", "name: pg-a\n# {{ ansible_managed }}"],
  ["no scope", "scope: shard_04\n", ""],
])("patroni.yml with %s reads as the clean file does", (_form, from, to) => {
  expect(audit("patroni.yml", from, to)).toEqual(audit());
});

test("a top-level ttl is ignored, so with no bootstrap.dcs the defaults apply", () => {
  const timing = audit("patroni.yml", /bootstrap:[\s\S]*use_pg_rewind: true/, "ttl: 90").find(
    ({ check }) => check === "lease-timing",
  );
  expect(timing).toMatchObject({
    severity: "warning",
    values: { ttl: 30, loop_wait: 10, retry_timeout: 10, margin: 0 },
  });
  expect(timing.message).toContain("Patroni ignores ttl outside bootstrap.dcs");
});

test.each([
  ["patroni.yml", "pg-a\n", "{{ inventory_hostname }}\n", "line 2: it is a Jinja template"],
  ["patroni.yml", "name: pg-a", 'password: "hunter2', /line \d+, column \d+/],
  ["orchestrator.json", "600", "hunter2", "it is not valid JSON"],
  ["my.cnf", /[\s\S]*/, "hunter2", "it is not a config file of"],
])("a broken %s gets its cause, and is not quoted", (name, from, to, cause) => {
  expect(() => audit(name, from, to)).toThrow(cause);
  expect(() => audit(name, from, to)).not.toThrow("hunter2");
});

test.each([
  [
    [25, 10, 10],
    [25, 5, 10],
  ],
  [
    [20, 10, 10],
    [20, 1, 9],
  ],
  [
    [15, 5, 5],
    [20, 5, 5],
  ],
])("Patroni corrects %j to %j", ([ttl, loop_wait, retry_timeout], expected) => {
  const inForce = corrected({ ttl, loop_wait, retry_timeout });
  expect([inForce.ttl, inForce.loop_wait, inForce.retry_timeout]).toEqual(expected);
});

const place = (name, zone) => ({ name, hosts: [name], zone });
const spread = [place("e1", "x"), place("e2", "y"), place("e3", "z")];
const huddled = [place("e1", "x"), place("e2", "x"), place("e3", "z")];
const client = [{ user: "app", address: "192.0.2.9" }];
const retained = { walKeepMb: 2048, maxWalMb: 1024, fullPageWrites: true };
const LIVE_CASES = [
  ["ok", leaseInForce("c", { ttl: 40 }, true, 40)],
  ["warning", leaseInForce("c", { ttl: 15, loop_wait: 5, retry_timeout: 5 }, true, 20)],
  ["critical", leaseInForce("c", { ttl: 40 }, false, 20)],
  ["unknown", leaseInForce("c", {}, true, undefined)],
  ["ok", leaseForZone("c", 30, "x", 6)],
  ["warning", leaseForZone("c", 30, "x", 16)],
  ["unknown", leaseForZone("c", 30, undefined, 16)],
  ["ok", storeZones("s", spread, new Set(["x"]))],
  ["warning", storeZones("s", huddled, new Set(["z"]))],
  ["critical", storeZones("s", huddled, new Set(["x"]))],
  ["unknown", storeZones("s", [place("e1")], new Set())],
  ["ok", witness("c", [place("a"), place("b")], spread)],
  ["critical", witness("c", [place("e1"), place("e2")], spread.slice(0, 2))],
  ["critical", dynamicChecks("c", { pause: true }, 3600_000).at(-1)],
  ["critical", failoverTags("c", [{ name: "a" }, { name: "b", tags: { nofailover: true } }])],
  ["warning", failoverTags("c", [{ name: "a" }, { name: "b", tags: { failover_priority: 0 }, agentVersion: "3.0.2" }])],
  ["ok", proxyBypass("c", client, ["192.0.2.0/24"])],
  ["warning", proxyBypass("c", client, ["192.0.2.1"])],
  ["unknown", proxyBypass("c", client, [])],
  ["ok", evidenceRetained("c", retained)],
  ["warning", evidenceRetained("c", { ...retained, walKeepMb: 128 })],
  ["ok", patroniVersion("c", [{ name: "a", agentVersion: "4.0.7" }])],
  ["ok", patroniVersion("c", [{ name: "a", agentVersion: "3.0.3" }])],
  ["warning", patroniVersion("c", [{ name: "a", agentVersion: "3.0.2" }])],
];

test.each(LIVE_CASES.map(([severity, found]) => [found.check, severity, found]))(
  "%s can be %s",
  (_check, severity, found) => {
    expect(found.severity).toBe(severity);
  },
);

test("every check is tripped and passed, here or on real servers, and is documented", () => {
  const onRealServers = ["failover-candidate", "monitor-ready", "fence-ready", "capture-ready", "replay-ready"];
  const live = (passing) =>
    LIVE_CASES.filter(([severity]) => (passing ? severity === "ok" : /warning|critical/.test(severity))).map(
      ([, { check }]) => check,
    );
  const tripped = FILE_CASES.flatMap(([, , , expected]) => expected.map((text) => text.split(" ")[1]));
  expect(new Set([...tripped, ...live(false), ...onRealServers])).toEqual(new Set(CHECKS));
  expect(new Set([...audit().map(({ check }) => check), ...live(true), ...onRealServers])).toEqual(new Set(CHECKS));
  const manual = readFileSync(join(import.meta.dirname, "../../docs/audit.md"), "utf8");
  expect(CHECKS.filter((check) => !manual.includes(`\`${check}\``))).toEqual([]);
});

test("a waiver covers its cluster's nodes until it expires, and no other cluster", () => {
  const findings = ["shard_1/a", "shard_10/a"].map((subject) => evidenceRetained(subject, undefined));
  const waivers = [{ check: "evidence-retained", subject: "shard_1", reason: "known", until: "2030-01-01" }];
  const waived = (now) =>
    withWaivers(findings, waivers, Date.parse(now))
      .filter((found) => found.waived)
      .map(({ subject }) => subject);
  expect([waived("2029-12-31"), waived("2030-01-02")]).toEqual([["shard_1/a"], []]);
});
