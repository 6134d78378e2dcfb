import fc from "fast-check";
import { expect, test } from "vitest";
import { mayBeForgotten, nextStep } from "../../src/core/reconcile.ts";
import { outlineOf } from "../../src/core/reconcile-plans.ts";
import { factsOf } from "../../src/core/standpoint.ts";
import { postmortem } from "../../src/playbooks/reconcile/postmortem.ts";
import { TokenTable } from "../../src/recovery/token-table.ts";

const NOW = Date.parse("2027-01-01T00:00:00Z");
const at = (offsetMs: number) => new Date(NOW + offsetMs).toISOString();

/** A fenced node in recovery, with sound evidence and one transaction to replay. Each choice departs from that. */
const CHOICES = {
  mode: ["auto", "approve", "observe"],
  hold: [undefined, "maintenance"],
  trust: ["quorum", "no-quorum"],
  holder: ["new", "old"],
  role: ["standby", "primary", undefined],
  streaming: [false, true],
  fence: ["second-writer", "manual", undefined],
  evidence: ["verified", "failed", "copying"],
  final: [true, false],
  gaps: [[], ["ddl: a table was altered"]],
  outstanding: [1, 0, undefined],
  justVerified: [true, false],
  instance: ["here", "elsewhere"],
  plan: [undefined, "replay", "release", "rebuild"],
  status: ["approved", "waiting", "rejected"],
  term: ["now", "before"],
  expiresInMs: [1000, -1000],
  started: [false, true],
  rejoined: [false, true],
};
const USUAL = Object.fromEntries(Object.entries(CHOICES).map(([name, [first]]) => [name, first]));

function incidentOf(c) {
  const outstanding =
    c.outstanding === undefined ? undefined : { transactions: c.outstanding, replayable: c.outstanding };
  return {
    id: "1",
    cluster: "shop",
    node: "old",
    address: "127.0.0.1:1",
    survivor: "new",
    opened_at: at(0),
    verdict: { row: "writer-without-lease", certain: true, summary: "" },
    guards: [],
    events: [],
    evidence_dir: "/evidence",
    fence: c.fence && { status: "verified", kind: c.fence },
    plan: c.plan && { id: "p", kind: c.plan, status: c.status, term: c.term, expires_at: at(c.expiresInMs) },
    reconciliation: {
      evidence: c.evidence,
      instance: c.instance,
      final: c.final,
      fork: "0/1",
      commits: { old: c.commits ?? 1 },
      gaps: c.gaps,
      copied: { survivor: "new", role: c.role, transactions: 5, tries: 1 },
      timeline: "timeline" in c ? c.timeline : 0,
      survivor_led: c.survivorTimeline !== undefined,
      survivor_timeline: c.survivorTimeline,
      lost: outstanding && { transactions: 1, rows: 1, conflicts: 0, held: 0 },
      recovery_dir: outstanding && "/recovered",
      outstanding,
      offered: c.plan && { [c.plan]: c.term },
      started_plan: c.started ? "p" : undefined,
      rejoined_at: c.rejoined ? at(0) : undefined,
      ...c.record,
    },
  };
}

function stepFor(changes) {
  const c = { ...USUAL, ...changes };
  const node = (name, server) => ({
    name,
    member: name,
    standing: { registered: c.registered ?? true },
    server: server && { serverId: name, ...server },
  });
  const fence = c.fence && { kind: c.fence, node: "old" };
  const writable = c.role === "primary" && !fence;
  const old = c.role && {
    role: c.role,
    writable,
    fence,
    streaming: c.streaming,
    timeline: "timelineNow" in c ? c.timelineNow : c.streaming ? 2 : 1,
    transactions: 5,
  };
  const nodes = [
    node("old", old),
    node("new", "survivor" in c ? c.survivor : { role: "primary", writable: true, timeline: 2 }),
  ];
  return nextStep(
    factsOf({
      ...c,
      incident: incidentOf(c),
      snapshot: {
        cluster: "shop",
        engine: "postgres",
        nodes,
        leadership: c.unmanaged ? undefined : { trust: c.trust, holder: c.holder, term: "now" },
      },
      wallMs: NOW,
      instance: "here",
      troubled: new Set(),
      running: new Set(),
      resting: new Set(c.resting),
      can: { copy: true, replay: true, follow: c.follow },
      rebuilder: "manager",
      rebuildAfterMs: 1000,
    }),
  );
}

test("whatever the state, nothing destructive or unapproved gets past the rules", () => {
  const reached = new Set();
  const choice = ([usual, ...others]) =>
    fc.oneof({ weight: 3, arbitrary: fc.constant(usual) }, { weight: 1, arbitrary: fc.constantFrom(...others) });
  const states = fc.record(Object.fromEntries(Object.entries(CHOICES).map(([name, values]) => [name, choice(values)])));
  const property = fc.property(states, (c) => {
    const step = stepFor(c);
    reached.add(step?.do);
    if (step?.do === "resolve") expect(c).toMatchObject({ rejoined: true, outstanding: 0, gaps: [] });
    if (!["release", "rebuild", "replay"].includes(step?.do)) return;
    expect(c.mode).not.toBe("observe");
    expect(c).toMatchObject({ trust: "quorum", instance: "here" });
    if (step.do !== "replay")
      expect(c).toMatchObject({ holder: "new", evidence: "verified", final: true, justVerified: true });
    if (step.do === "release") expect(c.role).toBe("standby");
    if (step.do === "rebuild") expect(c.started).toBe(false);
    if (step.plan) expect(c).toMatchObject({ plan: step.do, status: "approved", term: "now" });
    else
      expect({ ...c, do: step.do }).toMatchObject({
        do: "release",
        mode: "auto",
        hold: undefined,
        gaps: [],
        fence: "second-writer",
      });
  });
  fc.assert(property, { seed: 4, numRuns: 20_000 });
  expect([...reached]).toEqual(
    expect.arrayContaining(["release", "rebuild", "replay", "resolve", "copy", "verify", "offer"]),
  );
});

test.each([
  ["a gap", { gaps: ["ddl: a table was altered"] }],
  ["a hold", { hold: "maintenance" }],
  ["a fence by hand", { fence: "manual" }],
  ["approve mode", { mode: "approve" }],
])("with %s, a person is asked before the node is let back in", (_, changes) => {
  expect(stepFor({ outstanding: 0 })).toEqual({ do: "release" });
  expect(stepFor({ ...changes, outstanding: 0 })).toEqual({ do: "offer", kind: "release" });
});

test("a fenced primary that nothing demotes is pointed at the survivor first, and only if it has no writes of its own", () => {
  const primary = { role: "primary", follow: true, outstanding: 0 };
  expect(stepFor({ ...primary, commits: 0 })).toMatchObject({ do: "follow", leader: { name: "new" } });
  expect(stepFor(primary)).toBeUndefined();
});

test("a node that leads again has deposed its successor only if it is still on its old timeline", () => {
  const leads = { holder: "old", role: "primary", fence: undefined, timeline: 1, survivorTimeline: 2 };
  const survivor = { role: "standby", timeline: 2 };
  expect(stepFor({ ...leads, survivor })).toMatchObject({ do: "turn-around", node: { name: "new" } });
  expect(stepFor({ ...leads, survivor, timelineNow: 3 })).toEqual({ do: "rejoined" });
});

test.each([
  ["whose old timeline was never seen", { timeline: undefined, timelineNow: 3 }],
  ["that has no timelines", { timeline: undefined, timelineNow: undefined }],
  ["whose timeline's number is used again", { timeline: 3, timelineNow: 3, record: { released_at: at(0) } }],
])("a failback to a node %s opens no incident for its successor", (_, changes) => {
  const survivor = { role: "standby", timeline: changes.timelineNow };
  const failback = { holder: "old", role: "primary", fence: undefined, survivorTimeline: 2, survivor };
  expect(stepFor({ ...failback, ...changes })?.do).not.toBe("turn-around");
});

test("a node that leads again is taken to have kept its writes only where its timeline shows that", () => {
  const leads = { holder: "old", role: "primary", fence: undefined, survivor: { role: "standby" } };
  expect(stepFor({ ...leads, timeline: 1 })?.do).toBe("resolve");
  expect(stepFor({ ...leads, timeline: undefined, timelineNow: undefined })?.do).not.toBe("resolve");
});

test("with no manager, a node does not lead again while the other writer is out of sight", () => {
  const writes = { unmanaged: true, role: "primary", fence: undefined, timeline: 1 };
  expect(stepFor({ ...writes, survivor: { role: "standby" } })?.do).toBe("resolve");
  expect(stepFor({ ...writes, survivor: undefined })?.do).not.toBe("resolve");
});

test("nothing is replayed once the node has led without being seen to rewind", () => {
  const approved = { plan: "replay", rejoined: true, fence: undefined };
  expect(stepFor(approved)?.do).toBe("replay");
  expect(stepFor({ ...approved, record: { led_unseen: true } })).toMatchObject({ do: "end-plan", status: "void" });
});

test("a node is not rebuilt while it may be on a timeline that is neither its old one nor the leader's", () => {
  const approved = { plan: "rebuild", fence: undefined, timeline: 1, survivorTimeline: 2 };
  const again = { ...approved, survivor: { role: "primary", writable: true, timeline: 3 } };
  expect(stepFor({ ...approved, timelineNow: 2 })?.do).toBe("rebuild");
  expect(stepFor({ ...approved, role: undefined })?.do).toBe("rebuild");
  expect(stepFor({ ...approved, timelineNow: 3 })?.do).toBe("end-plan");
  for (const timelineNow of [1, 3]) expect(stepFor({ ...again, timelineNow })?.do).toBe("rebuild");
  expect(stepFor({ ...again, timelineNow: 2 })).toMatchObject({
    do: "end-plan",
    reason: expect.stringContaining("may hold commits that new lacks"),
  });
  expect(stepFor({ ...again, role: undefined })).toBeUndefined();
});

test("a node that committed between its final copy and its demotion is copied again", () => {
  const copied = (transactions) => ({ copied: { survivor: "new", role: "primary", transactions, tries: 1 } });
  const demoted = { plan: "rebuild", fence: undefined, timeline: 1 };
  expect(stepFor({ ...demoted, record: copied(5) })?.do).toBe("rebuild");
  expect(stepFor({ ...demoted, record: copied(4) })?.do).toBe("copy");
  expect(stepFor({ ...demoted, record: copied(4), timelineNow: 2 })?.do).toBe("rebuild");
});

test("a fenced primary with no agent gets a person told how to bring it back, once, and only when its log is safe", () => {
  const stuck = { role: "primary", registered: false, outstanding: 0 };
  expect(stepFor(stuck)).toEqual({ do: "advise", advice: expect.stringMatching(/pg_ctl stop.*then start Patroni/) });
  expect(stepFor({ ...stuck, plan: "replay", status: "waiting" })?.do).toBe("advise");
  expect(stepFor({ ...stuck, gaps: ["truncate"] }).advice).toContain("back up its data directory");
  const unreadable = { outstanding: undefined, record: { error: "no scratch server" }, resting: ["recover"] };
  expect(stepFor({ ...stuck, ...unreadable }).advice).toContain("back up its data directory");
  for (const changes of [{ final: false }, { registered: true }, { record: { advised: true } }]) {
    expect(stepFor({ ...stuck, ...changes })?.do).not.toBe("advise");
  }
});

test("a plan, which goes to Slack, never repeats an error that may quote a row", () => {
  const incident = incidentOf({ ...USUAL, outstanding: undefined, record: { error: "bad value ann@example.com" } });
  const { reason } = outlineOf("release", { incident, record: incident.reconciliation, can: { copy: true } });
  expect(reason).toContain("could not be read");
  expect(reason).not.toContain("ann@");
});

test("a rejected release is neither offered again nor done alone", () => {
  expect(stepFor({ outstanding: 0, plan: "release", status: "rejected" })).toBeUndefined();
});

test("retention never deletes evidence of writes that the survivor may lack", () => {
  const closed = (changes) => ({
    ...incidentOf({ ...USUAL, fence: undefined, ...changes }),
    outcome: "closed",
    closed_at: at(-1),
  });
  expect(mayBeForgotten(closed({ outstanding: 0 }), NOW)).toBe(true);
  expect(mayBeForgotten(closed({ outstanding: 0 }), NOW - 2)).toBe(false);
  for (const changes of [
    {},
    { outstanding: undefined },
    { outstanding: 0, gaps: ["x"] },
    { outstanding: 0, fence: "manual" },
  ]) {
    expect(mayBeForgotten(closed(changes), NOW)).toBe(false);
  }
});

test("a post-mortem keeps people's text as text, and calls a partial loss incomplete", () => {
  const events = [{ at: at(1500), actor: "ann", kind: "closed", message: "a | b\n# <img src=x> [link](x)" }];
  const page = postmortem({ ...incidentOf({ ...USUAL, gaps: ["missing-log"] }), events });
  expect(page).toContain("| +1.50 s | ann | a \\| b \\# \\<img src=x\\> \\[link\\](x) |");
  expect(page).toContain("incomplete: at least 1 transaction");
});

test("the token table keeps half a million near-identical tokens apart", () => {
  const table = new TokenTable();
  const token = (n: number) => `r0["${n}"]`;
  for (let n = 1; n <= 500_000; n++) table.setWriter(token(n), n);
  let wrong = 0;
  for (let n = 1; n <= 1_000_000; n++) if (table.writer(token(n)) !== (n <= 500_000 ? n : 0)) wrong++;
  expect(wrong).toBe(0);
});
