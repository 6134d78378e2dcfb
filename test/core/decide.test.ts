import { describe, expect, test } from "vitest";
import { decide } from "../../src/core/decide.ts";
import {
  AGENT_GONE,
  fenced,
  NOW_MS,
  primary,
  situation,
  snapshot,
  standby,
  unseen,
  VACANT,
} from "../support/snapshots.ts";

const split = snapshot([primary("a"), primary("b")]);
const actionsOf = (seen, rest) => decide(situation(seen, rest)).actions;
const steps = (seen, rest) => actionsOf(seen, rest).map((action) => `${action.do} ${action.node.name}`);
const objection = (seen, rest) => actionsOf(seen, rest)[0].guards.find(({ outcome }) => outcome !== "pass").rule;
const incident = (node, rest) => ({ incidents: [{ id: "i1", node, events: [{}], ...rest }] });
const plan = (rest) => ({
  kind: "fence",
  term: "t1",
  status: "approved",
  approvals: [{ actor: "dba" }],
  expires_at: "2100-01-01",
  ...rest,
});
const verified = (node, kind = "last-writer") =>
  incident(node, { fence: { status: "verified", verified_by: "sql", kind, transactions: 10, layers: ["sql"] } });

describe("a certain loser", () => {
  test("is fenced, proposed or only noted, by mode", () => {
    expect(actionsOf(split)).toMatchObject([{ do: "fence", by: "guards", kind: "second-writer", node: { name: "b" } }]);
    expect(actionsOf(split, { mode: "approve" })).toMatchObject([{ do: "propose", status: "waiting" }]);
    expect(actionsOf(split, { mode: "observe" })).toMatchObject([{ do: "propose", status: "observed" }]);
  });

  test("waits for a trigger", () => {
    expect(steps(split, { triggered: false })).toEqual([]);
  });

  test.each([
    ["bounded", { hold: "maintenance" }],
    ["bounded", { bounds: { inCluster: 3, maxInCluster: 3, otherClusters: 0, maxClusters: 4 } }],
    ["bounded", { bounds: { inCluster: 0, maxInCluster: 3, otherClusters: 4, maxClusters: 4 } }],
    ["reversible", { journalWritable: false }],
  ])("goes to a person under the rule %s: %j", (rule, rest) => {
    expect(steps(split, rest)).toEqual(["propose b"]);
    expect(objection(split, rest)).toBe(rule);
  });

  test.each([
    ["fresh", snapshot([primary("a"), primary("b", { sampledAtMs: NOW_MS - 1 })])],
    ["fresh", snapshot([primary("a"), primary("b", { sampledAtMs: NOW_MS - 2500 })])],
    ["seen", snapshot([primary("a"), primary("b", { observeOnly: "it is a managed service" })])],
  ])("is refused under the rule %s", (rule, seen) => {
    expect(steps(seen)).toEqual(["refuse b"]);
    expect(objection(seen)).toBe(rule);
  });
});

test("S9: an unseen former primary is fenced only from outside, within half the fleet's bound", () => {
  const seen = snapshot([primary("a"), unseen("b")]);
  expect(steps(seen)).toEqual(["refuse b"]);
  expect(steps(seen, { outsideLayer: true })).toEqual(["fence b"]);
  const bounds = { inCluster: 0, maxInCluster: 3, otherClusters: 2, maxClusters: 4 };
  expect(steps(seen, { outsideLayer: true, bounds })).toEqual(["propose b"]);
  expect(steps(split, { bounds })).toEqual(["fence b"]);
});

describe("an approval", () => {
  const mode = "approve";
  test("runs its plan", () => {
    expect(actionsOf(split, { mode, ...incident("b", { plan: plan() }) })).toMatchObject([
      { do: "fence", by: "approval" },
    ]);
  });

  test.each([
    ["its term", split, plan({ term: "t0" })],
    ["its time", split, plan({ expires_at: "1970-01-01" })],
    ["its cause", snapshot([primary("a"), standby("b")]), plan()],
  ])("E10: dies with %s", (_what, seen, dead) => {
    expect(steps(seen, { mode, ...incident("b", { plan: dead }) })).toEqual(["void-plan b"]);
  });

  test("a rejection holds for its term only", () => {
    expect(steps(split, incident("b", { plan: plan({ status: "rejected" }) }))).toEqual([]);
    expect(steps(split, incident("b", { plan: plan({ status: "rejected", term: "t0" }) }))).toEqual(["fence b"]);
  });
});

describe("a fence", () => {
  const barred = standby("b", {}, { standing: { registered: true, agent: "other", barredBy: "nofailover" } });
  const silent = standby("b", {}, { standing: { registered: true, agent: "silent" } });
  const copy = standby("b", { fence: { kind: "manual", incident: "i0", node: "x" } });

  test.each([
    [
      "S15: its node leads again, with no journal",
      snapshot([fenced("a"), standby("b")]),
      { hold: "x", journalWritable: false },
    ],
    ["no candidate is left", snapshot([fenced("a", "last-writer", {}, AGENT_GONE), barred], VACANT), verified("a")],
  ])("is lifted when %s", (_why, seen, rest) => {
    expect(steps(seen, rest)).toEqual(["lift a"]);
  });

  test("stays on what may be a second address of the fenced node, while that node is not seen", () => {
    const others = [primary("a"), unseen("x")];
    const listedByHand = { ...copy, neverListed: true, standing: undefined };
    expect(steps(snapshot([...others, listedByHand]))).not.toContain("lift b");
    expect(steps(snapshot([...others, copy]))).toContain("lift b");
  });

  test("is lifted from a standby that only copied it", () => {
    expect(steps(snapshot([primary("a"), copy]))).toEqual(["lift b"]);
  });

  test.each([
    ["it was set by hand", snapshot([fenced("a", "manual"), standby("b")]), "manual"],
    ["there is no quorum", snapshot([fenced("a"), standby("b")], { trust: "no-quorum" })],
    ["an election goes on", snapshot([fenced("a"), standby("b")], VACANT)],
    ["a candidate's agent is slow", snapshot([fenced("a"), silent], VACANT)],
    ["S2: another led since", snapshot([fenced("a"), fenced("b", "last-writer", { timeline: 2 })])],
    [
      "its node was a second writer and the leader died",
      snapshot([fenced("a", "second-writer"), barred], VACANT),
      "second-writer",
    ],
    ["its node cannot be seen", snapshot([unseen("a"), primary("b")], { holder: "b" })],
  ])("stays when %s", (_why, seen, kind) => {
    expect(steps(seen, { ...verified("a", kind), outsideLayer: true }).filter((step) => step.endsWith(" a"))).toEqual(
      [],
    );
  });

  test("is completed when only the node knows of it", () => {
    expect(actionsOf(snapshot([primary("a"), fenced("b")]))).toMatchObject([{ do: "fence", by: "resume" }]);
  });

  test("is not completed on a standby that may hold the lease", () => {
    const nodes = [primary("a"), fenced("b", "second-writer", { role: "standby" })];
    expect(steps(snapshot(nodes))).toContain("fence b");
    for (const leadership of [{ holder: "b", doubt: "twins" }, { trust: "no-quorum" }])
      expect(steps(snapshot(nodes, leadership))).not.toContain("fence b");
  });

  test("by hand is not completed on a writer that only copied its marker", () => {
    const writer = (node) => primary("b", { fence: { kind: "manual", incident: "i", node } });
    const stepsWith = (node) => steps(snapshot([fenced("a", "manual"), writer(node)], { holder: "b", paused: true }));
    expect(stepsWith("b")).toContain("fence b");
    expect(steps(snapshot([fenced("a", "manual"), writer("a")], { holder: "a", paused: true }))).not.toContain(
      "fence b",
    );
  });

  test("from outside that a crash left unverified stays while the store has no quorum", () => {
    const [incident] = verified("b").incidents;
    const incidents = [{ ...incident, fence: { ...incident.fence, status: "intended", layers: ["firewall"] } }];
    const nodes = [standby("a"), primary("b")];
    expect(steps(snapshot(nodes, { trust: "no-quorum" }), { incidents })).toEqual([]);
    expect(steps(snapshot(nodes, { trust: "no-quorum", holder: "b" }), { incidents })).toEqual(["lift b"]);
  });

  test("is set again when it is removed, or when a commit gets through", () => {
    expect(steps(split, verified("b"))).toEqual(["fence b"]);
    expect(steps(snapshot([primary("a"), fenced("b", "last-writer", { transactions: 11 })]), verified("b"))).toEqual([
      "fence b",
    ]);
  });

  test("is not judged by a sample from before it was set", () => {
    expect(steps(split, { ...verified("b"), lastStepAtMs: NOW_MS - 1 })).toEqual([]);
  });
});

test("an overdue lease arms the fence in auto, and a renewal disarms it", () => {
  const lease = (overdue) =>
    snapshot([primary("a"), standby("b")], { lease: { ttlSeconds: 30, renewalSeconds: 10, overdue } });
  const armed = incident("a", { events: [], fence: { status: "armed" } });
  expect(steps(lease(true))).toEqual(["arm a"]);
  expect(steps(lease(true), { mode: "approve" })).toEqual([]);
  expect(steps(lease(true), armed)).toEqual([]);
  expect(steps(lease(false), armed)).toEqual(["lift a"]);
});
