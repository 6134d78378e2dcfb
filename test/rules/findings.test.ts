import { describe, expect, test } from "vitest";
import { FENCE_MEMORY_MS, findingsOf } from "../../src/alerts/findings.ts";
import { Outbox } from "../../src/alerts/outbox.ts";
import { alerts } from "./shipped.ts";

const NOW = Date.parse("2030-01-01T03:00:00Z");
const primary = (name: string, server = {}) => ({
  name,
  member: name,
  address: `${name}:5432`,
  server: { sampledAtMs: 10, serverId: name, version: "15", role: "primary", writable: true, ...server },
});
const snapshot = (leadership = {}, nodes = [primary("a"), primary("b")]) => ({
  cluster: "s",
  engine: "postgres",
  atMs: 10,
  leadership: { trust: "quorum", holder: "b", term: "2", termSeenAtMs: 0, failsafe: "off", ...leadership },
  nodes,
});
const incident = (fields = {}) => ({
  id: "i",
  cluster: "s",
  node: "a",
  verdict: { summary: "" },
  events: [],
  ...fields,
});
const verified = { events: [{ kind: "fence-verified", at: new Date(NOW).toISOString() }] };
const names = (...args: Parameters<typeof findingsOf>) => findingsOf(...args).map(({ labels }) => labels.alertname);

describe("findings", () => {
  test("each has exactly the labels of its rule", () => {
    const troubled = {
      ...verified,
      plan: { kind: "fence", status: "waiting" },
      fence: { status: "failed", error: "x" },
    };
    const findings = findingsOf(incident(troubled), snapshot(), NOW);
    expect(findings).toHaveLength(5);
    for (const { labels, annotations } of findings) {
      const rule = alerts[labels.alertname];
      const kept = rule.expr.match(/max by \((.*?)\)/)[1].split(", ");
      const own = Object.fromEntries(kept.map((name) => [name, { cluster: "s", node: "a", incident: "i" }[name]]));
      expect(labels).toEqual({ alertname: rule.alert, ...rule.labels, ...own });
      expect(annotations.runbook).toBe(rule.annotations.runbook);
    }
  });

  test("N5: a switchover pushes nothing, even while an earlier incident is open", () => {
    expect(names(incident(), snapshot(), NOW)).toEqual(["MultiplePrimariesDetected", "WritableWithoutLease"]);
    expect(names(incident(), snapshot({ termSeenAtMs: 20 }), NOW)).toEqual([]);
  });

  test("a fence is reported, with its undo, for as long as it is seen", () => {
    const fenced = incident({ ...verified, fence: { status: "verified", verified_by: "sql", undo: "SQL" } });
    const later = NOW + 10 * FENCE_MEMORY_MS;
    const seen = snapshot({}, [primary("a", { writable: false, fence: {} })]);
    expect(findingsOf(fenced, seen, later)).toMatchObject([{ annotations: { undo: "SQL" } }]);
    expect(names(fenced, snapshot({}, []), later)).toEqual([]);
  });

  test("a fence that was lifted at once is reported for as long as the rule does, without its undo", () => {
    const over = incident({ ...verified, outcome: "resolved", fence: { status: "lifted", undo: "SQL" } });
    const [finding, ...others] = findingsOf(over, undefined, NOW + FENCE_MEMORY_MS - 1);
    expect([finding.labels.alertname, finding.annotations.undo, others]).toEqual(["NodeFenced", undefined, []]);
    expect(names(over, undefined, NOW + FENCE_MEMORY_MS)).toEqual([]);
    expect(alerts.NodeFenced.expr).toContain(`< ${FENCE_MEMORY_MS / 1000}`);
  });
});

describe("the outbox", () => {
  const finding = { labels: { alertname: "A" }, annotations: { summary: "one" } };

  test("re-sends before the alert lapses, keeps its start, and never sends a resolution", () => {
    const outbox = new Outbox();
    let endsAtMs = Number.POSITIVE_INFINITY;
    for (let nowMs = NOW; nowMs < NOW + 600_000; nowMs += 1000) {
      const due = outbox.due([finding], nowMs);
      outbox.delivered(due, nowMs);
      expect(endsAtMs - nowMs).toBeGreaterThan(30_000);
      for (const { startsAt, endsAt } of due) {
        expect(Date.parse(startsAt)).toBe(NOW);
        endsAtMs = Date.parse(endsAt);
      }
    }
    expect(endsAtMs).toBeLessThan(NOW + 700_000);
    expect(outbox.due([], NOW + 600_000)).toEqual([]);
  });

  test("what failed, changed or was sent before the clock jumped back is due at once", () => {
    const outbox = new Outbox();
    outbox.due([finding], NOW);
    const later = NOW + 40_000;
    outbox.delivered(outbox.due([finding], later), later);
    expect(outbox.due([finding], later + 1000)).toEqual([]);
    const changed = { ...finding, annotations: { summary: "two" } };
    expect(outbox.due([changed], later + 1000)).toHaveLength(1);
    expect(outbox.due([changed], later + 2000)).toHaveLength(1);
    const [{ startsAt, endsAt }] = outbox.due([finding], NOW - 3600_000);
    expect(startsAt < endsAt).toBe(true);
  });
});
