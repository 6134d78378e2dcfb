import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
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

/** The chunks of a tape and its lanes. Those that left memory are in a nameless temporary file. */
class Chunks {
  readonly inMemory: (Buffer | undefined)[] = [];
  #file?: number;
  #readAhead = Buffer.alloc(0);
  #readAheadAt = 0;

  evict(index: number): void {
    const chunk = this.inMemory[index] as Buffer;
    if (this.#file === undefined) {
      const path = join(tmpdir(), `splitguard-${randomUUID()}`);
      this.#file = openSync(path, "wx+", 0o600);
      unlinkSync(path);
    }
    for (let done = 0; done < CHUNK_BYTES; )
      done += writeSync(this.#file, chunk, done, CHUNK_BYTES - done, index * CHUNK_BYTES + done);
    this.inMemory[index] = undefined;
  }

  readEvicted(from: number, length: number): Buffer {
    if (from < this.#readAheadAt || from + length > this.#readAheadAt + this.#readAhead.length) {
      // The next chunk may not be in the file yet.
      const ahead = Math.min(READ_AHEAD_BYTES, CHUNK_BYTES - (from % CHUNK_BYTES));
      const bytes = Buffer.allocUnsafe(Math.max(length, ahead));
      this.#readAhead = bytes.subarray(0, readSync(this.#file as number, bytes, 0, bytes.length, from));
      this.#readAheadAt = from;
    }
    return this.#readAhead.subarray(from - this.#readAheadAt, from - this.#readAheadAt + length);
  }

  close(): void {
    if (this.#file !== undefined) closeSync(this.#file);
  }
}

/** An append-only store of small entries. Only the newest stay in memory, which bounds it. */
export class Tape {
  readonly #log: LogBytes;
  readonly #chunks: Chunks;
  /** This lane's chunks that are in memory, oldest first. */
  readonly #own: number[] = [];
  #chunk = Buffer.alloc(0);
  #chunkAt = 0;
  #used = 0;

  constructor(source: WalLog | Tape) {
    this.#log = source instanceof Tape ? source.#log : new LogBytes(source);
    this.#chunks = source instanceof Tape ? source.#chunks : new Chunks();
  }

  /** Writes to the same tape, with a share of memory of its own. It is closed with this one. */
  lane(): Tape {
    return new Tape(this);
  }

  /** Starts an entry, which `append` then fills. */
  begin(length: number): Ref {
    if (this.#used + LENGTH_BYTES + length >= this.#chunk.length) this.#addChunk();
    this.#used = this.#chunk.writeUInt32LE(length, this.#used);
    return this.#chunkAt + this.#used;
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

  /** The result stays valid. */
  read(ref: Ref): Buffer {
    const chunk = this.#chunks.inMemory[Math.floor(ref / CHUNK_BYTES)];
    const bytes = chunk ?? this.#chunks.readEvicted(ref - LENGTH_BYTES, LENGTH_BYTES + LINK_BYTES);
    const at = chunk ? ref & (CHUNK_BYTES - 1) : LENGTH_BYTES;
    const length = bytes.readInt32LE(at - LENGTH_BYTES);
    if (length < 0) return this.#log.read(bytes.readDoubleLE(at), bytes.readUInt32LE(at + 8), -length);
    return chunk ? chunk.subarray(at, at + length) : this.#chunks.readEvicted(ref, length);
  }

  close(): void {
    this.#log.close();
    this.#chunks.close();
  }

  #link(lsn: number, offset: number, length: number): Ref {
    const ref = this.begin(LINK_BYTES);
    const at = this.#used;
    this.#chunk.writeInt32LE(-length, at - LENGTH_BYTES);
    this.#chunk.writeDoubleLE(lsn, at);
    this.#used = this.#chunk.writeUInt32LE(offset, at + 8);
    return ref;
  }

  #addChunk(): void {
    if (this.#own.length === CHUNKS_IN_MEMORY) this.#chunks.evict(this.#own.shift() as number);
    this.#chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);
    const index = this.#chunks.inMemory.push(this.#chunk) - 1;
    this.#own.push(index);
    this.#chunkAt = index * CHUNK_BYTES;
    this.#used = 0;
  }
}
