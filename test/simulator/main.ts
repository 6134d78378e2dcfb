import { availableParallelism } from "node:os";
import { Command, InvalidArgumentError, Option } from "commander";
import { SCENARIOS, type ScenarioName } from "./scenarios.ts";
import { bundle, failuresOf, Simulator } from "./simulator.ts";

const BATCH = 250;
const PROGRESS_EVERY_MS = 10_000;
/** Seeds are 32 bits wide. */
const LARGEST = 2 ** 31;

function wholeNumber(text: string): number {
  const value = Number(text.replaceAll(/[_,]/g, ""));
  if (!Number.isInteger(value) || value < 1 || value > LARGEST)
    throw new InvalidArgumentError(`It must be a whole number from 1 to ${LARGEST}.`);
  return value;
}

const { count, from, seed, scenario, workers, counts } = new Command("npm run simulate --")
  .description("Runs splitguard's real observer and runner against seeded faults, and checks the safety rules.")
  .option("--count <n>", "how many schedules to play", wholeNumber, 1_000_000)
  .option("--from <seed>", "the first seed", wholeNumber, 1)
  .option("--seed <seed>", "play this one schedule, and print its trace", wholeNumber)
  .addOption(new Option("--scenario <name>", "play only this scenario").choices(Object.keys(SCENARIOS)))
  .option("--workers <n>", "how many threads to use", wholeNumber, availableParallelism())
  .option("--counts", "also print how often each fault and each kind of step came up")
  .parse()
  .opts<{ count: number; from: number; seed?: number; scenario?: ScenarioName; workers: number; counts?: true }>();

const script = await bundle();
const failed = seed === undefined ? await playMany() : await playOne(seed);
process.exitCode = failed ? 1 : 0;

async function playOne(firstSeed: number): Promise<boolean> {
  const simulator = new Simulator(script);
  const tally = await simulator.play({ firstSeed, count: 1, scenario, traced: true });
  await simulator.close();
  console.log(tally.outcomes[0]?.trace?.join("\n"));
  return failuresOf(tally).length > 0;
}

async function playMany(): Promise<boolean> {
  const startedAtMs = performance.now();
  const total = { schedules: 0, simulatedMs: 0, failed: 0, counts: new Map<string, number>() };
  const report = () => {
    const perSecond = Math.round((1000 * total.schedules) / (performance.now() - startedAtMs));
    const hours = (total.simulatedMs / 3600_000).toFixed(1);
    console.log(
      `${total.schedules} of ${count} schedules, ${hours} simulated hours, ${perSecond} a second, ${total.failed} failed`,
    );
  };
  const progress = setInterval(report, PROGRESS_EVERY_MS);
  let next = from;
  const work = async () => {
    const simulator = new Simulator(script);
    while (next < from + count) {
      const firstSeed = next;
      next += BATCH;
      const tally = await simulator.play({ firstSeed, count: Math.min(BATCH, from + count - firstSeed), scenario });
      total.schedules += tally.schedules;
      total.simulatedMs += tally.simulatedMs;
      total.failed += tally.outcomes.length;
      for (const [what, times] of Object.entries(tally.counts))
        total.counts.set(what, (total.counts.get(what) ?? 0) + times);
      for (const failure of failuresOf(tally)) console.log(failure);
    }
    await simulator.close();
  };
  await Promise.all(Array.from({ length: Math.min(workers, Math.ceil(count / BATCH)) }, work));
  clearInterval(progress);
  if (counts) console.table(Object.fromEntries([...total.counts].sort()));
  report();
  return total.failed > 0;
}
