import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { ALIAS, type Orchestrator, startOrchestrator } from "../../lab/orchestrator.ts";
import { orchestratorAuthority } from "../../src/authorities/orchestrator/index.ts";

const lab = new Lab();
const [DB1, DB2, DB3] = ["db1:3306", "db2:3306", "db3:3306"];
let orchestrator: Orchestrator;

beforeAll(async () => {
  orchestrator = await startOrchestrator(lab, [DB1, DB2, DB3]);
});
afterAll(() => lab.stop());

function open(urls = orchestrator.urls, stored = { value: undefined }) {
  const memory = { recall: () => stored.value, remember: (value) => Object.assign(stored, { value }) };
  const authority = orchestratorAuthority({ name: "orchestrator", urls }, memory);
  lab.defer(() => authority.close());
  return (state: string, edit?: (paths) => void) => {
    orchestrator.replay(state);
    edit?.(Object.values(orchestrator.replies).find((paths) => paths["clusters-info"]));
    return authority.ask(ALIAS);
  };
}

test.each([
  ["healthy", DB1, /no completed recovery/],
  ["primary-unreachable", DB1, /no completed recovery/],
  ["recovery-in-progress", undefined, /still running/],
  ["recovered-master-still-old", DB2, /alias points at db1/],
  ["after-failover", DB2, undefined],
  ["old-primary-back-writable", DB2, undefined],
  ["alias-back-on-old-primary", DB2, /alias points at db1/],
  ["after-graceful-takeover", DB3, undefined],
])("in the state %s, %s leads", async (state, holder, doubt) => {
  const { leadership } = await open()(state);
  expect(leadership).toMatchObject({ trust: "quorum", holder, hold: undefined });
  expect(leadership.doubt).toEqual(doubt && expect.stringMatching(doubt));
});

test("S13: a former primary that is a cluster of its own is a member, also to a new instance", async () => {
  const report = await open()("old-primary-back-writable");
  expect(report.members.map(({ name }) => name)).toEqual([DB1, DB2, DB3]);
  expect(report.standing(DB1)).toEqual({ registered: false, agent: "unasked" });
});

test("S13: under ClusterNameToAlias a former primary keeps the alias, and is still a member that does not lead", async () => {
  const { members, leadership } = await open()("old-primary-back-writable", (paths) => {
    paths["clusters-info"].body[0].ClusterAlias = ALIAS;
  });
  expect(members.map(({ name }) => name)).toEqual([DB1, DB2, DB3]);
  expect(leadership).toMatchObject({ holder: DB2, doubt: undefined });
});

test("of two co-masters the writable one leads", async () => {
  const { leadership } = await open()("healthy", (paths) => {
    const [first, second] = paths[`cluster/alias/${ALIAS}`].body;
    Object.assign(first, { IsCoMaster: true, ReadOnly: true, MasterKey: second.Key });
    Object.assign(second, { IsCoMaster: true, ReadOnly: false });
  });
  expect(leadership.holder).toBe(DB2);
});

test("S17: the term and the certainty survive an alias that falls back and returns", async () => {
  const ask = open();
  const { term } = (await ask("after-failover")).leadership;
  await ask("recovered-master-still-old");
  await ask("alias-back-on-old-primary");
  expect((await ask("after-failover")).leadership).toMatchObject({ term, doubt: undefined });
});

test.each(["leader-immediately", "leader-15s", "follower-immediately", "follower-15s"])(
  "a lone %s is not trusted, and the last answer is repeated",
  async (state) => {
    const ask = open();
    await ask("after-failover");
    expect((await ask(`no-quorum-${state}`)).leadership).toMatchObject({ trust: "no-quorum", holder: DB2 });
  },
);

test("two of three nodes are enough, and one is not, under however many addresses", async () => {
  const [first, leader] = orchestrator.urls;
  expect((await open([first, leader])("healthy")).leadership.trust).toBe("quorum");
  expect((await open([leader, leader])("healthy")).leadership.trust).toBe("no-quorum");
  const alone = await open([leader])("healthy");
  expect(alone.leadership.doubt).toMatch(/too few of them are listed/);
  expect(alone.members).toHaveLength(3);
});

test("an operator's downtime is a hold, also on the former primary", async () => {
  const downtime = { IsDowntimed: true, DowntimeOwner: "dba", DowntimeReason: "disk swap" };
  const onReplica = await open()("healthy", (paths) =>
    Object.assign(paths[`cluster/alias/${ALIAS}`].body[1], downtime),
  );
  expect(onReplica.leadership.hold).toContain("disk swap");
  const onFormer = await open()("after-failover", (paths) => {
    const body = { ...paths[`cluster/alias/${ALIAS}`].body[0], ...downtime, Key: { Hostname: "db1", Port: 3306 } };
    paths[`master/${DB1}`] = { status: 200, body };
  });
  expect(onFormer.leadership.hold).toContain(DB1);
});

test("a recovery that a change by hand has overtaken is never relied on again", async () => {
  const stored = { value: undefined };
  const byHand = await open(undefined, stored)("after-graceful-takeover", (paths) =>
    paths[`audit-recovery/alias/${ALIAS}`].body.shift(),
  );
  expect(byHand.leadership).toMatchObject({ holder: DB3, doubt: expect.stringMatching(/no completed recovery/) });
  expect((await open(undefined, stored)("after-failover")).leadership.doubt).toMatch(/no completed recovery/);
});

test("a former member that now leads another shard raises a doubt", async () => {
  const ask = open();
  await ask("healthy");
  const { leadership } = await ask("after-failover", (paths) => {
    paths["clusters-info"].body[0].ClusterAlias = "shard_05";
  });
  expect(leadership.doubt).toMatch(/db1:3306 now leads shard_05/);
});
