import { existsSync, rmSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { acceptsWrites, fenceIn, incidentIn, listed, moreProbes, publishScope } from "../support/fleet.ts";

const lab = new Lab();
let patroniStore;
let etcd;
let a;
let b;
let relay;
let instances;
let poweredOff;

const join = (instance, config = {}, options = {}) =>
  startSplitguard(lab, {
    ...options,
    config: { instance, replication: { etcd: etcd.urls, lease_ttl: "4s", ...config.replication }, ...config.rest },
  });

/** One lasting split-brain, under two instances that coordinate through an etcd of their own. */
beforeAll(async () => {
  [patroniStore, etcd, a] = await Promise.all([
    startEtcd(lab, { members: 1 }),
    startEtcd(lab, { members: 1 }),
    startPostgres(lab),
  ]);
  b = await a.addStandby();
  relay = await startRelay(lab, b);
  poweredOff = `${lab.dir}/${b.name}-is-off`;
  await publishScope(patroniStore, "s", a, [a, { name: b.name, address: relay.address }]);
  const rest = {
    mode: "approve",
    triggers: ["webhook"],
    fence_layers: [
      "sql",
      { name: "power", apply: ["touch", `${lab.dir}/{node}-is-off`], undo: ["true"], verify_timeout: "1s" },
    ],
  };
  instances = [
    await join("one", { rest }, { etcd: patroniStore, provision: [a] }),
    await join("two", { rest }, { etcd: patroniStore }),
  ];
  await b.catchUp(a);
  await b.restartWithoutStandbySignal();
});
afterAll(() => lab.stop());

/** The instance that acts on the cluster, then the other. */
function roles() {
  return waitFor("one acting instance", async () => {
    const metrics = await Promise.all(instances.map((each) => each.metrics()));
    const acting = metrics.map((each) => each.get("splitguard_cluster_acting"));
    const joined = metrics.every((each) => each.get("splitguard_replication_instances") === 2);
    return joined && acting[0] + acting[1] === 1 && (acting[0] ? instances : instances.toReversed());
  });
}

async function proposeAnew(through) {
  expect((await through.cli("unfence", "s", b.name, "--yes")).exitCode).toBe(0);
  await patroniStore.delete("/service/s/leader");
  await patroniStore.put("/service/s/leader", a.name);
  return approvable(through);
}

const approvable = (through) =>
  waitFor("a plan for the present term", async () => {
    const [[incident], { json }] = await Promise.all([through.incidents(), through.api("/api/v1/clusters/s")]);
    const leader = JSON.parse(await patroniStore.ctl(["get", "/service/s/leader", "-w", "json"])).kvs[0];
    const { plan } = incident;
    return (
      plan.status === "waiting" &&
      plan.term === json.authority.term &&
      plan.term.startsWith(`${leader.create_revision}/`) &&
      incident
    );
  });

const approve = (through, { id, plan }) =>
  through.api(`/api/v1/incidents/${id}/approve`, { method: "POST", json: { plan: plan.id } });

test("any instance takes a webhook or an approval, and one acts", async () => {
  const [acting, other] = await roles();
  for (const each of instances)
    await each.api("/webhook/alertmanager", { method: "POST", json: { alerts: [{ labels: { cluster: "s" } }] } });
  const incident = await approvable(other);
  await incidentIn(acting, b.name, "awaiting_approval");
  const replies = await Promise.all(instances.map((each) => approve(each, incident)));
  expect(replies.map(({ status }) => status).sort()).toEqual([200, 409]);
  for (const each of instances) {
    await fenceIn(each, b.name, "verified");
    await each.waitForMetric("splitguard_node_fenced", { node: b.name }, 1);
    expect(await each.incidents()).toHaveLength(1);
  }
  expect([acting, other].map((each) => each.log().includes('"event":"fence-verified"'))).toEqual([true, false]);
});

test.each(["kill", "freeze"])("another instance finishes a fence whose instance met a %s", async (fault) => {
  const [acting, other] = await roles();
  const incident = await proposeAnew(other);
  let struck = false;
  relay.onSend = (chunk) => {
    if (struck || !chunk.includes("SET splitguard.fence = '{")) return true;
    struck = true;
    void acting[fault]();
    return true;
  };
  expect((await approve(other, incident)).status).toBe(200);
  await waitFor("the fault", () => struck);
  const { events } = await fenceIn(other, b.name, "verified");
  await expect(b.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");

  // What the first instance was about to write must not land on a node that a person has freed since.
  expect((await other.cli("unfence", "s", b.name, "--yes")).exitCode).toBe(0);
  await (fault === "kill" ? acting.start() : acting.thaw());
  await roles();
  await moreProbes(acting, 10);
  await acceptsWrites(b);
  const later = (await fenceIn(acting, b.name, "lifted")).events.slice(events.length);
  expect(later.map(({ kind }) => kind).filter((kind) => kind.startsWith("fence"))).toEqual(["fence-lifted"]);
  expect(existsSync(poweredOff)).toBe(false);
});

test("a preview leaves the lock on the node with whoever holds it", async () => {
  const [, other] = await roles();
  const holder = await b.connect();
  await holder.query("SELECT splitguard.take_lock()");
  const preview = await other.api(`/api/v1/clusters/s/nodes/${b.name}/fence`, {
    method: "POST",
    json: { dry_run: true },
  });
  expect(preview.json.steps).not.toHaveLength(0);
  await holder.query("SELECT 1");
  await holder.end();
});

test("a fence by hand that the acting instance takes over tries no harsher layer", async () => {
  const [acting, other] = await roles();
  expect(await other.cli("fence", "s", b.name, "--yes")).toMatchObject({ exitCode: 0 });
  expect((await fenceIn(acting, b.name, "verified")).fence.layers).toEqual(["sql"]);
  expect(existsSync(poweredOff)).toBe(false);
  expect((await other.cli("unfence", "s", b.name, "--yes")).exitCode).toBe(0);
});

test("a fence whose session is ended twice goes on to the next layer", async () => {
  const [acting] = await roles();
  let ended = 0;
  relay.onSend = (chunk) => {
    if (!chunk.includes("SET splitguard.fence = '{")) return true;
    ended++;
    void b.query("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'");
    return false;
  };
  await acting.cli("fence", "s", b.name, "--yes");
  await waitFor("the next layer", () => existsSync(poweredOff));
  expect(ended).toBeGreaterThanOrEqual(2);
  relay.onSend = () => true;
  await waitFor("the lift", async () => (await acting.cli("unfence", "s", b.name, "--yes")).exitCode === 0);
  rmSync(poweredOff);
});

test("without etcd, fences and lifts by hand work from the local journal, which is merged afterwards", async () => {
  const [acting, other] = await roles();
  await etcd.kill();
  await acting.waitForMetric("splitguard_replication_connected", {}, 0);
  await acting.restart();
  expect((await acting.cli("fence", "s", b.name, "--yes")).exitCode).toBe(0);
  expect((await acting.metrics()).get("splitguard_cluster_primaries")).toBe(2);
  expect((await acting.cli("unfence", "s", b.name, "--yes")).exitCode).toBe(0);
  await acceptsWrites(b);
  const [{ events }] = await acting.incidents();
  await etcd.start();
  await waitFor("the merge", async () => (await other.incidents())[0].events.at(-1).at >= events.at(-1).at);
});

test("an etcd that was wiped gets the journal back", async () => {
  const [{ id }] = await instances[0].incidents();
  await etcd.wipe();
  await waitFor("the incident", () => etcd.get(`/splitguard/journal/incidents/${id}`));
  for (const each of await roles()) expect((await each.incidents()).map((incident) => incident.id)).toEqual([id]);
});

test("instances split a fleet, and SIGTERM hands a share over", async () => {
  await Promise.all(instances.map((each) => each.stop()));
  const clusters = Array.from({ length: 8 }, (_, index) => listed(`c${index}`, { a }));
  const config = {
    replication: { prefix: "split", watchers: 1, lease_ttl: "1h" },
    rest: { mode: "observe", clusters },
  };
  const pair = [await join("one", config), await join("two", config)];
  const shares = () => Promise.all(pair.map(async (each) => (await each.metrics()).all("splitguard_cluster_acting")));
  const [first, second] = await waitFor("a split", async () => {
    const both = await shares();
    return both.flat().length === 8 && both.flat().every(({ value }) => value === 1) && both[1].length > 0 && both;
  });
  expect(new Set([...first, ...second].map(({ labels }) => labels.cluster)).size).toBe(8);
  expect(first.length).toBeGreaterThan(0);
  await pair[1].stop();
  await waitFor("the handover", async () => (await pair[0].metrics()).sum("splitguard_cluster_acting") === 8);
});

test("a hook that reaches the instance that does not act has the other one fence", async () => {
  const candidate = await a.addStandby();
  await patroniStore.delete("/service/s/", { prefix: true });
  await publishScope(patroniStore, "h", candidate, [a, candidate]);
  const config = { replication: { prefix: "hook" }, rest: { triggers: ["webhook"] } };
  instances = await Promise.all(["one", "two"].map((name) => join(name, config, { etcd: patroniStore })));
  const [acting, other] = await roles();
  const reply = await other.api("/api/v1/hooks/pre-promote", { method: "POST", json: { cluster: "h", wait: 60 } });
  expect(reply.text).toMatch(/^proceed every other possible writer/);
  await expect(a.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");
  await waitFor("the acting instance's record", () => acting.log().includes('"event":"fence-verified"'));
});
