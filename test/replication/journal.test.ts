import { Registry } from "prom-client";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { Lab, startEtcd, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { EtcdClient } from "../../src/etcd/client.ts";
import { MemoryJournal } from "../../src/incidents/journal.ts";
import { mergeDocuments } from "../../src/replication/merge.ts";
import { rankInstances } from "../../src/replication/placement.ts";
import { Replica } from "../../src/replication/replica.ts";
import { SharedJournal } from "../../src/replication/shared-journal.ts";
import { splitAddress } from "../../src/support/address.ts";

/** The shared journal and the elections on a real etcd, with no databases behind them. */
const lab = new Lab();
const log = { info() {}, error: vi.fn() };
let etcd;
let prefix = "/0/";
let stops = [];

beforeAll(async () => {
  etcd = await startEtcd(lab, { members: 1 });
});
afterEach(async () => {
  await Promise.all(stops.map((stop) => stop()));
  stops = [];
  prefix += "0/";
});
afterAll(() => lab.stop());

async function openJournal(folder = new MemoryJournal(), endpoints = etcd.urls) {
  const client = new EtcdClient({ endpoints });
  const journal = new SharedJournal(folder, client, prefix, log);
  stops.push(() => client.close());
  await journal.sync();
  return { journal, client, folder };
}

async function startReplica(name, clusters, lease_ttl = 3_600_000) {
  const replica = new Replica({ etcd: etcd.urls, prefix, lease_ttl }, name, new MemoryJournal(), log);
  const snapshot = () => ({ nodes: [{ name: "a", server: { role: "standby" } }] });
  await replica.prepare();
  await replica.start({
    registry: new Registry(),
    fleet: { clusters: clusters.map((each) => ({ name: each, snapshot })), get() {}, reassign() {} },
    book: { active: () => [...replica.journal.all("incidents").values()] },
    runner: { wake() {} },
  });
  stops.push(() => replica.stop());
  return replica;
}

const event = (minute, kind) => ({ at: `2027-01-01T00:0${minute}:00.000Z`, actor: "ann", kind, message: kind });
const waiting = {
  node: "a",
  plan: { id: "p", kind: "rebuild", status: "waiting" },
  reconciliation: { instance: "one" },
  events: [event(0, "plan-proposed")],
};
const then = (incident, happened, status, more = {}) => ({
  ...incident,
  plan: { ...incident.plan, status },
  ...more,
  events: [...incident.events, happened],
});
const started = then(waiting, event(1, "rebuild-started"), "approved", {
  reconciliation: { instance: "one", started_plan: "p" },
});
const approvedLate = then(waiting, event(5, "approved"), "approved");

test.each([
  ["a known base", waiting],
  ["no base", undefined],
])("with %s, a late approval revives no plan that ran, was rejected or was replaced", (_, base) => {
  const merge = (other) => [
    mergeDocuments("incidents", base, approvedLate, other),
    mergeDocuments("incidents", base, other, approvedLate),
  ];
  for (const merged of merge(started)) expect(merged.reconciliation.started_plan).toBe("p");
  for (const status of ["done", "rejected"])
    for (const merged of merge(then(waiting, event(2, status), status))) expect(merged.plan.status).toBe(status);
  const replaced = then(started, event(2, "plan-proposed"), "", {
    plan: { id: "q", kind: "replay", status: "waiting" },
  });
  for (const merged of merge(replaced)) expect(merged.plan.status).toBe("void");
  for (const merged of merge(waiting)) expect(merged).toEqual(approvedLate);
});

test("an old folder does not end a hold that is in force", () => {
  const [old, present] = [{ until: "2026-01-01T00:00:00.000Z" }, { until: "2027-01-01T00:00:00.000Z" }];
  expect(mergeDocuments("holds", undefined, old, present)).toBe(present);
  expect(mergeDocuments("holds", present, old, present)).toBe(old);
});

test("a change made while cut off keeps what the others did meanwhile", async () => {
  const relay = await startRelay(lab, splitAddress(new URL(etcd.urls[0]).host));
  const { journal: one } = await openJournal();
  await one.update("incidents", "i", () => waiting);
  const { journal: two } = await openJournal(undefined, [`http://${relay.address}`]);
  relay.silence();
  await one.update("incidents", "i", () => ({ ...started, evidence_dir: "/evidence" }));
  expect(await two.update("incidents", "i", () => approvedLate)).toBe(false);
  relay.restore();
  await waitFor("the merge", async () => {
    await Promise.all([one.sync(), two.sync()]);
    return one.all("incidents").get("i").events.length === 3;
  });
  expect(one.all("incidents").get("i")).toMatchObject({
    evidence_dir: "/evidence",
    reconciliation: { started_plan: "p" },
  });
});

test("a poll catches up on writes and removals that the watch missed, without reading the rest", async () => {
  const { journal: one } = await openJournal();
  for (const key of ["kept", "changed", "removed"]) await one.update("things", key, () => key);
  const client = new EtcdClient({ endpoints: etcd.urls });
  stops.push(() => client.close());
  client.watchAt = async () => {};
  const two = new SharedJournal(new MemoryJournal(), client, prefix, log);
  await two.sync();
  await one.update("things", "changed", () => "anew");
  await one.update("things", "removed", () => undefined);
  const read = vi.spyOn(client, "read");
  await two.sync();
  expect(Object.fromEntries(two.all("things"))).toEqual({ kept: "kept", changed: "anew" });
  const replies = JSON.stringify(read.mock.settledResults);
  expect(["anew", "kept"].map((value) => replies.includes(btoa(JSON.stringify({ format: 1, value }))))).toEqual([
    true,
    false,
  ]);
});

test("an etcd that was restored while splitguard was down does not roll the folder back", async () => {
  const { journal, client, folder } = await openJournal();
  await journal.update("incidents", "i", () => then(waiting, event(1, "approved"), "approved"));
  const snapshot = await etcd.snapshot();
  await journal.update("incidents", "i", (incident) => then(incident, event(2, "rebuilt"), "done"));
  await journal.sync();
  client.close();
  await etcd.restore(snapshot);
  await openJournal(folder);
  expect(folder.all("incidents").get("i").plan.status).toBe("done");
  await waitFor("the upload", async () => (await etcd.get(`${prefix}journal/incidents/i`)).includes("rebuilt"));
});

test("a cluster that its first choice does not know still gets an owner", async () => {
  const [first, second] = rankInstances("c", ["one", "two"]);
  await startReplica(first, []);
  const replica = await startReplica(second, ["c"]);
  await waitFor("an owner", () => replica.actsOn("c"));
});

test("a cluster goes back to the instance that holds its evidence", async () => {
  const [first, second] = rankInstances("c", ["one", "two"]);
  const owner = await startReplica(first, ["c"]);
  await owner.journal.update("incidents", "i", () => ({ ...waiting, reconciliation: { instance: second } }));
  expect(owner.actsOn("c")).toBe(true);
  const keeper = await startReplica(second, ["c"]);
  await waitFor("the handover", () => keeper.actsOn("c") && !owner.actsOn("c"));
});

test("two instances of one name are reported, and one acts", async () => {
  const pair = [await startReplica("same", ["c"]), await startReplica("same", ["c"])];
  await waitFor("the report", () => log.error.mock.calls.some(([, message]) => message.includes("has this name")));
  expect(pair.map((each) => each.actsOn("c"))).toEqual([true, false]);
});

test("after a wipe, instances join again long before their leases are due", async () => {
  const pair = [await startReplica("one", ["c"]), await startReplica("two", ["c"])];
  await etcd.wipe();
  await waitFor("one owner", async () => {
    const owner = await etcd.get(`${prefix}live/owners/c`);
    return owner && pair.filter((each) => each.actsOn("c")).length === 1;
  });
});
