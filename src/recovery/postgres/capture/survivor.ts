import type { PreserveJob, Progress } from "../../engine-recovery.ts";
import { type Capture, SURVIVOR_WAL } from "../bundle.ts";
import { type Comparison, compareLogs } from "../wal/fork.ts";
import { historyFork, PAGE_BYTES, roundDown, type WalLog } from "../wal/log.ts";
import { Survey } from "../wal/survey.ts";
import type { BundleFolder } from "./folder.ts";
import { LogCopy } from "./log-copy.ts";
import type { Identity } from "./server.ts";

/** The survivor keeps writing, and nothing is about to destroy its log. */
const MAX_BYTES_SINCE_FORK = 1 << 30;
/** Enough to hold the survivor's first record of its own. */
const LOOK_AHEAD_BYTES = 1 << 20;

export interface Fork {
  lsn: number;
  /** Each side has a record there that the other lacks, so no later look can move the fork. */
  differ: boolean;
}

/** The survivor's log: the proof of the fork, and what it committed since. No failure here stops a capture. */
export class Survivor {
  readonly #endpoint: PreserveJob["survivor"];
  readonly identity: Identity;
  readonly #bundle: BundleFolder;
  readonly #progress: Progress;

  constructor(endpoint: PreserveJob["survivor"], identity: Identity, bundle: BundleFolder, progress: Progress) {
    this.#endpoint = endpoint;
    this.identity = identity;
    this.#bundle = bundle;
    this.#progress = progress;
  }

  /** Walks back from where the histories part until both logs have the same records. */
  async findFork(loser: WalLog, reachLoser: (lsn: number) => Promise<boolean>): Promise<Fork | undefined> {
    const hint = historyFork(loser.timelines, this.identity.timelines);
    const latest = Math.min(hint ?? Infinity, loser.end, this.identity.end);
    const copy = this.#copyOf(LogCopy.emptyAt(this.identity, latest - 1));
    const { log } = copy;
    const end = Math.min(this.identity.end, roundDown(latest + LOOK_AHEAD_BYTES, PAGE_BYTES));
    await copy.extendTo(this.#endpoint, this.identity, end).catch(() => {});
    let found: Comparison | undefined;
    while (log.end >= latest && (await reachLoser(log.start))) {
      found = compareLogs(loser, log, log.start);
      if (found.proven || log.start === 0 || !(await copy.reach(log.start - 1, this.#endpoint).catch(() => false)))
        break;
    }
    if (found?.sharedUpTo) return { lsn: found.sharedUpTo, differ: found.differ };
    // The histories stand alone when the records before them are gone, unless records contradict them.
    const contradicted = found?.differ && log.start < roundDown(latest - 1, log.segmentBytes);
    return hint === undefined || contradicted ? undefined : { lsn: latest, differ: latest < loser.end };
  }

  /** Saves its log since the fork, and counts its commits there. */
  async saveSinceFork(capture: Capture): Promise<void> {
    const { fork, survivorLog: earlier } = capture;
    if (fork === undefined) return;
    const [endpoint, { identity }] = [this.#endpoint, this];
    const fresh = LogCopy.emptyAt(identity, fork);
    const kept = earlier?.start === fresh.start && endpoint.node in capture.commits ? this.#copyOf(earlier) : undefined;
    // If the survivor was itself rewound since, this copy is all that is left of its commits.
    if (kept && !(await kept.isContinuedBy(endpoint, identity).catch(() => false))) return;
    const copy = kept ?? this.#copyOf(fresh);
    const end = Math.min(identity.end, roundDown(fork + MAX_BYTES_SINCE_FORK, PAGE_BYTES));
    await copy
      .extendTo(endpoint, identity, end)
      .then(() => copy.saveHistory(identity))
      .catch(() => {});
    if (copy.log.end < Math.min(fork + 1, identity.end)) return;
    if (capture.settledWith) capture.survivorLog = copy.log;
    capture.commits[endpoint.node] = new Survey(copy.log, fork, fork).commits;
  }

  #copyOf(log: Capture["log"]): LogCopy {
    const progress = (done: number, total: number) => this.#progress("saving the survivor's WAL", done, total);
    return new LogCopy(this.#bundle, SURVIVOR_WAL, log, progress);
  }
}
