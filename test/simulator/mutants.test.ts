import { expect, test } from "vitest";
import { RULES } from "../../src/core/incident.ts";
import { MUTANTS } from "./mutants.ts";
import { bundle, Simulator } from "./simulator.ts";

const MOST_SCHEDULES = 3000;

test("every safety rule has a mutant", () => {
  expect(MUTANTS.map(({ invariant }) => invariant)).toEqual(expect.arrayContaining([...RULES]));
});

test.for(MUTANTS)("$invariant catches a splitguard that $flaw", async (mutant, context) => {
  const { invariant, edits, scenario = "chaos" } = mutant;
  const setup = mutant.scenario ? mutant.setup : { instances: "one", mode: "auto", ...mutant.setup };
  const simulator = new Simulator(await bundle(edits));
  context.onTestFinished(() => simulator.close());
  const { outcomes } = await simulator.play({ firstSeed: 1, count: MOST_SCHEDULES, scenario, setup, until: invariant });
  expect(outcomes.flatMap(({ violations }) => violations.map((violation) => violation.invariant))).toContain(invariant);
});

test("a mutant whose pattern no longer matches is an error", async () => {
  await expect(bundle([["src/core/guards.ts", "no such code", ""]])).rejects.toThrow("exactly one match");
});
