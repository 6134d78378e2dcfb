import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Endpoint } from "../../config/logins.ts";
import type { EngineName } from "../../core/snapshot.ts";
import type { PreserveJob } from "../../recovery/engine-recovery.ts";
import { recoveryEngine } from "../../recovery/engines.ts";
import { checkFiles, readManifest } from "../../recovery/manifest.ts";
import { OUTPUTS } from "../../recovery/outputs.ts";
import { type RecoverJob, recover } from "../../recovery/recover.ts";

const unwatched = () => {};

async function verify({ bundleDir }: { bundleDir: string }): Promise<void> {
  const [damage] = await checkFiles(bundleDir, await readManifest(bundleDir));
  if (damage) throw new Error(damage.message);
}

/** The heavy work, which runs in a child process. Inputs and results are plain data. */
export const TASKS = {
  verify,

  async preserve({ engine, ...job }: PreserveJob & { engine: EngineName }) {
    await mkdir(job.bundleDir, { recursive: true, mode: 0o700 });
    const preserved = await (await recoveryEngine(engine)).recovery.preserve(job, unwatched);
    await verify(job);
    return preserved;
  },

  async recover({ engine, ...job }: RecoverJob & { engine: EngineName }) {
    return recover(job, await recoveryEngine(engine), unwatched);
  },

  async replay({ engine, outDir, survivor }: { engine: EngineName; outDir: string; survivor: Endpoint }) {
    return (await recoveryEngine(engine)).dialect.run(join(outDir, OUTPUTS.script), survivor, false, unwatched);
  },
};

export type TaskName = keyof typeof TASKS;
export type TaskInput<Name extends TaskName> = Parameters<(typeof TASKS)[Name]>[0];
export type TaskResult<Name extends TaskName> = Awaited<ReturnType<(typeof TASKS)[Name]>>;
