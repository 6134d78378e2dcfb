import fc from "fast-check";
import { expect, test } from "vitest";
import { diagnose, ROW_NAMES } from "../../src/core/verdict.ts";
import { AGENT_GONE, fenced, NOW_MS, primary, snapshot, standby, unseen, VACANT } from "../support/snapshots.ts";

const noQuorum = { trust: "no-quorum", doubt: "timeout" };
const expired = primary("a", {}, AGENT_GONE);
const two = [primary("a"), primary("b")];

const CASES = [
  ["a healthy shard", snapshot([primary("a"), standby("b")]), "one-writer", []],
  ["N8: Galera", snapshot([primary("a", { multiPrimary: "Galera" }), primary("b")], null), "multi-primary", []],
  ["N1: a standby cluster", snapshot([standby("a"), standby("b")], { standbyCluster: true }), "standby-cluster", []],
  [
    "a writer in a standby cluster",
    snapshot([standby("a"), primary("b")], { standbyCluster: true }),
    "standby-cluster-writer",
    [],
  ],
  [
    "no authority: the side with fewer transactions",
    snapshot([primary("a"), primary("b", { transactions: 99 })], null),
    "no-authority",
    ["a"],
  ],
  ["S5: two writers and no quorum", snapshot(two, noQuorum), "no-quorum", ["b"]],
  [
    "N7: one writer and no quorum",
    snapshot([expired, standby("b")], { ...VACANT, ...noQuorum }),
    "store-untrusted",
    [],
  ],
  ["S6: a wiped store", snapshot([expired, standby("b")], { ...VACANT, trust: "unsettled" }), "store-untrusted", []],
  [
    "N5: the old leader was sampled before the lease moved",
    snapshot([primary("a"), standby("b")], { holder: "b", termSeenAtMs: NOW_MS - 15 }),
    "leadership-changing",
    [],
  ],
  ["S7: paused", snapshot(two, { paused: true }), "paused", ["b"]],
  [
    "S4: twin names",
    snapshot([primary("a"), primary("a@x", { transactions: 1 }, { member: "a" })]),
    "twin-names",
    ["a@x"],
  ],
  [
    "S17: the authority contradicts itself",
    snapshot(two, { doubt: "its records disagree" }),
    "authority-in-doubt",
    ["b"],
  ],
  [
    "paused with an expired lease",
    snapshot([expired, standby("b")], { ...VACANT, paused: true }),
    "only-writer-unconfirmed",
    [],
  ],
  [
    "S2: the holder is on an earlier timeline",
    snapshot([primary("a"), primary("b", { timeline: 2 }, { standbyInTerm: "t0" })]),
    "later-timeline",
    ["b"],
  ],
  [
    "S3: promoted by hand in this term",
    snapshot([primary("a"), primary("b", { timeline: 2 }, { standbyInTerm: "t1" })]),
    "writer-without-lease",
    ["b"],
  ],
  ["S3: equal timelines", snapshot(two), "writer-without-lease", ["b"]],
  [
    "S1: the old leader beside the new",
    snapshot([expired, primary("b", { timeline: 2 })], { holder: "b" }),
    "writer-without-lease",
    ["a"],
  ],
  ["the holder is being promoted", snapshot([expired, standby("b")], { holder: "b" }), "writer-without-lease", ["a"]],
  ["the holder cannot be seen", snapshot([unseen("a"), primary("b")]), "holder-unseen", ["b"]],
  [
    "N7: failsafe is active",
    snapshot([expired, standby("b")], { ...VACANT, failsafe: "active" }),
    "failsafe-active",
    [],
  ],
  ["S1: the lease expired", snapshot([expired, standby("b")], VACANT), "lease-expired", ["a"]],
  [
    "S16: failsafe is only configured",
    snapshot([expired, standby("b")], { ...VACANT, failsafe: "idle" }),
    "lease-expired",
    ["a"],
  ],
  [
    "a failsafe member has not answered",
    snapshot([expired, standby("b")], { ...VACANT, failsafe: "unknown" }),
    "last-writer",
    [],
  ],
  ["the leader key was deleted by hand", snapshot([primary("a"), standby("b")], VACANT), "last-writer", []],
  [
    "the agent still answers as a primary",
    snapshot([primary("a", {}, { standing: { registered: false, agent: "primary" } }), standby("b")], VACANT),
    "last-writer",
    [],
  ],
  [
    "the only standby is tagged",
    snapshot(
      [expired, standby("b", {}, { standing: { registered: true, agent: "other", barredBy: "nofailover" } })],
      VACANT,
    ),
    "last-writer",
    [],
  ],
  [
    "the only standby lags",
    snapshot(
      [expired, standby("b", {}, { standing: { registered: true, agent: "other", minPositionBytes: 101 } })],
      VACANT,
    ),
    "last-writer",
    [],
  ],
  ["the holder is fenced", snapshot([fenced("a", "manual"), primary("b")]), "last-writer", []],
  ["two writers and no holder", snapshot(two, VACANT), "no-holder", ["b"]],
  [
    "S9: the former primary cannot be seen",
    snapshot([unseen("a"), primary("b")], { holder: "b" }),
    "former-primary-unseen",
    ["a"],
  ],
  [
    "a former primary that its agent stopped",
    snapshot([unseen("a", { lastRole: "stopped" }), primary("b")], { holder: "b" }),
    "one-writer",
    [],
  ],
  ["the leader cannot be seen", snapshot([unseen("a"), standby("b")]), "primary-unseen", []],
  ["between two leaders", snapshot([standby("a"), standby("b")], VACANT), "no-writer", []],
  ["N3: an unrelated server", snapshot([primary("a"), primary("x", { lineage: "2" })]), "one-writer", []],
  [
    "N3: an unrelated server, with no authority",
    snapshot([primary("x", { lineage: "2" }), primary("a"), standby("b")], null),
    "one-writer",
    [],
  ],
  [
    "N4: one server under two addresses",
    snapshot([primary("pooler", { serverId: "a" }), primary("a")]),
    "one-writer",
    [],
  ],
  [
    "N6: upgraded, with the old server still running",
    snapshot([primary("a", { lineage: "2" }), primary("b")], { lineage: "2" }),
    "one-writer",
    [],
  ],
];

test.each(CASES)("%s", (_title, seen, row, losers) => {
  expect(diagnose(seen)).toMatchObject({ row, losers });
});

test("every row of the table is reached by a case", () => {
  expect(new Set(CASES.map(([, , row]) => row))).toEqual(new Set(ROW_NAMES));
});

test("a suggestion does not change while the sides race", () => {
  const seen = snapshot([primary("a", { transactions: 50 }), primary("b")], null);
  expect(diagnose(seen).losers).toEqual(["b"]);
  expect(diagnose(seen, ["a"]).losers).toEqual(["a"]);
});

test("a certain verdict has quorum, spares the holder and leaves a successor", () => {
  const node = (name) =>
    fc
      .tuple(
        fc.constantFrom(primary, standby, (_name, _server, rest) => unseen(name, rest)),
        fc.record({
          timeline: fc.integer({ min: 1, max: 2 }),
          lineage: fc.constantFrom("1", "1", "2"),
          serverId: fc.constantFrom(name, name, "a"),
        }),
        fc.constantFrom({}, AGENT_GONE),
      )
      .map(([make, server, rest]) => make(name, server, rest));
  const leadership = fc.record({
    holder: fc.constantFrom("a", "b", undefined),
    trust: fc.constantFrom("quorum", "quorum", "no-quorum", "unsettled"),
    paused: fc.boolean(),
  });
  let certain = 0;
  fc.assert(
    fc.property(fc.tuple(node("a"), node("b"), node("c")), leadership, (nodes, answer) => {
      const { kind, losers } = diagnose(snapshot(nodes, answer));
      if (kind !== "certain") return;
      certain++;
      const holder = nodes.find(({ name }) => name === answer.holder);
      expect(answer).toMatchObject({ trust: "quorum", paused: false });
      for (const { server } of nodes.filter(({ name }) => losers.includes(name))) {
        expect(server).toMatchObject({ writable: true, lineage: "1" });
        expect(server.serverId).not.toBe(holder?.server.serverId);
      }
      expect(nodes.some(({ name, server }) => server && !losers.includes(name))).toBe(true);
    }),
    { seed: 1, numRuns: 5000 },
  );
  expect(certain).toBeGreaterThan(50);
});
