import { debuglog } from "node:util";
import { messageOf, UserError } from "../../../support/errors.ts";
import { formatLsn } from "../../../support/format.ts";
import type { Extracted, ExtractSink, Gap, Progress } from "../../engine-recovery.ts";
import { checkFiles, readManifest } from "../../manifest.ts";
import { type Capture, fromDetail, isFromGuard, LOSER_WAL, logIn, unloggedGaps } from "../bundle.ts";
import { Tape } from "../heap/tape.ts";
import { ScratchServer } from "../text/scratch-server.ts";
import type { WalLog } from "../wal/log.ts";
import { LogProblem } from "../wal/reader.ts";
import { logGaps, preparedGaps, type Survey, surveySoundLog } from "../wal/survey.ts";
import { Catalogs } from "./catalogs.ts";
import { Delivery } from "./delivery.ts";
import { Gaps } from "./gaps.ts";
import { describeGuardBundle } from "./guard-bundle.ts";
import { RowPrinter } from "./rows.ts";
import { Scan } from "./scan.ts";

/** NODE_DEBUG=splitguard shows where the time goes. */
const debug = debuglog("splitguard");

export async function extract(bundleDir: string, sink: ExtractSink, progress: Progress): Promise<Extracted> {
  const manifest = await readManifest(bundleDir);
  const gaps = new Gaps(sink);
  progress("checking files", 0, 1);
  for (const { kind, message } of await checkFiles(bundleDir, manifest)) gaps.add({ kind, message });
  progress("checking files", 1, 1);
  let capture: Capture;
  try {
    capture = isFromGuard(manifest.detail)
      ? await describeGuardBundle(bundleDir, manifest)
      : fromDetail(manifest.detail);
  } catch (error) {
    gaps.add({ kind: "corrupt-file", message: `the bundle's description cannot be used: ${messageOf(error)}` });
    return { commits: {}, acknowledgementUnknown: false };
  }
  for (const gap of [...capture.gaps, ...unloggedGaps(capture.unlogged)]) gaps.add(gap);
  const { fork, start = capture.log.start, commits } = capture;
  const extracted = { commits, acknowledgementUnknown: capture.synchronous ?? true };
  if (fork === undefined && !capture.gaps.some(({ kind }) => kind === "fork-unknown"))
    gaps.add({ kind: "fork-unknown", message: "the fork was not found, so no row can be called lost" });
  if (fork === undefined || fork >= capture.log.end) return extracted;

  const log = logIn(bundleDir, LOSER_WAL, capture.log);
  const startedMs = performance.now();
  const survey = surveySoundLog(log, start, fork, (done, total) => progress("checking WAL", done, total));
  debug("scan: %d ms to check the WAL", performance.now() - startedMs);
  const unread = [...logGaps(log, survey), ...capture.gaps.filter(({ kind }) => kind === "missing-log")];
  if (unread.length === 0 && survey.commits < (commits[manifest.loser] ?? 0)) {
    unread.push({
      kind: "corrupt-log",
      message: `the log shows ${survey.commits} of the ${commits[manifest.loser]} commits that it was saved with`,
    });
  }
  const isNew = (gap: Gap) => !capture.gaps.some(({ message }) => message === gap.message);
  for (const gap of [...unread, ...preparedGaps(survey)].filter(isNew)) gaps.add(gap);
  if (survey.oldestLostXid !== undefined) {
    const catalogs = new Catalogs(bundleDir, capture, log, survey, (gap) => gaps.add(gap));
    await decode(log, survey, catalogs, sink, gaps, progress);
  }
  gaps.close();
  // A damaged log shows fewer commits than the capture counted.
  if (survey.commits > 0 || unread.length === 0)
    commits[manifest.loser] = Math.max(survey.commits, commits[manifest.loser] ?? 0);
  return { ...extracted, fork: formatLsn(fork) };
}

async function decode(
  log: WalLog,
  survey: Survey,
  catalogs: Catalogs,
  sink: ExtractSink,
  gaps: Gaps,
  progress: Progress,
) {
  const tape = new Tape(log);
  const server = new ScratchServer(survey.major);
  try {
    const scan = new Scan(survey, catalogs, tape);
    const delivery = new Delivery(sink, gaps, new RowPrinter(server, tape), scan.targets, tape);
    let scanMs = -performance.now();
    for (const transaction of upToProblem(scan.transactions(log, progress), gaps)) {
      scanMs += performance.now();
      await delivery.add(transaction);
      scanMs -= performance.now();
    }
    debug("scan: %d ms to gather tuples", scanMs + performance.now());
    await delivery.flush();
    progress("decoding WAL", survey.end - survey.from, survey.end - survey.from);
  } finally {
    tape.close();
    await server.stop();
  }
}

/** A record can pass its checksum and still make no sense. What came before it stands. */
function* upToProblem<Item>(items: Generator<Item>, gaps: Gaps): Generator<Item> {
  try {
    yield* items;
  } catch (error) {
    const { syscall } = error as NodeJS.ErrnoException;
    if (syscall) throw new UserError(`Decoding needs room for a temporary file (see TMPDIR): ${messageOf(error)}`);
    gaps.add({
      kind: error instanceof LogProblem ? error.kind : "corrupt-log",
      message: `decoding stopped: ${messageOf(error)}`,
    });
  }
}
