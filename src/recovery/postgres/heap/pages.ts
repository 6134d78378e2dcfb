import { decompress } from "../wal/compression.ts";
import type { RelationFile } from "../wal/files.ts";
import { PAGE_BYTES } from "../wal/log.ts";
import { type BlockRef, ImageCompression } from "../wal/record.ts";
import type { Ref, Tape } from "./tape.ts";
import { TUPLE_PREFIX_BYTES } from "./tuple.ts";

const PAGE_HEADER_BYTES = 24;
const PD_LOWER_AT = 12;
const ITEM_IN_USE = 1;
/** More than a page has items. */
const ITEMS = 512;

const pointerAt = (item: number) => PAGE_HEADER_BYTES + 4 * (item - 1);

/** What is known of one heap page: its last image, and the tuples written since. Pruning never renumbers a tuple. */
export class Page {
  readonly #tape: Tape;
  #image: Ref = 0;
  #holeBytes = 0;
#items = 0;
  /** Each is `ref * ITEMS + item`. */
  #newer: number[] = [];

  constructor(tape: Tape) {
    this.#tape = tape;
  }

  clear(): void {
this.#items = 0;
    this.#newer = [];
  }

  restore(bytes: Buffer, { imageAt, imageBytes, imageFlags, holeBytes }: BlockRef): void {
    let image = bytes.subarray(imageAt, imageAt + imageBytes);
    if (imageFlags & ImageCompression.any) {
      const method = imageFlags & ImageCompression.pglz ? "pglz" : imageFlags & ImageCompression.lz4 ? "lz4" : "zstd";
      image = decompress(method, image, PAGE_BYTES - holeBytes);
    }
    this.#image = this.#tape.write(image);
    this.#holeBytes = holeBytes;
    this.#items = Math.max(0, image.readUInt16LE(PD_LOWER_AT) - PAGE_HEADER_BYTES) >>> 2;
    this.#newer = [];
    for (let item = 1; item <= this.#items; item++) {
      const pointer = image.readUInt32LE(pointerAt(item));
      const at = this.#tupleAt(pointer);
      if (at) this.#tape.mark(this.#image, at, (pointer >>> 17) - TUPLE_PREFIX_BYTES);
    }
  }

  get(item: number): Ref {
    const index = this.#indexOf(item);
    if (index >= 0) return Math.floor((this.#newer[index] as number) / ITEMS);
    if (item < 1 || item > this.#items) return 0;
    const at = this.#tupleAt(this.#tape.word(this.#image, pointerAt(item)));
    return at && this.#image + at;
  }

  /** The hole that an image leaves out lies between the item pointers and the tuples. */
  #tupleAt(pointer: number): number {
    return ((pointer >>> 15) & 3) === ITEM_IN_USE ? (pointer & 0x7fff) - this.#holeBytes + TUPLE_PREFIX_BYTES : 0;
  }

  set(item: number, tuple: Ref): void {
    const index = this.#indexOf(item);
    this.#newer[index < 0 ? this.#newer.length : index] = tuple * ITEMS + item;
  }

  #indexOf(item: number): number {
    const newer = this.#newer;
    let index = newer.length - 1;
    while (index >= 0 && ((newer[index] as number) & (ITEMS - 1)) !== item) index--;
    return index;
  }
}

export class Pages {
  readonly #tape: Tape;
  readonly #files = new Map<RelationFile, Map<number, Page>>();

  constructor(tape: Tape) {
    this.#tape = tape;
  }

  of(file: RelationFile, block: number): Page {
    let pages = this.#files.get(file);
    if (!pages) {
      pages = new Map();
      this.#files.set(file, pages);
    }
    let page = pages.get(block);
    if (!page) {
      page = new Page(this.#tape);
      pages.set(block, page);
    }
    return page;
  }
}
