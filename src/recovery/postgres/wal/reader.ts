import { closeSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { crc32c } from "@node-rs/crc32";
import { formatLsn } from "../../../support/format.ts";
import { PAGE_BYTES, pageHeaderBytes, readLsn, roundDown, segmentName, uint32, type WalLog } from "./log.ts";
import { RECORD_HEADER_BYTES, Rmgr, WalRecord } from "./record.ts";

const MAJOR_BY_MAGIC = new Map([
  [0xd110, 15],
  [0xd113, 16],
  [0xd116, 17],
  [0xd118, 18],
]);
/** Divides every segment size, and fits the processor's cache. */
const WINDOW_BYTES = 256 << 10;
const MAX_RECORD_BYTES = 1020 << 20;
const CONTINUES_RECORD = 0x1;
const OVERWRITES_RECORD = 0x8;
const XLOG_SWITCH = 0x40;
/** Positions outgrow 32 bits, where a mask is still quick and a remainder is not. */
const IN_PAGE = PAGE_BYTES - 1;
/** Also the room that `checksumMatches` needs after a record. */
const CRC_AT = 20;

export class LogProblem extends Error {
  readonly kind: "missing-log" | "corrupt-log" | "unknown-version";
  readonly lsn: number;

  constructor(kind: LogProblem["kind"], lsn: number, message: string) {
    super(message);
    this.kind = kind;
    this.lsn = lsn;
  }
}

const corrupt = (lsn: number, what: string) => new LogProblem("corrupt-log", lsn, `${what} at ${formatLsn(lsn)}`);

/** Walks a log's records, and stops at the first that cannot be trusted. It allocates nothing for most records. */
export class WalReader {
  /** Overwritten by each call to `next`. */
  readonly record = new WalRecord();
  /** The end of the last record read. */
  position: number;
  major = 0;
  problem?: LogProblem;
  readonly #log: WalLog;
  readonly #checksums: boolean;
  readonly #window = Buffer.allocUnsafeSlow(WINDOW_BYTES + CRC_AT);
  #windowStart = -1;
  #windowEnd = -1;
  #joined = Buffer.allocUnsafeSlow(4 * PAGE_BYTES);
  #previous = 0;
  #magic = 0;

  /** Starts at the first record that begins on or after the page of `from`. */
  constructor(log: WalLog, from: number, { checksums = true } = {}) {
    this.#log = log;
    this.#checksums = checksums;
    this.position = roundDown(from, PAGE_BYTES);
  }

  /** Starts again, as the constructor does. */
  restart(from: number): void {
    this.position = roundDown(from, PAGE_BYTES);
    this.problem = undefined;
    this.#previous = 0;
  }

  next(): boolean {
    if (this.problem) return false;
    try {
      return this.#read(this.position);
    } catch (error) {
      if (!(error instanceof LogProblem)) throw error;
      this.problem = error;
      return false;
    }
  }

  #read(from: number): boolean {
    const { end, segmentBytes } = this.#log;
    const lsn = (from & IN_PAGE) === 0 ? this.#firstOnPage(from) : from;
    if (lsn + RECORD_HEADER_BYTES > end) return false;
    let bytes = this.#window;
    let at = lsn - this.#windowStart;
    const length = uint32(bytes, at);
    if (length < RECORD_HEADER_BYTES || length > MAX_RECORD_BYTES) throw corrupt(lsn, "no valid record");
    let after = lsn + length;
    if ((at & IN_PAGE) + length > PAGE_BYTES) {
      after = this.#join(lsn, length);
      if (after < 0) return this.#read(-after);
      bytes = this.#joined;
      at = 0;
    }
    if (after > end) return this.#endsInside(lsn, length);
    const previous = readLsn(bytes, at + 8);
    // No checksum covers a page's header, so a damaged one could make the first record seem to be a later one.
    if (this.#previous ? previous !== this.#previous : previous >= this.position)
      throw corrupt(lsn, "a record out of sequence");
    if (this.#checksums && !checksumMatches(bytes, at, length)) throw corrupt(lsn, "a record fails its checksum");
    const { record } = this;
    if (!record.load(lsn, bytes, at, length)) throw corrupt(lsn, "a malformed record");
    const unit = record.rmgr === Rmgr.xlog && record.info === XLOG_SWITCH ? segmentBytes : 8;
    this.position = Math.ceil(after / unit) * unit;
    this.#previous = lsn;
    return true;
  }

  /** A server flushes whole records or whole pages, so only a page's end can cut a record short. */
  #endsInside(lsn: number, length: number): false {
    if (this.#log.end % PAGE_BYTES !== 0) throw corrupt(lsn, `a record of ${length} bytes overruns the log`);
    return false;
  }

  #firstOnPage(from: number): number {
    for (let page = from; page < this.#log.end; page += PAGE_BYTES) {
      const at = this.#page(page);
      const body = page + pageHeaderBytes(this.#log, page);
      if (!(this.#window.readUInt16LE(at + 2) & CONTINUES_RECORD)) return body;
      if (this.#previous) throw corrupt(page, "an unexpected continuation");
      const first = body + Math.ceil(this.#window.readUInt32LE(at + 16) / 8) * 8;
      if (first >= page + PAGE_BYTES) continue;
      // A switch record that spills into a segment leaves the rest of that segment empty.
      const switched = first - body < RECORD_HEADER_BYTES && this.#window.readUInt32LE(at + first - page) === 0;
      if (!switched || page % this.#log.segmentBytes !== 0) return first;
      page += this.#log.segmentBytes - PAGE_BYTES;
    }
    return this.#log.end;
  }

  /** Gathers a record that spans pages. Returns its end, or minus the page at which a crash abandoned it. */
  #join(lsn: number, length: number): number {
    let from = lsn;
    for (let have = 0; ; ) {
      const take = Math.min(length - have, PAGE_BYTES - (from & IN_PAGE));
      if (have + take + CRC_AT > this.#joined.length)
        this.#joined = Buffer.concat([this.#joined], 2 * this.#joined.length);
      const source = from - this.#windowStart;
      this.#window.copy(this.#joined, have, source, source + take);
      have += take;
      from += take;
      if (have === length) return from;
      if (from >= this.#log.end) return Infinity;
      const at = this.#page(from);
      const flags = this.#window.readUInt16LE(at + 2);
      if (flags & OVERWRITES_RECORD && !(flags & CONTINUES_RECORD)) return -from;
      if (!(flags & CONTINUES_RECORD) || this.#window.readUInt32LE(at + 16) !== length - have) {
        throw corrupt(lsn, "a record is cut short");
      }
      from += pageHeaderBytes(this.#log, from);
    }
  }

  /** Checks a page's header, and returns its place in the window. */
  #page(page: number): number {
    if (page < this.#windowStart || page >= this.#windowStart + WINDOW_BYTES) this.#load(page);
    if (page + PAGE_BYTES > this.#windowEnd) {
      throw new LogProblem("missing-log", page, `${segmentName(this.#log, page)} ends before ${formatLsn(page)}`);
    }
    const at = page - this.#windowStart;
    const magic = this.#window.readUInt16LE(at);
    if (readLsn(this.#window, at + 8) !== page) throw corrupt(page, "no valid page");
    if (!this.major) {
      this.#magic = magic;
      this.major = MAJOR_BY_MAGIC.get(magic) ?? 0;
    }
    if (!this.major) {
      const name = magic.toString(16).toUpperCase();
      throw new LogProblem("unknown-version", page, `WAL version 0x${name} is not that of PostgreSQL 15 to 18`);
    }
    if (magic !== this.#magic) throw corrupt(page, "no valid page");
    return at;
  }

  #load(page: number): void {
    const name = segmentName(this.#log, page);
    this.#windowStart = roundDown(page, WINDOW_BYTES);
    let file: number | undefined;
    try {
      file = openSync(join(this.#log.dir, name), "r");
      const offset = this.#windowStart % this.#log.segmentBytes;
      this.#windowEnd = this.#windowStart + readSync(file, this.#window, 0, WINDOW_BYTES, offset);
    } catch (error) {
      throw new LogProblem("missing-log", page, `${name} cannot be read (${(error as NodeJS.ErrnoException).code})`);
    } finally {
      if (file !== undefined) closeSync(file);
    }
  }
}

/** The checksum covers the body and then the header. Lending the header the place after the body saves a second call. */
function checksumMatches(bytes: Buffer, at: number, length: number): boolean {
  swapHeader(bytes, at, at + length);
  const sum = crc32c(bytes.subarray(at + RECORD_HEADER_BYTES, at + length + CRC_AT));
  swapHeader(bytes, at, at + length);
  return sum === uint32(bytes, at + CRC_AT);
}

function swapHeader(bytes: Buffer, at: number, other: number): void {
  for (let i = 0; i < CRC_AT; i++) {
    const byte = bytes[at + i] as number;
    bytes[at + i] = bytes[other + i] as number;
    bytes[other + i] = byte;
  }
}
