import { Liveness } from "./checks/liveness.ts";
import { Records } from "./checks/records.ts";
import { Safety } from "./checks/safety.ts";
import { Sharing } from "./checks/sharing.ts";
import type { Violation } from "./checks/violation.ts";
import { Deployment } from "./instance/deployment.ts";
import { Operator } from "./operator.ts";
import { Random } from "./random.ts";
import { SCENARIOS, type Scenario, type ScenarioName } from "./scenarios.ts";
import { Timeline } from "./timeline.ts";
import { type Setup, World } from "./world/world.ts";

const CHECK_EVERY_MS = 250;
/** A schedule ends once its faults are over and nothing has been owed for this long. */
const QUIET_MS = 1000;
/** Every debt falls due long before this. */
const LONGEST_MS = 120_000;

const SCENARIO_LIST = Object.entries(SCENARIOS).map(([name, { weight }]) => ({ name: name as ScenarioName, weight }));

export interface Outcome {
  readonly seed: number;
  readonly scenario: ScenarioName;
  readonly violations: readonly Violation[];
  readonly counts: Readonly<Record<string, number>>;
  readonly simulatedMs: number;
  readonly trace?: readonly string[];
}

/** Plays one schedule. The seed decides everything, also the scenario unless one is named. */
export async function play(
  seed: number,
  options: { scenario?: ScenarioName; setup?: Partial<Setup>; traced?: boolean } = {},
): Promise<Outcome> {
  const random = new Random(seed);
  const drawn = random.weighted(SCENARIO_LIST).name;
  const name = options.scenario ?? drawn;
  const scenario: Scenario = SCENARIOS[name];
  const timeline = new Timeline(options.traced ?? false);
  const setup = { ...scenario.setup(random), ...options.setup };
  if (timeline.trace) timeline.note(name, JSON.stringify(setup));
  const world = new World(setup, timeline, random);
  const records = new Records(world);
  const deployment = new Deployment(world, new Safety(records));
  const operator = new Operator(records, deployment);
  const liveness = new Liveness(records, deployment);
  const sharing = setup.instances === "shared" ? new Sharing(records, deployment) : undefined;
  const stage = { world, records, deployment, operator };
  const faultsEndMs = scenario.script(stage);

  let busyAtMs = 0;
  const check = () => {
    const { nowMs } = timeline;
    operator.attend();
    sharing?.checkOwners();
    if (!liveness.check() || operator.busy || world.shards.some(({ changing }) => changing)) busyAtMs = nowMs;
    if (nowMs > LONGEST_MS) records.violate("no-crash", "the schedule never came to rest");
    else if (nowMs < faultsEndMs || nowMs < busyAtMs + QUIET_MS || sharing?.settled() === false)
      timeline.after(CHECK_EVERY_MS, check);
    else timeline.stop();
  };
  check();
  await timeline.run();
  if (records.violations.length === 0) scenario.finally?.(stage);
  deployment.close();
  // What the dead processes still have queued must not run into the next schedule.
  await new Promise((resolve) => setImmediate(resolve));
  const { violations, counts } = records;
  return { seed, scenario: name, violations, counts, simulatedMs: timeline.nowMs, trace: timeline.trace };
}
