import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const CHUNK_BYTES = 1 << 20;
const CHUNKS_IN_MEMORY = 64;
const LENGTH_BYTES = 4;
const READ_AHEAD_BYTES = 2048;

/** Names an entry on a tape. Never 0, which stands for "unknown". */
export type Ref = number;

/** An append-only store of small entries. All but the newest live in a nameless temporary file, which bounds memory. */
export class Tape {
  readonly #chunks: (Buffer | undefined)[] = [];
  #chunk = Buffer.alloc(0);
  #used = 0;
  #file?: number;
  #readAhead = Buffer.alloc(0);
  #readAheadAt = 0;

  /** Starts an entry, which `append` then fills. */
  begin(length: number): Ref {
    if (this.#used + LENGTH_BYTES + length > this.#chunk.length) this.#addChunk();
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

  read(ref: Ref): Buffer {
    const chunk = this.#chunks[Math.floor(ref / CHUNK_BYTES)];
    if (!chunk) return this.#readFile(ref, this.#readFile(ref - LENGTH_BYTES, LENGTH_BYTES).readUInt32LE(0));
    const at = ref & (CHUNK_BYTES - 1);
    return chunk.subarray(at, at + chunk.readUInt32LE(at - LENGTH_BYTES));
  }

  /** Four bytes from inside an entry. */
word(ref: Ref, offset: number): number {
const chunk = this.#chunks[Math.floor(ref / CHUNK_BYTES)];
return chunk ? chunk.readUInt32LE((ref & (CHUNK_BYTES - 1)) + offset) : this.#readFile(ref + offset, 4).readUInt32LE(0);
}

/** Makes part of the newest entry an entry too, with the name `ref + offset`. It costs the four bytes before it. */
mark(ref: Ref, offset: number, length: number): void {
this.#chunk.writeUInt32LE(length, (ref & (CHUNK_BYTES - 1)) + offset - LENGTH_BYTES);
}

close(): void {
    if (this.#file !== undefined) closeSync(this.#file);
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
