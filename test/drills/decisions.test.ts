import { expect, test } from "vitest";
import { fileFields } from "../../src/config/fields.ts";
import { drillsSchema } from "../../src/drills/config.ts";
import { awaited, measure } from "../../src/drills/measure.ts";
import { dueDrill } from "../../src/drills/schedule.ts";

const HOUR_MS = 3600_000;
const MONDAY_MS = Date.parse("2024-01-01T00:00:00Z");

const settingsWith = (schedule) =>
  drillsSchema(fileFields("/")).parse({
    clusters: { a: { through: "x:1" }, b: { through: "x:2", kinds: ["switchover"] } },
    login: { user: "probe" },
    faults: { switchover: { inject: ["true"] }, kill: { inject: ["true"], undo: ["true"] } },
    schedule,
  });

/** Asks once an hour, and returns what was started. */
function rotation(schedule, hours) {
  const [settings, drills] = [settingsWith(schedule), []];
  for (let hour = 0; hour < hours; hour++) {
    const nowMs = MONDAY_MS + hour * HOUR_MS;
    const due = dueDrill(settings, drills, () => true, MONDAY_MS, nowMs);
    if (due)
      drills.unshift({ ...due, hour, scheduled: true, status: "passed", started_at: new Date(nowMs).toISOString() });
  }
  return drills.reverse().map(({ hour, cluster, kind }) => `${hour} ${cluster} ${kind}`);
}

test("the schedule rotates through the shards and the kinds that each is open to", () => {
  expect(rotation({ every: "2h", kinds: ["switchover", "kill"] }, 9)).toEqual([
    "2 a switchover",
    "4 b switchover",
    "6 a kill",
    "8 b switchover",
  ]);
});

test("the schedule keeps to its window", () => {
  expect(rotation({ every: "1d", days: ["tue", "thu"], hours_utc: [9, 10] }, 7 * 24)).toEqual([
    "33 a switchover",
    "81 b switchover",
  ]);
});

test("a shard that was skipped does not hold up the others", () => {
  const skipped = {
    cluster: "a",
    kind: "switchover",
    scheduled: true,
    status: "skipped",
    started_at: new Date(MONDAY_MS).toISOString(),
  };
  const dueAfter = (ms) => dueDrill(settingsWith({ every: "1d" }), [skipped], () => true, 0, MONDAY_MS + ms).cluster;
  expect([dueAfter(60_000), dueAfter(2 * HOUR_MS)]).toEqual(["b", "a"]);
});

const ack = (node, server, atMs) => ({ id: atMs, node, server, sentAtMs: atMs - 5, atMs });
const trace = {
  kind: "partition",
  node: "old",
  successor: "new",
  acks: [ack("old", "1", 4000), ack("new", "2", 12_000), ack(undefined, "2", 13_500)],
  faultAtMs: 1000,
  injectedAtMs: 1100,
  ttlMs: 10_000,
  detectedAtMs: 10_000,
  hasRouters: true,
  routedAtMs: 13_000,
};

test("each phase is the time between its two moments", () => {
  const seconds = { detection: 9, promotion: 2, propagation: 1, client_recovery: 12.5, two_writers: 0 };
  expect(measure(trace)).toEqual({ seconds, problems: [] });
  expect(measure({ ...trace, hasRouters: false }).seconds.propagation).toBe(1.5);
});

test("a write past the ttl fails a partition drill even before a successor exists, and silence does not pass it", () => {
  const late = { ...trace, acks: [ack("old", "1", 11_505), ...trace.acks.slice(1)] };
  expect(measure(late).problems).toEqual(["old accepted a write 10.4 s after the fault, past the ttl of 10 s"]);
  expect(awaited({ ...trace, stoppedAtMs: 5000 })).toContain("cannot be told");
  expect(awaited({ ...trace, stoppedAtMs: 11_200 })).toBeUndefined();
});
