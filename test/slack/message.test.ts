import fc from "fast-check";
import { expect, test } from "vitest";
import { buttonsOf, markupOf, slackContent, wordsOf } from "../../lab/slack-limits.ts";
import type { Incident } from "../../src/core/incident.ts";
import { EVENTS_PER_REPLY, eventsMessage, incidentMessage } from "../../src/slack/message.ts";
import { AT, incidentWith } from "./incident.ts";

const audience = { canApprove: true, consoleUrl: "https://splitguard.example.com" };
const render = (incident: Incident, to = audience) => slackContent.parse(incidentMessage(incident, to));
const base = incidentWith("db1");
const withPlan = (changes: object) => ({ ...base, plan: { ...base.plan, ...changes } }) as Incident;

test("any names, of any length, fit Slack's limits and stay out of its markup", () => {
  const piece = fc.constantFrom("<!channel>", "<@U1>", "*", "`", "&amp;", '"', "\n", "\u202e", "💥", "\ud83d", "x");
  const text = fc
    .tuple(fc.array(piece, { maxLength: 6 }), fc.nat(700))
    .map(([all, times]) => all.join("").repeat(times));
  fc.assert(
    fc.property(text, fc.integer({ min: 1, max: 60 }), (name, count) => {
      const many = <T>(items: T[], length = count) => Array.from({ length }, () => items[0] as T);
      const one = incidentWith(name);
      const fence = { status: "failed", error: name, undo: name, layers: [] };
      const plan = { ...one.plan, steps: many([name]), destructive: true };
      const incident = { ...one, fence, plan, sides: many(one.sides), guards: many(one.guards) } as unknown as Incident;
      const reply = slackContent.parse(eventsMessage(incident, many(one.events, EVENTS_PER_REPLY)));
      for (const message of [render(incident), reply]) {
        const [notification, ...ours] = markupOf(message);
        expect(notification).not.toMatch(/[<>]/);
        expect(ours.join()).not.toMatch(/<!channel>|<@|💥|`/);
      }
    }),
    { seed: 5, numRuns: 60 },
  );
});

test("a name is shown as it is written, but cannot start a line of its own", () => {
  expect(wordsOf(render(incidentWith('<!here> *a* & "b"')))).toContain('Approve: fence <!here> *a* & "b"');
  expect(wordsOf(render(incidentWith("a\n2. Do nothing")))).not.toMatch(/^2\. Do nothing/m);
});

test("destructive and uncertain plans confirm first; a certain fence takes one click", () => {
  const approve = (incident: Incident) => buttonsOf(render(incident))[0];
  expect(approve(base)?.confirm).toBeUndefined();
  expect(approve({ ...base, verdict: { ...base.verdict, certain: false } })?.confirm).toBeDefined();
  expect(approve(withPlan({ kind: "rebuild", destructive: true }))).toMatchObject({
    style: "danger",
    confirm: { text: { text: expect.stringContaining("All data on db1 is erased") } },
  });
});

test("there are buttons only while a plan waits and someone is listed", () => {
  const actions = (incident: Incident, to = audience) => buttonsOf(render(incident, to)).map((each) => each.action_id);
  expect(actions(base)).toEqual(["approve", "reject", "console"]);
  expect(actions(withPlan({ status: "void" }))).toEqual(["console"]);
  expect(actions(base, { ...audience, canApprove: false })).toEqual(["console"]);
});

test("S8: an unknown or incomplete loss never reads as none, and recovery's own words stay out", () => {
  const words = (more: object) =>
    wordsOf(render({ ...base, reconciliation: { evidence: "verified", gaps: [], replayed_at: AT, ...more } }));
  const lost = { transactions: 0, rows: 0, conflicts: 0, held: 0 };
  expect(words({})).toContain("Lost rows: unknown");
  expect(words({ lost })).toContain("Lost: 0 rows");
  const incomplete = words({ lost, gaps: ["row (7, secret)"], error: "Key (email)=(secret) exists" });
  expect(incomplete).toContain("Lost rows: incomplete");
  expect(incomplete).not.toContain("secret");
});

test.each(["recovery-failed", "replay-failed"])("the cause of %s, which may quote a row, stays out", (kind) => {
  const event = { at: AT, actor: "splitguard", kind, message: "It failed: Key (email)=(secret) already exists" };
  const sent = JSON.stringify(eventsMessage(base, [event]));
  expect(sent).toContain("The console has the cause");
  expect(sent).not.toContain("secret");
});
