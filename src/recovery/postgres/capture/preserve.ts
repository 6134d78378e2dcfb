import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, UserError } from "../../../support/errors.ts";
import type { Gap, Preserved, PreserveJob, Progress } from "../../engine-recovery.ts";
import { type Capture, LOSER_WAL } from "../bundle.ts";
import { findStart } from "../wal/fork.ts";
import { formatLsn, historyFork } from "../wal/log.ts";
import { logGaps, surveySoundLog } from "../wal/survey.ts";
import { saveBaseBackup } from "./base-backup.ts";
import { type CatalogCopy, catalogPath, copyUnlogged, listDatabases, readCatalog, saveCatalog } from "./databases.ts";
import { BundleFolder, NoSpace } from "./folder.ts";
import { LogCopy } from "./log-copy.ts";
import { readLoserState } from "./loser-state.ts";
import { type Identity, identify } from "./server.ts";
import { SurvivorLog } from "./survivor-log.ts";

/** How long the loser's log waits to hear from the survivor where to start. */
const SURVIVOR_PATIENCE_MS = 300;

const settle = <Value>(promise: Promise<Value>) => promise.catch((error: unknown) => new Error(messageOf(error)));

export async function preserve(job: PreserveJob, progress: Progress): Promise<Preserved> {
  const survivor = settle(identify(job.survivor));
  const [bundle, loser] = await Promise.all([BundleFolder.open(job), settle(identify(job.loser))]);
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
  readonly #gaps: Gap[] = [];
  /** Why the loser has no more to give, once that is so. */
  #gone?: string;

  constructor(job: PreserveJob, bundle: BundleFolder, capture: Capture, progress: Progress) {
    this.#job = job;
    this.#bundle = bundle;
    this.#progress = progress;
    this.#copy = new LogCopy(bundle, LOSER_WAL, capture.log, (...counts) =>
      progress("saving the loser's WAL", ...counts),
    );
    this.#capture = { ...capture, log: this.#copy.log };
  }

  async run(loser: Identity | Error, asked: Promise<Identity | Error>): Promise<Preserved> {
    const [job, capture, { log }] = [this.#job, this.#capture, this.#copy];
    if (loser instanceof Error) this.#gone = `cannot be reached (${loser.message})`;
    else await this.#saveDivergentLog(loser, asked);
    await this.#save({ kind: "interrupted", message: "the capture has not finished" });

    const survivor = await asked;
    if (!(survivor instanceof Error) && survivor.systemId !== capture.systemId) {
      throw new UserError(
        `${job.loser.node} and ${job.survivor.node} have different system identifiers, so they share no log`,
      );
    }
    const other =
      survivor instanceof Error ? undefined : new SurvivorLog(job.survivor, survivor, this.#bundle, this.#progress);
    await this.#findFork(other, loser);
    const unlogged = await this.#saveLoserState();
    await this.#saveSurvivorCatalogs();
    await this.#save({ kind: "interrupted", message: "the capture has not finished" });
    for (const table of unlogged)
      await this.#optional("unlogged-table", table.table, copyUnlogged(this.#bundle, capture, job.loser, table));

    const { fork } = capture;
    const diverged = fork !== undefined && fork < log.end;
    if (!diverged) capture.commits[job.loser.node] = 0;
    else {
      const survey = surveySoundLog(log, capture.start ?? log.start, fork);
      capture.commits[job.loser.node] = survey.commits;
      this.#gaps.push(...logGaps(log, survey));
    }
    if (this.#gone && !capture.sealed) {
      const message = `${job.loser.node} ${this.#gone}, so anything it committed after ${formatLsn(log.end)} is not in the bundle`;
      this.#gaps.push({ kind: "missing-log", message });
    }
    if (fork === undefined) {
      delete capture.commits[job.loser.node];
      const why =
        survivor instanceof Error ? `cannot be reached (${survivor.message})` : "shares no retained WAL with it";
      this.#gaps.push({
        kind: "fork-unknown",
        message: `the WAL of ${job.loser.node} is saved, but ${job.survivor.node} ${why}`,
      });
    }
    await this.#save();

    if (other && fork !== undefined) {
      const saved = await other.saveSince(fork);
      if (saved) {
        capture.survivorLog = saved.log;
        capture.commits[job.survivor.node] = saved.commits;
      }
    }
    if (job.baseBackup && !this.#gone && capture.sealed && !this.#bundle.has("base/base.tar")) {
      const progress = (done: number, total: number) => this.#progress("saving a base backup", done, total);
      await this.#optional("base-backup", "the base backup", saveBaseBackup(this.#bundle, job.loser, progress));
    }
    await this.#save();
    return {
      fork: diverged ? formatLsn(fork) : undefined,
      commits: capture.commits,
      gaps: capture.gaps,
      bytes: this.#bundle.bytes,
      provisional: (!capture.sealed && !this.#gone) || survivor instanceof Error || survivor.inRecovery,
    };
  }

  async #save(...passing: Gap[]): Promise<void> {
    this.#capture.gaps = [...this.#gaps, ...passing];
    await this.#bundle.save(this.#capture);
  }

  async #optional(kind: string, what: string, work: Promise<void>): Promise<void> {
    await work.catch((error) => this.#gaps.push({ kind, message: `${what} could not be saved: ${messageOf(error)}` }));
  }

  async #saveDivergentLog(loser: Identity, asked: Promise<Identity | Error>): Promise<void> {
    const copy = this.#copy;
    const sources = [this.#job.loser];
    await this.#append(loser);
    if (this.#bundle.earlier) return;
    if (this.#gone) throw new UserError(`The WAL of ${this.#job.loser.node} was not saved: it ${this.#gone}`);
    const back = () => copy.log.start > 0 && copy.reach(copy.log.start - 1, sources);
    let survivor = await Promise.race([asked, sleep(SURVIVOR_PATIENCE_MS)]);
    while (!survivor && (await back())) survivor = await Promise.race([asked, sleep(0)]);
    const known = survivor && !(survivor instanceof Error) ? survivor : undefined;
    if (known && (await copy.reach(historyFork(loser.timelines, known.timelines) ?? known.end, sources))) return;
    while (await back());
  }

  /** Extends the copy, unless the loser's log is no longer the one that was being copied. */
  async #append(loser: Identity): Promise<void> {
    const [copy, { fork, systemId }] = [this.#copy, this.#capture];
    const { end, timelines } = copy.log;
    try {
      // Until a divergent record is saved, a loser that was rewound continues the copy just as well.
      const undecided = fork === undefined || fork >= end;
      const moved = loser.timeline !== timelines.at(-1)?.id;
      if (loser.systemId !== systemId || (undecided && moved) || !(await copy.isContinuedBy(this.#job.loser, loser))) {
        this.#gone = "was rewound or rebuilt";
        return;
      }
      await copy.extendTo(this.#job.loser, loser, loser.end);
      await copy.saveHistory(loser);
    } catch (error) {
      if (error instanceof NoSpace) throw error;
      this.#gone = `stopped sending its WAL (${messageOf(error)})`;
    }
  }

  async #findFork(other: SurvivorLog | undefined, loser: Identity | Error): Promise<void> {
    const [job, capture, copy] = [this.#job, this.#capture, this.#copy];
    const { log } = copy;
    const fromLoser = (lsn: number) => copy.reach(lsn, this.#gone ? [] : [job.loser]);
    const found = capture.settledWith === job.survivor.node ? undefined : await other?.findFork(log, fromLoser);
    if (other && found) {
      capture.fork = found.lsn;
      capture.settledWith = found.differ ? job.survivor.node : undefined;
      // A standby with the survivor's history looks the same whether or not a rewind took anything from it.
      const standby = !(loser instanceof Error) && loser.inRecovery;
      if (standby && !found.differ && historyFork(loser.timelines, other.identity.timelines) === undefined) {
        this.#gone = `is a standby with the history of ${job.survivor.node}, and may have been rewound`;
        capture.fork = log.end;
      }
    }
    const { fork } = capture;
    if (fork === undefined) return;
    // A segment that ends before the fork is the same on both sides.
    const reach = async (lsn: number) =>
      (await fromLoser(lsn)) || (log.start <= fork && copy.reach(lsn, [job.survivor]));
    await reach(Math.min(fork, log.end - 1));
    capture.start = await findStart(log, Math.min(fork, log.end), reach);
  }

  /** Catalogs first, then the log again: it must cover every change that they show. */
  async #saveLoserState(): Promise<CatalogCopy["unlogged"]> {
    const [job, capture] = [this.#job, this.#capture];
    if (this.#gone) return [];
    const takenAt = capture.log.end;
    const copies: CatalogCopy[] = [];
    for (const database of await listDatabases(job.loser).catch(() => [])) {
      await readCatalog(job.loser, database).then(
        (copy) => copies.push(copy),
        () => {},
      );
    }
    const state = await readLoserState(job.loser).catch(() => undefined);
    const loser = await settle(identify(job.loser));
    if (loser instanceof Error) this.#gone = `cannot be reached (${loser.message})`;
    else await this.#append(loser);
    if (state?.synchronous !== undefined) capture.synchronous ||= state.synchronous;
    if (this.#gone || loser instanceof Error) return [];
    for (const copy of copies) await saveCatalog(this.#bundle, capture, copy, { fromLoser: true, takenAt });
    capture.sealed = loser.inRecovery ? capture.sealed || capture.fork !== undefined : Boolean(state?.fenced);
    return loser.inRecovery ? [] : copies.flatMap(({ unlogged }) => unlogged);
  }

  /** For the databases that the loser did not describe at or after the fork. */
  async #saveSurvivorCatalogs(): Promise<void> {
    const [job, capture] = [this.#job, this.#capture];
    const fork = Math.min(capture.fork ?? 0, capture.log.end);
    for (const database of await listDatabases(job.survivor).catch(() => [])) {
      if (capture.catalogs.some(({ path, takenAt }) => path === catalogPath(database) && takenAt >= fork)) continue;
      await readCatalog(job.survivor, database).then(
        (copy) => saveCatalog(this.#bundle, capture, copy, { fromLoser: false, takenAt: fork }),
        () => {},
      );
    }
  }
}
