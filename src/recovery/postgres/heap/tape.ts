import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { WalLog } from "../wal/log.ts";
import { LogBytes } from "../wal/log-bytes.ts";
import type { WalRecord } from "../wal/record.ts";

const CHUNK_BYTES = 1 << 20;
const CHUNKS_IN_MEMORY = 32;
const LENGTH_BYTES = 4;
/** An entry with a negative length holds only the position of a record and an offset into it. */
const LINK_BYTES = 12;
const LINKED_FROM_BYTES = 512;
const READ_AHEAD_BYTES = 2048;

/** Names an entry on a tape. Never 0, which stands for "unknown". */
export type Ref = number;

/** An append-only store of small entries. All but the newest live in a nameless temporary file, which bounds memory. */
export class Tape {
  readonly #log: LogBytes;
  readonly #chunks: (Buffer | undefined)[] = [];
  #chunk = Buffer.alloc(0);
  #used = 0;
  #file?: number;
  #readAhead = Buffer.alloc(0);
  #readAheadAt = 0;

  constructor(log: WalLog) {
    this.#log = new LogBytes(log);
  }

  /** Starts an entry, which `append` then fills. */
  begin(length: number): Ref {
    if (this.#used + LENGTH_BYTES + length >= this.#chunk.length) this.#addChunk();
    this.#used = this.#chunk.writeUInt32LE(length, this.#used);
    return (this.#chunks.length - 1) * CHUNK_BYTES + this.#used;
  }

  append(source: Buffer, from: number, to: number): void {
    const chunk = this.#chunk;
    let used = this.#used;
    // A call into the runtime costs more than copying a short run by hand.
    if (to - from > 128) source.copy(chunk, used, from, to);
    else for (let i = from; i < to; i++) chunk[used++] = source[i] as number;
    this.#used += to - from;
  }

  write(source: Buffer, from = 0, to = source.length): Ref {
    const ref = this.begin(to - from);
    this.append(source, from, to);
    return ref;
  }

  writeNumbers(numbers: number[]): Ref {
    return this.write(Buffer.from(Float64Array.from(numbers).buffer));
  }

  readNumbers(ref: Ref): number[] {
    return Array.from(new Float64Array(new Uint8Array(this.read(ref)).buffer));
  }

  /** Keeps part of a record. A long part stays in the log, and only its place is written down. */
  keep(record: WalRecord, from: number, to: number): Ref {
    if (to - from < LINKED_FROM_BYTES) return this.write(record.bytes, from, to);
    return this.#link(record.lsn, from - record.at, to - from);
  }

  /** Makes part of an entry an entry of its own. `content` saves reading the entry. */
  part(ref: Ref, from: number, to: number, content?: Buffer): Ref {
    if (to - from >= LINKED_FROM_BYTES) {
      const head = this.#head(ref);
      if (head.readInt32LE(0) < 0) return this.#link(head.readDoubleLE(4), head.readUInt32LE(12) + from, to - from);
    }
    return content ? this.write(content, from, to) : this.write(this.read(ref, from, to));
  }

  /** An entry, or a part of it. The result stays valid. */
  read(ref: Ref, from = 0, to?: number): Buffer {
    const chunk = this.#chunks[Math.floor(ref / CHUNK_BYTES)];
    const bytes = chunk ?? this.#head(ref);
    const at = chunk ? ref & (CHUNK_BYTES - 1) : LENGTH_BYTES;
    const length = bytes.readInt32LE(at - LENGTH_BYTES);
    const count = (to ?? Math.abs(length)) - from;
    if (length < 0) return this.#log.read(bytes.readDoubleLE(at), bytes.readUInt32LE(at + 8) + from, count);
    return chunk ? chunk.subarray(at + from, at + from + count) : this.#readFile(ref + from, count);
  }

  close(): void {
    this.#log.close();
    if (this.#file !== undefined) closeSync(this.#file);
  }

  #link(lsn: number, offset: number, length: number): Ref {
    const ref = this.begin(LINK_BYTES);
    const at = this.#used;
    this.#chunk.writeInt32LE(-length, at - LENGTH_BYTES);
    this.#chunk.writeDoubleLE(lsn, at);
    this.#used = this.#chunk.writeUInt32LE(offset, at + 8);
    return ref;
  }

  /** An entry's length, and its link if it is one. */
  #head(ref: Ref): Buffer {
    const chunk = this.#chunks[Math.floor(ref / CHUNK_BYTES)];
    if (chunk) return chunk.subarray((ref & (CHUNK_BYTES - 1)) - LENGTH_BYTES);
    return this.#readFile(ref - LENGTH_BYTES, LENGTH_BYTES + LINK_BYTES);
  }

  #readFile(from: number, length: number): Buffer {
    if (from < this.#readAheadAt || from + length > this.#readAheadAt + this.#readAhead.length) {
      const bytes = Buffer.allocUnsafe(Math.max(length, READ_AHEAD_BYTES));
      this.#readAhead = bytes.subarray(0, readSync(this.#open(), bytes, 0, bytes.length, from));
      this.#readAheadAt = from;
    }
    return this.#readAhead.subarray(from - this.#readAheadAt, from - this.#readAheadAt + length);
  }

  #addChunk(): void {
    const oldest = this.#chunks.length - CHUNKS_IN_MEMORY;
    const evicted = this.#chunks[oldest];
    if (evicted) {
      writeFileSync(this.#open(), evicted);
      this.#chunks[oldest] = undefined;
    }
    this.#chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);
    this.#chunks.push(this.#chunk);
    this.#used = 0;
  }

  #open(): number {
    if (this.#file === undefined) {
      const path = join(tmpdir(), `splitguard-${randomUUID()}`);
      this.#file = openSync(path, "wx+", 0o600);
      unlinkSync(path);
    }
    return this.#file;
  }
}
