import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import { build } from "esbuild";
import type { Batch, Tally } from "./batch.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Replaces the one place in a source file that matches. */
export type Edit = readonly [file: string, pattern: string | RegExp, replacement: string];

/** The simulator and the source as one script. Edits change only this copy. */
export async function bundle(edits: readonly Edit[] = []): Promise<string> {
  const unapplied = new Set(edits);
  const edited = async (path: string) => {
    let text = await readFile(path, "utf8");
    for (const edit of edits.filter(([file]) => file === relative(ROOT, path))) {
      const [, pattern, replacement] = edit;
      if (text.split(pattern).length === 2) unapplied.delete(edit);
      text = text.replace(pattern, replacement);
    }
    return text;
  };
  const { outputFiles } = await build({
    entryPoints: [join(ROOT, "test/simulator/batch.ts")],
    bundle: true,
    platform: "node",
    target: "node20",
    write: false,
    logLevel: "error",
    plugins: [
      {
        name: "edits",
        setup({ onLoad, onResolve }) {
          onResolve({ filter: /^\.\/child\.ts$/ }, () => ({ path: join(ROOT, "test/simulator/instance/tasks.ts") }));
          onResolve({ filter: /^(execa|undici)$/ }, () => ({ external: true, sideEffects: false }));
          onLoad({ filter: /\.ts$/ }, async ({ path }) => ({ contents: await edited(path), loader: "ts" }));
        },
      },
    ],
  });
  for (const [file, pattern] of unapplied) throw new Error(`${file} does not have exactly one match of ${pattern}`);
  return outputFiles.map(({ text }) => text).join("");
}

/** A thread that plays batches of schedules, one at a time. */
export class Simulator {
  readonly #worker: Worker;

  constructor(script: string) {
    // Schedules make short-lived garbage, which a large young generation collects far less often.
    this.#worker = new Worker(script, { eval: true, execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 96 } });
  }

  async play(batch: Batch): Promise<Tally> {
    this.#worker.postMessage(batch);
    const [tally] = await once(this.#worker, "message");
    return tally;
  }

  async close(): Promise<void> {
    await this.#worker.terminate();
  }
}

/** One line for each violation, with the seed that replays it. */
export function failuresOf({ outcomes }: Pick<Tally, "outcomes">): string[] {
  return outcomes.flatMap(({ seed, scenario, violations }) =>
    violations.map(({ invariant, message }) => `--seed ${seed} --scenario ${scenario}: ${invariant}: ${message}`),
  );
}
