import { decompress } from "../wal/compression.ts";
import type { RelationFile } from "../wal/files.ts";
import { PAGE_BYTES, uint32 } from "../wal/log.ts";
import { type BlockRef, ImageCompression, type WalRecord } from "../wal/record.ts";
import type { RevisitedTuples } from "../wal/revisited.ts";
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

/** A page as the current record shows it. */
interface Image {
  readonly record: WalRecord;
  /** The record's own, unless the image was compressed. */
  readonly bytes: Buffer;
  readonly at: number;
  readonly end: number;
  readonly holeBytes: number;
  readonly items: number;
}

/**
 * What is known of one heap page: the tuples of its last image that the log comes back to, and those written since.
 * Pruning never renumbers a tuple.
 */
export class Page {
  readonly #tape: Tape;
  readonly #onLong: (page: Page) => void;
  #image?: Image;
  /** Each is `ref * ITEMS + item`. */
  #tuples: number[] = [];
  #parked: Ref = 0;
  #highest = 0;

  constructor(tape: Tape, onLong: (page: Page) => void = () => {}) {
    this.#tape = tape;
    this.#onLong = onLong;
  }

  clear(): void {
    this.#image = undefined;
    this.#parked = 0;
    this.#highest = 0;
    if (this.#tuples.length > 0) this.#tuples = [];
  }

  restore(record: WalRecord, { imageAt, imageBytes, imageFlags, holeBytes }: BlockRef): void {
    this.clear();
    let { bytes } = record;
    let [at, end] = [imageAt, imageAt + imageBytes];
    if (imageFlags & ImageCompression.any) {
      const method = imageFlags & ImageCompression.pglz ? "pglz" : imageFlags & ImageCompression.lz4 ? "lz4" : "zstd";
      bytes = decompress(method, bytes.subarray(at, end), PAGE_BYTES - holeBytes);
      [at, end] = [0, bytes.length];
    }
    const pointersEnd = Math.max(PAGE_HEADER_BYTES, bytes.readUInt16LE(at + PD_LOWER_AT));
    if (at + pointersEnd > end) throw new Error("a page image is cut short");
    const items = Math.min(ITEMS - 1, (pointersEnd - PAGE_HEADER_BYTES) >>> 2);
    this.#image = { record, bytes, at, end, holeBytes, items };
  }

  /** Copies tuples out of the image while it is in memory, which saves going back to the log for each. */
  keep(revisited: RevisitedTuples, block: BlockRef, tape: Tape): void {
    const last = this.#image?.items ?? 0;
    for (let item = revisited.next(block, 0, last); item <= last; item = revisited.next(block, item, last)) {
      const tuple = this.#fromImage(item, tape);
      if (tuple) this.set(item, tuple);
    }
  }

  /** The record that `restore` read is about to be overwritten. */
  release(): void {
    this.#image = undefined;
  }

  get(item: number): Ref {
    const index = this.#indexOf(item);
    return index >= 0 ? Math.floor((this.#tuples[index] as number) / ITEMS) : this.#fromImage(item, this.#tape);
  }

  set(item: number, tuple: Ref): void {
    const index = this.#indexOf(item);
    if (index >= 0) this.#tuples[index] = tuple * ITEMS + item;
    else if (this.#tuples.push(tuple * ITEMS + item) === LONG_LIST) this.#onLong(this);
    this.#highest = Math.max(this.#highest, item);
  }

  /** Moves the list of tuples to the tape, until the page is next used. */
  park(): void {
    if (this.#tuples.length === 0) return;
    this.#parked = this.#tape.writeNumbers(this.#tuples);
    this.#tuples = [];
  }

  #fromImage(item: number, tape: Tape): Ref {
    if (!this.#image || item < 1 || item > this.#image.items) return 0;
    const { record, bytes, at, end, holeBytes } = this.#image;
    const pointer = uint32(bytes, at + PAGE_HEADER_BYTES + 4 * (item - 1));
    if (((pointer >>> 15) & 3) !== ITEM_IN_USE) return 0;
    // The hole that an image leaves out lies between the item pointers and the tuples.
    const start = at + (pointer & 0x7fff) - holeBytes;
    const [from, to] = [start + TUPLE_PREFIX_BYTES, start + (pointer >>> 17)];
    if (start < at || from > to || to > end) return 0;
    return bytes === record.bytes ? tape.keep(record, from, to) : tape.write(bytes, from, to);
  }

  #indexOf(item: number): number {
    if (this.#parked) {
      this.#tuples = this.#tape.readNumbers(this.#parked);
      this.#parked = 0;
      this.#onLong(this);
    }
    const tuples = this.#tuples;
    let index = item > this.#highest ? -1 : tuples.length - 1;
    while (index >= 0 && ((tuples[index] as number) & (ITEMS - 1)) !== item) index--;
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
