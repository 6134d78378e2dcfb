import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Argument, program } from "commander";
import { messageOf } from "../../src/support/errors.ts";
import { install } from "../install.ts";
import { Lab, wasInterrupted } from "../lab.ts";
import { mysqlDemo } from "./mysql.ts";
import { heading } from "./narrator.ts";
import { postgresDemo } from "./postgres.ts";

const DEMOS = {
  postgres: { needs: "demo", play: postgresDemo },
  mysql: { needs: "demo-mysql", play: mysqlDemo },
} as const;

const LONGEST_TIMER_MS = 2 ** 31 - 1;

async function run(engine: keyof typeof DEMOS, { keep }: { keep?: boolean }): Promise<void> {
  await install(DEMOS[engine].needs);
  const lab = new Lab();
  console.log(`The lab is in ${lab.dir}. Ctrl-C stops it and removes it.`);
  try {
    const places = await DEMOS[engine].play(lab);
    if (!keep) return;
    heading("The lab stays up until Ctrl-C");
    for (const line of [...places, `Logs          ${join(lab.dir, "logs")}`]) console.log(`  ${line}`);
    await sleep(LONGEST_TIMER_MS);
  } catch (error) {
    if (wasInterrupted()) return;
    console.error(lab.logs(8));
    throw error;
  } finally {
    await lab.stop();
  }
}

await program
  .name("npm run demo --")
  .description("Causes a split-brain on real servers, on loopback, and shows what splitguard does about it.")
  .addArgument(new Argument("[engine]").choices(Object.keys(DEMOS)).default("postgres"))
  .option("--keep", "leave the lab up afterwards, to explore")
  .action(run)
  .parseAsync()
  .catch((error) => {
    console.error(`\nThe demo failed. ${messageOf(error)}`);
    process.exitCode = 1;
  });
