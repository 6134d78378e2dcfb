import { decompress } from "../wal/compression.ts";
import type { RelationFile } from "../wal/files.ts";
import { PAGE_BYTES } from "../wal/log.ts";
import { type BlockRef, ImageCompression, type WalRecord } from "../wal/record.ts";
import type { Ref, Tape } from "./tape.ts";
import { TUPLE_PREFIX_BYTES } from "./tuple.ts";

const PAGE_HEADER_BYTES = 24;
const PD_LOWER_AT = 12;
const ITEM_IN_USE = 1;
/** More than a page has items. */
const ITEMS = 512;
/** A bulk load has tens of millions of tuples, so only the latest long lists of them stay in memory. */
const LONG_LIST = 16;
const MAX_LONG_LISTS = 8192;

/** What is known of one heap page: its last image, and the tuples written since. Pruning never renumbers a tuple. */
export class Page {
  readonly #tape: Tape;
  readonly #onLong: (page: Page) => void;
  #image: Ref = 0;
  #holeBytes = 0;
  #items = 0;
  #pointers: Ref = 0;
  #inHand?: Buffer;
  /** Each is `ref * ITEMS + item`. */
  #newer: number[] = [];
  #parked: Ref = 0;
  #highest = 0;

  constructor(tape: Tape, onLong: (page: Page) => void = () => {}) {
    this.#tape = tape;
    this.#onLong = onLong;
  }

  clear(): void {
    this.#items = 0;
    this.#parked = 0;
    this.#highest = 0;
    if (this.#newer.length > 0) this.#newer = [];
  }

  restore(record: WalRecord, { imageAt, imageBytes, imageFlags, holeBytes }: BlockRef): void {
    this.clear();
    let image = record.bytes.subarray(imageAt, imageAt + imageBytes);
    if (imageFlags & ImageCompression.any) {
      const method = imageFlags & ImageCompression.pglz ? "pglz" : imageFlags & ImageCompression.lz4 ? "lz4" : "zstd";
      image = decompress(method, image, PAGE_BYTES - holeBytes);
      this.#image = this.#tape.write(image);
    } else this.#image = this.#tape.keep(record, imageAt, imageAt + imageBytes);
    this.#holeBytes = holeBytes;
    this.#items = Math.max(0, image.readUInt16LE(PD_LOWER_AT) - PAGE_HEADER_BYTES) >>> 2;
    this.#pointers = this.#tape.write(image, PAGE_HEADER_BYTES, PAGE_HEADER_BYTES + 4 * this.#items);
    this.#inHand = image;
  }

  /** The record that `restore` read is about to be overwritten. */
  release(): void {
    this.#inHand = undefined;
  }

  get(item: number): Ref {
    const index = this.#indexOf(item);
    if (index >= 0) return Math.floor((this.#newer[index] as number) / ITEMS);
    if (item < 1 || item > this.#items) return 0;
    const pointer = this.#tape.read(this.#pointers, 4 * (item - 1), 4 * item).readUInt32LE(0);
    if (((pointer >>> 15) & 3) !== ITEM_IN_USE) return 0;
    // The hole that an image leaves out lies between the item pointers and the tuples.
    const at = (pointer & 0x7fff) - this.#holeBytes;
    return this.#tape.part(this.#image, at + TUPLE_PREFIX_BYTES, at + (pointer >>> 17), this.#inHand);
  }

  set(item: number, tuple: Ref): void {
    const index = this.#indexOf(item);
    if (index >= 0) this.#newer[index] = tuple * ITEMS + item;
    else if (this.#newer.push(tuple * ITEMS + item) === LONG_LIST) this.#onLong(this);
    this.#highest = Math.max(this.#highest, item);
  }

  /** Moves the list of tuples to the tape, until the page is next used. */
  park(): void {
    if (this.#newer.length === 0) return;
    this.#parked = this.#tape.writeNumbers(this.#newer);
    this.#newer = [];
  }

  #indexOf(item: number): number {
    if (this.#parked) {
      this.#newer = this.#tape.readNumbers(this.#parked);
      this.#parked = 0;
      this.#onLong(this);
    }
    const newer = this.#newer;
    let index = item > this.#highest ? -1 : newer.length - 1;
    while (index >= 0 && ((newer[index] as number) & (ITEMS - 1)) !== item) index--;
    return index;
  }
}

export class Pages {
  readonly #tape: Tape;
  readonly #files = new Map<RelationFile, Map<number, Page>>();
  readonly #long: Page[] = [];
  readonly #onLong = (page: Page) => {
    if (this.#long.length >= MAX_LONG_LISTS) for (const other of this.#long.splice(0)) if (other !== page) other.park();
    this.#long.push(page);
  };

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
      page = new Page(this.#tape, this.#onLong);
      pages.set(block, page);
    }
    return page;
  }
}
