import { Registry } from "prom-client";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { Lab, startEtcd, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { IncidentBook } from "../../src/incidents/book.ts";
import { MemoryJournal } from "../../src/incidents/journal.ts";
import { LookRequests } from "../../src/incidents/look-requests.ts";
import { Plans } from "../../src/incidents/plans.ts";
import { metricsPage } from "../../src/metrics/gauge.ts";
import { mergeDocuments } from "../../src/replication/merge.ts";
import { rankInstances } from "../../src/replication/placement.ts";
import { systemPorts } from "../../src/replication/ports.ts";
import { Replica } from "../../src/replication/replica.ts";
import { SharedJournal } from "../../src/replication/shared-journal.ts";
import { splitAddress } from "../../src/support/address.ts";
import { systemClock } from "../../src/support/clock.ts";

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

async function openJournal(folder = new MemoryJournal(), { endpoints = etcd.urls, watches = true } = {}) {
  const ports = systemPorts({ etcd: endpoints });
  const client = ports.etcd;
  if (!watches) client.watchAt = async () => {};
  const journal = new SharedJournal(folder, ports, prefix, log);
  stops.push(() => client.close());
  await journal.sync();
  return { journal, client, folder };
}

/** It hears of the others' writes only when it asks. */
const openUnwatched = () => openJournal(undefined, { watches: false });

async function startReplica(name, clusters, { lease_ttl = 3_600_000, ports, registry = new Registry() } = {}) {
  const replica = new Replica({ etcd: etcd.urls, prefix, lease_ttl }, name, new MemoryJournal(), log, ports);
  const snapshot = () => ({ nodes: [{ name: "a", server: { role: "standby" } }] });
  await replica.prepare();
  await replica.start({
    registry,
    fleet: {
      get clusters() {
        return clusters.map((each) => ({ name: each, snapshot }));
      },
      has: (each) => clusters.includes(each),
      get() {},
      reassign() {},
    },
    book: { active: () => [...replica.journal.all("incidents").values()] },
    runner: { wake() {} },
  });
  stops.push(() => replica.stop());
  return replica;
}

const event = (minute, kind) => ({ at: `2027-01-01T00:0${minute}:00.000Z`, actor: "ann", kind, message: kind });
const waiting = {
  node: "a",
  plan: { id: "p", kind: "rebuild", status: "waiting", approvals: [], approvals_required: 1 },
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

test.each([
  ["a known base", true],
  ["no base", false],
])("with %s, a late approval does not bring back a fence plan that was replaced", (_, known) => {
  const proposed = { plan: { id: "f", kind: "fence", status: "waiting" }, events: [event(0, "waits as plan f")] };
  const lifted = then(proposed, event(1, "fence-lifted"), "", { plan: { id: "g", kind: "fence", status: "rejected" } });
  const late = then(proposed, event(2, "approved"), "approved");
  expect(mergeDocuments("incidents", known ? proposed : undefined, late, lifted).plan).toEqual(lifted.plan);
});

test("an old folder does not end a hold that is in force", () => {
  const [old, present] = [{ until: "2026-01-01T00:00:00.000Z" }, { until: "2027-01-01T00:00:00.000Z" }];
  expect(mergeDocuments("holds", undefined, old, present)).toBe(present);
  expect(mergeDocuments("holds", present, old, present)).toBe(old);
});

test("an old folder restarts no drill, and repeats nothing in Slack", () => {
  const [running, passed] = [
    { status: "running", undo: {}, steps: ["a"] },
    { status: "passed", steps: ["a"] },
  ];
  expect(mergeDocuments("drills", undefined, running, passed)).toBe(passed);
  expect(mergeDocuments("drills", undefined, passed, running)).toBe(passed);
  const posted = { thread: event(1, "opened") };
  expect(mergeDocuments("slack", undefined, {}, posted)).toBe(posted);
});

test("a change made while cut off keeps what the others did meanwhile", async () => {
  const relay = await startRelay(lab, splitAddress(new URL(etcd.urls[0]).host));
  const { journal: one } = await openJournal();
  await one.update("incidents", "i", () => waiting);
  const { journal: two } = await openJournal(undefined, { endpoints: [`http://${relay.address}`] });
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
  const { journal: two, client } = await openUnwatched();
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

test.each(["runs on", "restarts"])(
  "a restore that later writes have covered up is noticed by an instance that %s",
  async (how) => {
    const { journal, client, folder } = await openUnwatched();
    await journal.update("incidents", "i", () => waiting);
    const snapshot = await etcd.snapshot();
    await journal.update("incidents", "i", () => started);
    await journal.sync();
    await etcd.restore(snapshot);
    const { journal: other } = await openJournal();
    await other.update("incidents", "i", () => approvedLate);
    await other.update("things", "more", () => 1);
    if (how === "restarts") client.close();
    const back = how === "restarts" ? (await openJournal(folder)).journal : journal;
    await waitFor("the merge", async () => {
      await Promise.all([back.sync(), other.sync()]);
      return other.all("incidents").get("i").events.length === 3;
    });
    expect(other.all("incidents").get("i").reconciliation.started_plan).toBe("p");
  },
);

test("a restart keeps what was written after the last poll, if etcd has lost it", async () => {
  const { journal, client, folder } = await openUnwatched();
  await journal.update("incidents", "i", () => waiting);
  await journal.sync();
  const snapshot = await etcd.snapshot();
  await journal.update("incidents", "i", () => started);
  client.close();
  await etcd.restore(snapshot);
  await openJournal(folder);
  expect(folder.all("incidents").get("i")).toEqual(started);
});

test("an instance's own removal is not taken for a restore", async () => {
  const { journal, folder } = await openUnwatched();
  const epoch = folder.all("epoch").get("epoch");
  await journal.update("things", "gone", () => 1);
  await journal.update("things", "gone", () => undefined);
  await journal.sync();
  expect(folder.all("epoch").get("epoch")).toBe(epoch);
});

test("history that etcd has compacted is not taken for a restore", async () => {
  const { journal } = await openUnwatched();
  const { journal: other, client } = await openJournal();
  await other.update("holds", "c", () => ({ until: "2027-01-01T00:00:00.000Z" }));
  await journal.sync();
  await other.update("holds", "c", () => undefined);
  const { header } = await client.read("kv/range", { key: btoa("none") }, 10_000);
  await client.write("kv/compaction", { revision: header.revision }, 10_000);
  await journal.sync();
  expect([journal.online, journal.all("holds").size]).toEqual([true, 0]);
});

test("an approval that comes after a rejection elsewhere is refused, and never shows", async () => {
  const { journal: one } = await openJournal();
  await one.update("incidents", "i", () => waiting);
  const { journal: two } = await openUnwatched();
  await one.update("incidents", "i", () => then(waiting, event(1, "rejected"), "rejected"));
  const book = new IncidentBook(two, systemClock, log, () => "");
  const shown = [];
  book.on("change", () => shown.push(book.get("i").plan.status));
  const plans = new Plans(
    book,
    systemClock,
    () => ({}),
    () => undefined,
  );
  await expect(plans.approve("i", "p", "ann")).rejects.toThrow("it is rejected");
  expect(shown).toEqual(["rejected"]);
});

test("a change that is merged with what it never saw does not count as shared", async () => {
  const { journal: one } = await openJournal();
  await one.update("incidents", "i", () => waiting);
  const { journal: two, client } = await openUnwatched();
  vi.spyOn(client, "write").mockRejectedValueOnce(new Error("no answer"));
  expect(await two.update("incidents", "i", () => approvedLate)).toBe(false);
  await one.update("incidents", "i", () => then(waiting, event(1, "closed"), "void"));
  await two.sync();
  expect(await two.update("incidents", "i", (ours) => then(ours, event(6, "rebuild-started"), "approved"))).toBe(false);
  expect(two.all("incidents").get("i").plan.status).toBe("void");
});

test("a write whose reply is lost leaves the same document on both sides", async () => {
  const { journal, client } = await openUnwatched();
  const write = client.write.bind(client);
  vi.spyOn(client, "write").mockImplementationOnce((...call) =>
    write(...call).then(() => Promise.reject(new Error("lost"))),
  );
  let ids = 0;
  await journal.update("incidents", "i", () => then(waiting, event(1, `plan ${++ids}`), "waiting"));
  expect(JSON.parse(await etcd.get(`${prefix}journal/incidents/i`)).value).toEqual(journal.all("incidents").get("i"));
});

test("a reply that comes late does not bring back a document that was removed meanwhile", async () => {
  const [{ journal, client }, { journal: other }] = [await openUnwatched(), await openUnwatched()];
  const write = client.write.bind(client);
  vi.spyOn(client, "write").mockImplementationOnce(async (...call) => {
    const reply = await write(...call);
    await other.sync();
    await other.update("things", "brief", () => undefined);
    await journal.sync();
    return reply;
  });
  expect(await journal.update("things", "brief", () => 1)).toBe(true);
  expect(journal.all("things").size).toBe(0);
});

test("a change to an incident is in the folder, too, before it counts as shared", async () => {
  const { journal, folder } = await openUnwatched();
  let finish;
  vi.spyOn(folder, "persist").mockReturnValueOnce(
    new Promise((resolve) => {
      finish = resolve;
    }),
  );
  const done = vi.fn();
  const update = journal.update("incidents", "i", () => started).then(done);
  await waitFor("the write to etcd", () => etcd.get(`${prefix}journal/incidents/i`));
  expect(done).not.toHaveBeenCalled();
  finish(true);
  await update;
  expect(done).toHaveBeenCalledWith(true);
});

test("without etcd, a write that the disk refused is tried again before its caller goes on", async () => {
  const { journal, folder, client } = await openUnwatched();
  vi.spyOn(client, "write").mockRejectedValue(new Error("no answer"));
  const persist = vi.spyOn(folder, "persist").mockResolvedValueOnce(false);
  await journal.update("incidents", "i", () => started);
  expect(persist.mock.calls.map(([collection]) => collection)).toEqual(["incidents", "unshared", "incidents"]);
});

test("an alert that reaches another instance during a look gets a look of its own", async () => {
  const [{ journal: one }, { journal: two }] = [await openUnwatched(), await openUnwatched()];
  const [acting, other] = [new LookRequests(one), new LookRequests(two)];
  await acting.add("c", { actor: "alerts", alert: "first" });
  const answered = acting.take("c");
  await two.sync();
  await other.add("c", { actor: "alerts", alert: "second" });
  answered();
  await waitFor("a new request", async () => {
    await Promise.all([one.sync(), two.sync()]);
    return acting.pending("c")?.alert === "second";
  });
});

test("the folder keeps its old epoch until an etcd that was wiped has all its documents", async () => {
  const { journal, client, folder } = await openUnwatched();
  await journal.update("incidents", "i", () => waiting);
  const epoch = folder.all("epoch").get("epoch");
  await etcd.delete(prefix, { prefix: true });
  await openJournal();
  vi.spyOn(client, "write").mockRejectedValue(new Error("no answer"));
  await journal.sync();
  // A crash, before the marks have reached the disk.
  const disk = new MemoryJournal();
  for (const name of ["incidents", "epoch"])
    for (const [key, value] of folder.all(name)) disk.all(name).set(key, value);
  expect(disk.all("epoch").get("epoch")).toBe(epoch);
  await openJournal(disk);
  expect(disk.all("incidents").get("i")).toEqual(waiting);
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

test("the lease outlasts a read of the journal that takes longer than it", async () => {
  const ports = systemPorts({ etcd: etcd.urls });
  const replica = await startReplica("one", ["c"], { lease_ttl: 2000, ports });
  const read = vi.spyOn(ports.etcd, "read");
  let finish;
  vi.spyOn(replica.journal, "syncAnew").mockReturnValueOnce(
    new Promise((resolve) => {
      finish = resolve;
    }),
  );
  try {
    await waitFor("renewals", () => read.mock.calls.filter(([path]) => path === "lease/keepalive").length > 6);
    expect(replica.actsOn("c")).toBe(true);
  } finally {
    finish();
  }
});

test("an etcd that refuses the elections' writes is reported", async () => {
  const [ports, registry, clusters] = [systemPorts({ etcd: etcd.urls }), new Registry(), []];
  await startReplica("one", clusters, { ports, registry });
  expect(String(await metricsPage(registry)())).toContain("splitguard_replication_connected 1");
  vi.spyOn(ports.etcd, "write").mockRejectedValue(new Error("etcdserver: mvcc: database space exceeded"));
  clusters.push("c");
  await waitFor("the report", () => log.error.mock.calls.some(([{ error }]) => error?.includes("space exceeded")));
  expect(String(await metricsPage(registry)())).toContain("splitguard_replication_connected 0");
});

test("a cluster that leaves an instance's fleet is given up", async () => {
  const clusters = ["c"];
  await startReplica("one", clusters);
  const other = await startReplica("two", ["c"]);
  clusters.pop();
  await waitFor("the handover", () => other.actsOn("c"));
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
