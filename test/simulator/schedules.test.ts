import { afterAll, beforeAll, expect, test } from "vitest";
import { FAULTS } from "./faults.ts";
import { bundle, failuresOf, Simulator } from "./simulator.ts";

let script: string;
let simulator: Simulator;

beforeAll(async () => {
  script = await bundle();
  simulator = new Simulator(script);
});
afterAll(() => simulator.close());

test("1,500 schedules keep every invariant, and reach every fault and step", { timeout: 600_000 }, async () => {
  const tally = await simulator.play({ firstSeed: 1, count: 1500 });
  expect(failuresOf(tally)).toEqual([]);
  const steps = ["lock", "inspect", "look", "journal", "mark", "gate", "verify", "restore"];
  expect(Object.keys(tally.counts)).toEqual(
    expect.arrayContaining([
      ...Object.keys(FAULTS).map((name) => `fault: ${name}`),
      ...steps.map((step) => `struck after the step ${step}`),
      "automatic fences",
      "automatic fences from outside",
      "approved fences",
      "fences by hand",
      "lifts",
    ]),
  );
});

test.for([
  { scenario: "expiry", count: 50, reaches: "automatic fences", title: "S1, S16: no acknowledged write is lost" },
  {
    scenario: "retake",
    count: 100,
    reaches: "fences that met a new leader in the window",
    title: "a fence that meets a new leader is lifted within a second",
  },
  {
    scenario: "takeover",
    count: 100,
    reaches: "steps stopped by the lock",
    title: "S15: an instance that wakes from a pause is stopped by the lock",
  },
  { scenario: "rejoin", count: 100, reaches: "rebuilds", title: "S8: nothing is erased before it is copied" },
  {
    scenario: "approvals",
    count: 50,
    reaches: "rebuilds",
    title: "instances that lose touch run no plan twice, and come to agree",
  },
  {
    scenario: "outage",
    count: 20,
    reaches: "fences by hand",
    title: "lifts and orders by hand work without the shared etcd, also once the acting instance is gone",
  },
  {
    scenario: "zone",
    count: 15,
    reaches: "automatic fences from outside",
    title: "when a zone dies, the primaries that still take writes are fenced in time",
  },
  {
    scenario: "wobble",
    count: 100,
    reaches: "fault: etcd is wiped",
    title: "S6, N7: when etcd wobbles or is wiped, nothing is fenced",
  },
] as const)("$title", async ({ scenario, count, reaches }) => {
  const tally = await simulator.play({ firstSeed: 1, count, scenario });
  expect(failuresOf(tally)).toEqual([]);
  expect(tally.counts[reaches]).toBeGreaterThan(0);
});

test("a seed gives the same trace alone as after other schedules", async (context) => {
  const fresh = new Simulator(script);
  context.onTestFinished(() => fresh.close());
  const { outcomes } = await simulator.play({ firstSeed: 1, count: 40, traced: true });
  for (const outcome of outcomes.toReversed()) {
    const again = await fresh.play({ firstSeed: outcome.seed, count: 1, traced: true });
    expect(again.outcomes).toEqual([outcome]);
  }
  expect(outcomes.flatMap(({ trace }) => trace).join("\n")).toContain("IS FENCED");
});
