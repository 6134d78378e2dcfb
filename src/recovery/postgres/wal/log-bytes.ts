import { closeSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { PAGE_BYTES, pageHeaderBytes, roundDown, segmentName, type WalLog } from "./log.ts";

const MAX_OPEN_FILES = 128;

/** Reads parts of records again, stepping over the page headers that interrupt them. */
export class LogBytes {
  readonly #log: WalLog;
  readonly #files = new Map<number, number>();

  constructor(log: WalLog) {
    this.#log = log;
  }

  /** Bytes of the record that begins at `lsn`. */
  read(lsn: number, offset: number, length: number): Buffer {
    const target = Buffer.allocUnsafe(length);
    for (let at = lsn, done = -offset; done < length; at += pageHeaderBytes(this.#log, at)) {
      const onPage = PAGE_BYTES - (at & (PAGE_BYTES - 1));
      const [from, to] = [Math.max(0, done), Math.min(length, done + onPage)];
      if (from < to) this.#readInto(target, from, to - from, at + from - done);
      done += onPage;
      at += onPage;
    }
    return target;
  }

  close(): void {
    for (const file of this.#files.values()) closeSync(file);
    this.#files.clear();
  }

  #readInto(target: Buffer, at: number, length: number, lsn: number): void {
    const segment = roundDown(lsn, this.#log.segmentBytes);
    let file = this.#files.get(segment);
    if (file === undefined) {
      if (this.#files.size === MAX_OPEN_FILES) this.close();
      file = openSync(join(this.#log.dir, segmentName(this.#log, segment)), "r");
      this.#files.set(segment, file);
    }
    if (readSync(file, target, at, length, lsn - segment) < length)
      throw new Error("the log changed while it was read");
  }
}
