import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { WalLog } from "../wal/log.ts";
import { LogBytes } from "../wal/log-bytes.ts";
import type { WalRecord } from "../wal/record.ts";
import { dataStart } from "./tuple.ts";

const CHUNK_BYTES = 1 << 20;
const CHUNKS_IN_MEMORY = 32;
const LENGTH_BYTES = 4;
/**
 * An entry with a negative length is a link: a record's position, a tuple's offset in it, and where its data starts.
 * With the length PATCH it holds a link's ref, the ref of the changed bytes, and the sizes of a prefix and a suffix.
 */
const LINK_BYTES = 20;
const PATCH = -1;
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
  /** An update's new tuple is read right after the old one that it is made from. */
  #lastLink?: { ref: Ref; tuple: Buffer };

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
    this.#used = copy(this.#chunk, this.#used, source, from, to);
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

  /** Keeps a tuple of a record. A long one stays in the log, and only its place is written down. */
  keep(record: WalRecord, from: number, to: number): Ref {
    if (to - from < LINKED_FROM_BYTES) return this.write(record.bytes, from, to);
    const ref = this.#beginLink(from - to);
    const at = this.#used - LINK_BYTES;
    this.#chunk.writeDoubleLE(record.lsn, at);
    this.#chunk.writeUInt32LE(from - record.at, at + 8);
    this.#chunk.writeInt32LE(dataStart(record.bytes, from) - from, at + 12);
    return ref;
  }

  /**
   * The tuple whose data begins and ends like that of `before`, and is otherwise in `bytes`; 0 if `before` is too short.
   * One that is made from a link stays a link, so that the log is read once for both.
   */
  patch(before: Ref, prefix: number, suffix: number, bytes: Buffer, from: number, to: number): Ref {
    const head = this.#head(before);
    const length = head.readInt32LE(0);
    if (length < PATCH) {
      if (prefix + suffix > -length - head.readInt32LE(LENGTH_BYTES + 12)) return 0;
      const changed = this.write(bytes, from, to);
      const ref = this.#beginLink(PATCH);
      const at = this.#used - LINK_BYTES;
      this.#chunk.writeDoubleLE(before, at);
      this.#chunk.writeDoubleLE(changed, at + 8);
      this.#chunk.writeUInt16LE(prefix, at + 16);
      this.#chunk.writeUInt16LE(suffix, at + 18);
      return ref;
    }
    const old = this.read(before);
    if (prefix + suffix > old.length - dataStart(old, 0)) return 0;
    const ref = this.begin(to - from + prefix + suffix);
    this.#used = splice(this.#chunk, this.#used, old, prefix, suffix, bytes, from, to);
    return ref;
  }

  /** The result stays valid. */
  read(ref: Ref): Buffer {
    const chunk = this.#chunks.inMemory[Math.floor(ref / CHUNK_BYTES)];
    const bytes = chunk ?? this.#head(ref);
    const at = chunk ? ref & (CHUNK_BYTES - 1) : LENGTH_BYTES;
    const length = bytes.readInt32LE(at - LENGTH_BYTES);
    if (length >= 0) return chunk ? chunk.subarray(at, at + length) : this.#chunks.readEvicted(ref, length);
    if (length === PATCH) {
      const [old, changed] = [this.read(bytes.readDoubleLE(at)), this.read(bytes.readDoubleLE(at + 8))];
      const [prefix, suffix] = [bytes.readUInt16LE(at + 16), bytes.readUInt16LE(at + 18)];
      const tuple = Buffer.allocUnsafe(changed.length + prefix + suffix);
      splice(tuple, 0, old, prefix, suffix, changed, 0, changed.length);
      return tuple;
    }
    if (this.#lastLink?.ref !== ref)
      this.#lastLink = { ref, tuple: this.#log.read(bytes.readDoubleLE(at), bytes.readUInt32LE(at + 8), -length) };
    return this.#lastLink.tuple;
  }

  close(): void {
    this.#log.close();
    this.#chunks.close();
  }

  #beginLink(length: number): Ref {
    const ref = this.begin(LINK_BYTES);
    this.#chunk.writeInt32LE(length, this.#used - LENGTH_BYTES);
    this.#used += LINK_BYTES;
    return ref;
  }

  /** An entry's length, and its link if it is one. */
  #head(ref: Ref): Buffer {
    const chunk = this.#chunks.inMemory[Math.floor(ref / CHUNK_BYTES)];
    if (chunk) return chunk.subarray((ref & (CHUNK_BYTES - 1)) - LENGTH_BYTES);
    return this.#chunks.readEvicted(ref - LENGTH_BYTES, LENGTH_BYTES + LINK_BYTES);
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

/** Returns where the copy ends. A call into the runtime costs more than copying a short run by hand. */
function copy(target: Buffer, at: number, source: Buffer, from: number, to: number): number {
  if (to - from > 128) source.copy(target, at, from, to);
  else for (let i = from, next = at; i < to; i++) target[next++] = source[i] as number;
  return at + to - from;
}

/** Writes the header in `changed`, the old data's prefix, the rest of `changed`, and the old data's suffix. */
function splice(
  target: Buffer,
  at: number,
  old: Buffer,
  prefix: number,
  suffix: number,
  changed: Buffer,
  from: number,
  to: number,
): number {
  const [oldData, newData] = [dataStart(old, 0), dataStart(changed, from)];
  let end = copy(target, at, changed, from, newData);
  end = copy(target, end, old, oldData, oldData + prefix);
  end = copy(target, end, changed, newData, to);
  return copy(target, end, old, old.length - suffix, old.length);
}
