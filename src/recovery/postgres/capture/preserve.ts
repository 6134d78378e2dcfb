import { messageOf, UserError } from "../../../support/errors.ts";
import { formatLsn } from "../../../support/format.ts";
import type { Gap, Preserved, PreserveJob, Progress } from "../../engine-recovery.ts";
import { type Capture, catalogPath, LOSER_WAL, unloggedGaps } from "../bundle.ts";
import { findStart } from "../wal/fork.ts";
import { historyFork } from "../wal/log.ts";
import { logGaps, preparedGaps, surveySoundLog } from "../wal/survey.ts";
import { saveBaseBackup } from "./base-backup.ts";
import { copyUnlogged, readCatalogs, saveCatalog, type UnloggedTable } from "./databases.ts";
import { BundleFolder } from "./folder.ts";
import { LogCopy } from "./log-copy.ts";
import { Loser } from "./loser.ts";
import { type Identity, tryIdentify } from "./server.ts";
import { Survivor } from "./survivor.ts";

const UNFINISHED: Gap = { kind: "interrupted", message: "the capture did not finish" };

export async function preserve(job: PreserveJob, progress: Progress): Promise<Preserved> {
  const survivor = tryIdentify(job.survivor);
  const [bundle, loser] = await Promise.all([BundleFolder.open(job), tryIdentify(job.loser)]);
  if (bundle.earlier) return new Preservation(job, bundle, bundle.earlier, progress).run(loser, survivor);
  if (loser instanceof Error) throw new UserError(`The WAL of ${job.loser.node} cannot be read: ${loser.message}`);
  const log = LogCopy.emptyAt(loser, loser.end - 1);
  const capture = { systemId: loser.systemId, log, sealed: false, commits: {}, catalogs: [], unlogged: [], gaps: [] };
  return new Preservation(job, bundle, capture, progress).run(loser, survivor);
}

/** One call to `preserve`. Its steps run in the order in which a rewind would destroy their subject. */
class Preservation {
  readonly #job: PreserveJob;
  readonly #bundle: BundleFolder;
  readonly #capture: Capture;
  readonly #progress: Progress;
  readonly #copy: LogCopy;
  readonly #loser: Loser;
  readonly #gaps: Gap[] = [];
  /** Why a database could not be described, by its id. */
  readonly #refusals = new Map<number, string>();

  constructor(job: PreserveJob, bundle: BundleFolder, capture: Capture, progress: Progress) {
    this.#job = job;
    this.#bundle = bundle;
    this.#progress = progress;
    this.#copy = new LogCopy(bundle, LOSER_WAL, capture.log, (...counts) =>
      progress("saving the loser's WAL", ...counts),
    );
    this.#capture = { ...capture, log: this.#copy.log };
    this.#loser = new Loser(job.loser, this.#copy, this.#capture);
  }

  async run(identity: Identity | Error, asked: Promise<Identity | Error>): Promise<Preserved> {
    const [job, capture, loser, { log }] = [this.#job, this.#capture, this.#loser, this.#copy];
    // A top-up that is cut short leaves the bundle no worse than it was.
    const interim = this.#bundle.earlier?.gaps ?? [UNFINISHED];
    try {
      await loser.append(identity);
      if (capture.fork === undefined) await loser.reachLikelyFork(asked);
      await loser.catchUp(capture.settledWith !== undefined);
    } finally {
      if (log.end > log.start) await this.#save(interim);
    }
    if (log.end === log.start) throw new UserError(`Nothing was saved: ${job.loser.node} ${loser.gone?.reason}`);

    const other = await asked;
    if (!(other instanceof Error) && other.systemId !== capture.systemId) {
      throw new UserError(`${job.loser.node} and ${job.survivor.node} have different system identifiers`);
    }
    const survivor =
      other instanceof Error ? undefined : new Survivor(job.survivor, other, this.#bundle, this.#progress);
    await this.#findFork(survivor);
    const unlogged = await this.#saveLoserCatalogs();
    if (capture.settledWith === undefined) await this.#findFork(survivor);
    if (survivor) await this.#saveSurvivorCatalogs();
    await this.#save(interim);
    for (const table of unlogged) {
      await this.#optional("unlogged-table", table.table, copyUnlogged(this.#bundle, capture, job.loser, table));
    }
    this.#account(other);
    await this.#save();

    await survivor?.saveSinceFork(capture);
    if (job.baseBackup && !loser.gone && !this.#bundle.has("base/base.tar")) {
      const progress = (done: number, total: number) => this.#progress("saving a base backup", done, total);
      await this.#optional("base-backup", "the base backup", saveBaseBackup(this.#bundle, job.loser, progress));
    }
    await this.#save();
    const { fork = log.end, commits, sealed } = capture;
    return {
      fork: fork < log.end ? formatLsn(fork) : undefined,
      commits,
      gaps: [...capture.gaps, ...unloggedGaps(capture.unlogged.filter(({ path }) => !path))],
      bytes: this.#bundle.bytes,
      provisional:
        (!sealed && (loser.gone?.mayPass ?? true)) || (!capture.settledWith && (survivor?.identity.inRecovery ?? true)),
    };
  }

  async #save(gaps = this.#gaps): Promise<void> {
    this.#capture.gaps = gaps;
    await this.#bundle.save(this.#capture);
  }

  async #optional(kind: string, what: string, work: Promise<void>): Promise<void> {
    await work.catch((error) => this.#gaps.push({ kind, message: `${what} could not be saved: ${messageOf(error)}` }));
  }

  async #findFork(survivor: Survivor | undefined): Promise<void> {
    const [job, capture, loser, copy] = [this.#job, this.#capture, this.#loser, this.#copy];
    const { log } = copy;
    const found =
      capture.settledWith === job.survivor.node ? undefined : await survivor?.findFork(log, (lsn) => loser.reach(lsn));
    if (survivor && found) {
      capture.fork = found.lsn;
      capture.settledWith = found.differ ? job.survivor.node : undefined;
      const { inRecovery, timelines = [] } = loser.identity ?? {};
      // A standby with the survivor's history looks the same whether or not a rewind took anything from it.
      if (inRecovery && !found.differ && historyFork(timelines, survivor.identity.timelines) === undefined) {
        const reason = `is a standby with the history of ${job.survivor.node}, and may have been rewound`;
        loser.gone = { reason, mayPass: survivor.identity.inRecovery };
        if (!survivor.identity.inRecovery) capture.fork = log.end;
      }
    }
    if (capture.fork === undefined) return;
    const fork = Math.min(capture.fork, log.end);
    // A segment that ends before the fork is the same on both sides.
    const reach = async (lsn: number) =>
      (await loser.reach(lsn)) || (log.start <= fork && copy.reach(lsn, survivor && job.survivor));
    await reach(Math.min(fork, log.end - 1));
    capture.start = await findStart(log, fork, reach);
  }

  /** The log is read again afterwards, since it must cover every change that the catalogs show. */
  async #saveLoserCatalogs(): Promise<UnloggedTable[]> {
    const [capture, loser] = [this.#capture, this.#loser];
    if (loser.gone) return [];
    const source = { fromLoser: true, takenAt: capture.log.end };
    const copies = await readCatalogs(this.#job.loser, () => true, this.#refusals);
    await loser.catchUp(capture.fork !== undefined);
    if (loser.gone) return [];
    for (const copy of copies) await saveCatalog(this.#bundle, capture, copy, source);
    return loser.identity?.inRecovery ? [] : copies.flatMap(({ unlogged }) => unlogged);
  }

  /** For the databases that the loser did not describe at or after the fork. */
  async #saveSurvivorCatalogs(): Promise<void> {
    const capture = this.#capture;
    const takenAt = Math.min(capture.fork ?? 0, capture.log.end);
    const described = new Set(capture.catalogs.filter((known) => known.takenAt >= takenAt).map(({ path }) => path));
    for (const copy of await readCatalogs(
      this.#job.survivor,
      (oid) => !described.has(catalogPath(oid)),
      this.#refusals,
    )) {
      await saveCatalog(this.#bundle, capture, copy, { fromLoser: false, takenAt });
    }
  }

  /** Counts the loser's commits, and names what the bundle lacks. */
  #account(survivor: Identity | Error): void {
    const [job, capture, { gone }, { log }] = [this.#job, this.#capture, this.#loser, this.#copy];
    const { fork, start = log.start } = capture;
    const lostTail = gone && !capture.sealed;
    if (lostTail) {
      const message = `${job.loser.node} ${gone.reason}, so whatever it committed after ${formatLsn(log.end)} is not in the bundle`;
      this.#gaps.push({ kind: "missing-log", message });
    }
    delete capture.commits[job.loser.node];
    if (fork === undefined) {
      const why =
        survivor instanceof Error ? `cannot be reached (${survivor.message})` : "retains no WAL that it shares";
      this.#gaps.push({
        kind: "fork-unknown",
        message: `the WAL of ${job.loser.node} is saved, but ${job.survivor.node} ${why}`,
      });
      return;
    }
    const survey = fork < log.end ? surveySoundLog(log, start, fork) : undefined;
    const unread = survey ? logGaps(log, survey) : [];
    this.#gaps.push(...unread);
    // With no commit to its name the bundle is never decoded, and would pass for one in which nothing diverged.
    if (survey?.commits === 0) this.#gaps.push(...preparedGaps(survey));
    // With part of the log gone, no commit found is not the same as none made.
    if (survey?.commits || (!lostTail && unread.length === 0)) capture.commits[job.loser.node] = survey?.commits ?? 0;
    for (const oid of new Set(survey?.commits ? survey.files.all().map(({ database }) => database) : [])) {
      if (oid === 0 || capture.catalogs.some(({ path }) => path === catalogPath(oid))) continue;
      const why = this.#refusals.get(oid) ?? this.#refusals.get(0) ?? "neither server has it open to logins";
      this.#gaps.push({
        kind: "missing-catalog",
        message: `the catalog of database ${oid} could not be saved: ${why}`,
      });
    }
  }
}
