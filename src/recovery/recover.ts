import { createWriteStream } from "node:fs";
import { mkdir, mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Endpoint } from "../config/logins.ts";
import { joinAddress } from "../support/address.ts";
import { messageOf, UserError } from "../support/errors.ts";
import type { Judged } from "./classify.ts";
import { Comparison } from "./compare.ts";
import type { RecoveryEngine } from "./dialect.ts";
import type { ExtractSink, Progress } from "./engine-recovery.ts";
import { readManifest } from "./manifest.ts";
import { OUTPUTS, PRIVATE } from "./outputs.ts";
import { renderReport } from "./report/report.ts";
import { ScriptWriter } from "./script-writer.ts";
import { OUTPUT_FORMAT, type Summary, Tally } from "./summary.ts";
import { TextFile } from "./text-file.ts";

export interface RecoverJob {
  bundleDir: string;
  outDir: string;
  /** With the replay login, or any that reads the tables. Without it rows are `unchecked`. */
  survivor?: Endpoint;
  rehearse?: boolean;
}

/** Turns an evidence bundle into the four outputs. A run that fails leaves earlier outputs as they were. */
export async function recover(job: RecoverJob, engine: RecoveryEngine, progress: Progress): Promise<Summary> {
  const manifest = await readManifest(job.bundleDir);
  const draftDir = await makeDraftDir(job.outDir);
  const draft = (name: string) => join(draftDir, name);
  const survivor = job.survivor && engine.dialect.openSurvivor(job.survivor);
  const rowsFile = new TextFile(draft(OUTPUTS.rows));
  const script = new ScriptWriter(engine.dialect, draftDir);
  try {
    const tally = new Tally();
    const comparison = new Comparison(survivor, draftDir, (judged) => {
      tally.add(judged);
      writeRows(rowsFile, judged);
      script.add(judged);
    });
    const sink: ExtractSink = {
      transaction: (transaction) => comparison.add(transaction),
      gap(gap) {
        tally.gap(gap);
        comparison.noteGap(gap);
      },
    };
    await survivor?.check();
    const extracted = await engine.recovery.extract(job.bundleDir, sink, progress);
    await comparison.flush();
    rowsFile.flush();
    await pipeline(script.parts(), createWriteStream(draft(OUTPUTS.script), PRIVATE));

    const summary: Summary = {
      format: OUTPUT_FORMAT,
      engine: manifest.engine,
      cluster: manifest.cluster,
      incident: manifest.incident,
      loser: manifest.loser,
      survivor: manifest.survivor,
      compared_with: job.survivor && joinAddress(job.survivor),
      created_at: new Date().toISOString(),
      fork: extracted.fork,
      commits: extracted.commits,
      acknowledgement_unknown: extracted.acknowledgementUnknown,
      ...tally.totals(),
    };
    if (job.rehearse && job.survivor) {
      summary.rehearsal = await engine.dialect
        .run(draft(OUTPUTS.script), job.survivor, true, progress)
        .catch((error) => ({ error: messageOf(error) }));
    }
    await writeFile(draft(OUTPUTS.report), renderReport(summary, tally.conflicts), PRIVATE);
    await writeFile(draft(OUTPUTS.summary), `${JSON.stringify(summary, null, 2)}\n`, PRIVATE);
    await rm(join(job.outDir, OUTPUTS.summary), { force: true });
    for (const name of Object.values(OUTPUTS)) await rename(draft(name), join(job.outDir, name));
    return summary;
  } finally {
    survivor?.close();
    rowsFile.close();
    script.close();
    await rm(draftDir, { recursive: true, force: true });
  }
}

async function makeDraftDir(outDir: string): Promise<string> {
  try {
    await mkdir(outDir, { recursive: true, mode: 0o700 });
    return await mkdtemp(join(outDir, ".draft-"));
  } catch (error) {
    throw new UserError(`cannot write to ${outDir}: ${messageOf(error)}`);
  }
}

function writeRows(file: TextFile, { transaction, rows }: Judged): void {
  const { id, position, committedAt, database } = transaction;
  const shared = { format: OUTPUT_FORMAT, transaction: id, position, committed_at: committedAt, database };
  const head = JSON.stringify(shared).slice(0, -1);
  for (const { change, verdict } of rows) {
    const { table, op, before, after } = change;
    const { status, reason, survivor } = verdict;
    const own = JSON.stringify({ table: `${table.schema}.${table.name}`, op, before, after, status, reason, survivor });
    file.write(`${head},${own.slice(1)}\n`);
  }
}
