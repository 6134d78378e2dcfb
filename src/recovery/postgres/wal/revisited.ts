import type { BlockRef } from "./record.ts";

const SLOTS = 1 << 17;
const WORDS_PER_SLOT = 8;

/**
 * The tuples that a log updates or deletes, in 4 MiB for a log of any size. Pages share slots, so it may list a tuple
 * that was never added, but it misses none.
 */
export class RevisitedTuples {
  readonly #bits = new Int32Array(SLOTS * WORDS_PER_SLOT);

  add(block: BlockRef, item: number): void {
    const at = wordOf(slotOf(block), item);
    this.#bits[at] = (this.#bits[at] as number) | (1 << item);
  }

  /** The first of a page's tuples after `item`, or else a number above `last`. */
  next(block: BlockRef, item: number, last: number): number {
    const slot = slotOf(block);
    for (let from = item + 1; from <= last; from = (from | 31) + 1) {
      const rest = (this.#bits[wordOf(slot, from)] as number) >> from;
      if (rest) return from + 31 - Math.clz32(rest & -rest);
    }
    return last + 1;
  }
}

/** Neighbouring pages of a file get neighbouring slots. */
const slotOf = ({ filenode, number }: BlockRef) => (Math.imul(filenode, 0x9e3779b1) + number) & (SLOTS - 1);

const wordOf = (slot: number, item: number) => slot * WORDS_PER_SLOT + ((item >>> 5) & (WORDS_PER_SLOT - 1));
