import { readdirSync } from "node:fs";
import { install } from "../lab/install.ts";
import { wasInterrupted } from "../lab/lab.ts";
import { messageOf } from "../src/support/errors.ts";
import { hardware, isQuick } from "./support/index.ts";

const available = readdirSync(import.meta.dirname)
  .filter((file) => file.endsWith(".ts") && file !== "main.ts")
  .map((file) => file.slice(0, -".ts".length));

const requested = process.argv.slice(2);
const unknown = requested.filter((name) => !available.includes(name));
if (unknown.length > 0) {
  console.error(`No benchmark ${unknown.join(", ")}. Usage: npm run bench -- [${available.join("|")}]...`);
  process.exit(2);
}

await install("bench").catch((error) => {
  console.error(messageOf(error));
  process.exit(1);
});
console.log(hardware());
if (isQuick) console.log("BENCH_QUICK is set: these sizes are too small to quote.");

for (const name of requested.length > 0 ? requested : available) {
  if (wasInterrupted()) break;
  console.log(`\n== ${name}`);
  const startedMs = performance.now();
  try {
    const benchmark: { run(): Promise<void> } = await import(`./${name}.ts`);
    await benchmark.run();
    console.log(`${name} took ${Math.round((performance.now() - startedMs) / 1000)} s`);
  } catch (error) {
    if (!wasInterrupted()) console.error(`${name} failed:`, error);
    process.exitCode = 1;
  }
}
