import { decompress } from "../wal/compression.ts";

// A tuple is kept as WAL carries it: without its first 18 bytes, which only say who may see it.
export const TUPLE_PREFIX_BYTES = 18;
export const TUPLE_HEADER_BYTES = 5;
const HAS_NULLS = 0x01;
const EXTERNAL = 0x01;
const EXTERNAL_BYTES = 18;
const SIZE_MASK = 0x3fffffff;

/** How a value is stored. A length of -1 means that the value starts with its own length. */
export interface Storage {
  length: number;
  alignment: number;
}

export const ALIGNMENTS: Record<string, number> = { c: 1, s: 2, i: 4, d: 8 };

/** A value that cannot be turned into text. The message never holds row data. */
export class Undecodable extends Error {}

export const dataStart = (bytes: Buffer, tupleAt: number) =>
  tupleAt + (bytes[tupleAt + 4] as number) - TUPLE_PREFIX_BYTES;

export const columnCount = (tuple: Buffer) => tuple.readUInt16LE(0) & 0x7ff;

/** Steps through packed values. `origin` is the offset from which alignment is counted. */
export class ValueCursor {
  start = 0;
  end: number;
  readonly bytes: Buffer;
  readonly #origin: number;

  constructor(bytes: Buffer, from: number, origin: number) {
    this.bytes = bytes;
    this.end = from;
    this.#origin = origin;
  }

  advance({ length, alignment }: Storage): void {
    const { bytes } = this;
    let at = this.end;
    // Padding is zero, and a value with a one-byte length is never padded.
    if (length > 0 || bytes[at] === 0) at += (this.#origin - at) & (alignment - 1);
    const first = bytes[at] ?? 0;
    let size = length;
    if (length < 0) size = first === EXTERNAL ? EXTERNAL_BYTES : first & 1 ? first >>> 1 : bytes.readUInt32LE(at) >>> 2;
    if (size < 1 || at + size > bytes.length) throw new Undecodable("a row does not fit its table's columns");
    this.start = at;
    this.end = at + size;
  }

  value(): Buffer {
    return this.bytes.subarray(this.start, this.end);
  }
}

export function tupleCursor(tuple: Buffer): ValueCursor {
  return new ValueCursor(tuple, dataStart(tuple, 0), dataStart(tuple, 0));
}

export function isNull(tuple: Buffer, column: number): boolean {
  if (!((tuple[2] as number) & HAS_NULLS)) return false;
  return !((tuple[TUPLE_HEADER_BYTES + (column >>> 3)] as number) & (1 << (column & 7)));
}

/** The stored values, which are fewer than `columns` when columns were added since the tuple was written. */
export function deform(tuple: Buffer, columns: Storage[]): (Buffer | null)[] {
  if (columnCount(tuple) > columns.length) throw new Undecodable("a row has more columns than its table");
  const cursor = tupleCursor(tuple);
  return columns.slice(0, columnCount(tuple)).map((column, index) => {
    if (isNull(tuple, index)) return null;
    cursor.advance(column);
    return cursor.value();
  });
}

export const isExternal = (bytes: Buffer, at: number) => bytes[at] === EXTERNAL;

/** The content of a variable-length value that is stored in line. */
export function contentOf(bytes: Buffer, start = 0, end = bytes.length): Buffer {
  const first = bytes[start] as number;
  if (first === EXTERNAL) throw new Undecodable("a nested value is stored out of line");
  if (first & 1) return bytes.subarray(start + 1, end);
  return first & 2 ? inflate(bytes.subarray(start + 4, end)) : bytes.subarray(start + 4, end);
}

function inflate(compressed: Buffer): Buffer {
  const info = compressed.readUInt32LE(0);
  return decompress(info >>> 30 === 0 ? "pglz" : "lz4", compressed.subarray(4), info & SIZE_MASK);
}

const CHUNK_COLUMNS = [4, 4, -1].map((length) => ({ length, alignment: 4 }));

/** The chunks of out-of-line values that one transaction wrote or deleted, until their row claims them. */
export class ToastChunks {
  readonly #values = new Map<string, Buffer[]>();

  add(toastRelation: number, tuple: Buffer): void {
    const [id, sequence, data] = deform(tuple, CHUNK_COLUMNS);
    if (!id || !sequence || !data) return;
    const key = `${toastRelation}/${id.readUInt32LE(0)}`;
    const chunks = this.#values.get(key) ?? [];
    chunks[sequence.readUInt32LE(0)] = contentOf(data);
    this.#values.set(key, chunks);
  }

  take(pointer: Buffer): Buffer {
    const key = `${pointer.readUInt32LE(14)}/${pointer.readUInt32LE(10)}`;
    const stored = Buffer.concat((this.#values.get(key) ?? []).filter(Boolean));
    this.#values.delete(key);
    if (stored.length !== (pointer.readUInt32LE(6) & SIZE_MASK))
      throw new Undecodable("a large value is not in the log");
    return stored.length < pointer.readUInt32LE(2) - 4 ? inflate(stored) : stored;
  }
}
