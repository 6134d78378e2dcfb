import { closeSync, constants, ftruncateSync, openSync, readSync, writeSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import type { Endpoint } from "../../../config/logins.ts";
import { formatLsn } from "../../../support/format.ts";
import { type Capture, LOSER_WAL, logIn } from "../bundle.ts";
import {
  historyName,
  PAGE_BYTES,
  roundDown,
  segmentName,
  segmentStart,
  timelineOfSegment,
  type WalLog,
} from "../wal/log.ts";
import { type BundleFolder, NoSpace } from "./folder.ts";
import { type Identity, streamWal } from "./server.ts";

/** The copy of one server's log in a bundle. `log` only ever covers bytes that were written. */
export class LogCopy {
  readonly log: WalLog;
  readonly #bundle: BundleFolder;
  readonly #folder: string;
  readonly #progress: (done: number, total: number) => void;

  constructor(
    bundle: BundleFolder,
    folder: string,
    log: Capture["log"],
    progress: (done: number, total: number) => void,
  ) {
    this.log = logIn(bundle.dir, folder, log);
    this.#bundle = bundle;
    this.#folder = folder;
    this.#progress = progress;
  }

  /** A copy with nothing in it yet, placed at the segment that holds `lsn`. */
  static emptyAt({ segmentBytes, timelines }: Identity, lsn: number): Capture["log"] {
    const start = roundDown(lsn, segmentBytes);
    return { segmentBytes, timelines, start, end: start };
  }

  async saveHistory({ histories }: Identity): Promise<void> {
    for (const [timeline, text] of histories) {
      const path = join(this.#folder, historyName(timeline));
      if (!this.#bundle.has(path)) await writeFileAtomic(await this.#bundle.place(path), text, { mode: 0o600 });
    }
  }

  /** Whether the server's log still goes through the last bytes of this copy. */
  async isContinuedBy(source: Endpoint, identity: Identity): Promise<boolean> {
    const { start, end, segmentBytes } = this.log;
    if (identity.end < end) return false;
    if (start === end) return true;
    const from = roundDown(end - 1, PAGE_BYTES);
    const saved = Buffer.alloc(end - from);
    const file = openSync(join(this.log.dir, segmentName(this.log, from)), "r");
    readSync(file, saved, 0, saved.length, from % segmentBytes);
    closeSync(file);
    const theirs = Buffer.alloc(saved.length);
    const timeline = timelineOfSegment({ ...this.log, timelines: identity.timelines }, from);
    await streamWal(source, { timeline, from: formatLsn(from), to: end }, (lsn, bytes) =>
      bytes.copy(theirs, lsn - from),
    );
    return saved.equals(theirs);
  }

  /** Appends. What arrived before a failure is kept. */
  async extendTo(source: Endpoint, { timelines }: Identity, end: number): Promise<void> {
    const { log } = this;
    const grown = { ...log, timelines };
    // A new timeline has its own file for the segment in which it begins.
    const renamed = segmentName(grown, log.end) !== segmentName(log, log.end);
    await this.#fetch(source, grown, renamed ? roundDown(log.end, log.segmentBytes) : log.end, end, (reached) => {
      // Only a whole page, or the server's own end, is a place where a log may stop.
      const sound = reached === end ? end : roundDown(reached, PAGE_BYTES);
      if (sound > log.end) Object.assign(log, { end: sound, timelines });
    });
  }

  /** Prepends whole segments, if the source still has them. */
  async reach(lsn: number, source: Endpoint | undefined): Promise<boolean> {
    const { log } = this;
    const start = roundDown(lsn, log.segmentBytes);
    if (start >= log.start || !source) return start >= log.start;
    try {
      await this.#fetch(source, log, start, log.start);
    } catch (error) {
      if (error instanceof NoSpace) throw error;
      return false;
    }
    log.start = start;
    return true;
  }

  async #fetch(
    source: Endpoint,
    log: WalLog,
    from: number,
    to: number,
    advanced?: (lsn: number) => void,
  ): Promise<void> {
    if (from >= to) return;
    const { segmentBytes } = log;
    if (this.#folder === LOSER_WAL) await this.#bundle.makeRoom(to - from);
    await this.#bundle.needSpace(to - from, `the WAL from ${formatLsn(from)} to ${formatLsn(to)}`);
    await this.#bundle.makeFolder(this.#folder);
    const rewritten = (name: string) => {
      const start = segmentStart(name, segmentBytes);
      return name === segmentName(log, start) && start < to && start + segmentBytes > from;
    };
    await this.#bundle.unlist((path) => dirname(path) === this.#folder && rewritten(basename(path)));
    let open: { segment: number; file: number } | undefined;
    const write = (lsn: number, bytes: Buffer) => {
      for (let done = 0; done < bytes.length; ) {
        const segment = roundDown(lsn + done, segmentBytes);
        if (open?.segment !== segment) {
          if (open) closeSync(open.file);
          open = undefined;
          const path = this.#bundle.claim(join(this.#folder, segmentName(log, segment)));
          open = { segment, file: openSync(path, constants.O_WRONLY | constants.O_CREAT, 0o600) };
          // pg_waldump reads only whole segments.
          ftruncateSync(open.file, segmentBytes);
          this.#progress(lsn + done - from, to - from);
        }
        const offset = lsn + done - segment;
        done += writeSync(open.file, bytes, done, Math.min(bytes.length - done, segmentBytes - offset), offset);
      }
      advanced?.(lsn + bytes.length);
    };
    try {
      for (let at = from; at < to; ) {
        const timeline = timelineOfSegment(log, at);
        const next = log.timelines.find(({ id }) => id > timeline);
        const until = Math.min(to, next ? roundDown(next.begin, segmentBytes) : to);
        await streamWal(source, { timeline, from: formatLsn(at), to: until }, write);
        at = until;
      }
    } finally {
      if (open) closeSync(open.file);
    }
    this.#progress(to - from, to - from);
  }
}
