const SHARDS = 256;
const SLOT_WORDS = 4;
const WRITER = 2;
const DELTA = 3;

/**
 * Two numbers for each of many millions of strings, in 16 bytes a slot, where a Map would take ten times that.
 * Only a 64-bit hash of the string is kept. A collision could mislabel a row, but never gets past a replay's guards.
 */
export class TokenTable {
  // Shards grow one at a time, so memory never doubles at once.
  readonly #shards = Array.from({ length: SHARDS }, () => ({ used: 0, words: new Int32Array(16 * SLOT_WORDS) }));
  #words = new Int32Array(0);

  /** The number of the last transaction that wrote it; 0 for none. */
  writer(token: string): number {
    return this.#read(token, WRITER);
  }

  setWriter(token: string, transaction: number): void {
    const at = this.#locate(token, true);
    this.#words[at + WRITER] = transaction;
  }

  delta(token: string): number {
    return this.#read(token, DELTA);
  }

  addDelta(token: string, change: number): void {
    const at = this.#locate(token, true);
    this.#words[at + DELTA] = (this.#words[at + DELTA] ?? 0) + change;
  }

  #read(token: string, field: number): number {
    const at = this.#locate(token, false);
    return this.#words[at + field] ?? 0;
  }

  /** Points `#words` at the token's shard, and returns its slot: an empty one when it is absent. */
  #locate(token: string, claim: boolean): number {
    let high = 0x811c9dc5;
    let low = 0x2545f491;
    for (let index = 0; index < token.length; index++) {
      const unit = token.charCodeAt(index);
      high = Math.imul(high ^ unit, 0x9e3779b1);
      high ^= high >>> 15;
      low = Math.imul(low ^ unit, 0x85ebca77);
      low ^= low >>> 13;
    }
    high ||= 1;
    const shard = this.#shards[high >>> 24];
    if (!shard) throw new RangeError("no such shard");
    if (claim && shard.used * SLOT_WORDS > shard.words.length * 0.8) shard.words = grown(shard.words);
    this.#words = shard.words;
    const at = probe(shard.words, high, low);
    if (claim && shard.words[at] === 0) {
      shard.words[at] = high;
      shard.words[at + 1] = low;
      shard.used++;
    }
    return at;
  }
}

function probe(words: Int32Array, high: number, low: number): number {
  let at = ((low >>> 0) % (words.length / SLOT_WORDS)) * SLOT_WORDS;
  while (words[at] !== 0 && (words[at] !== high || words[at + 1] !== low)) at = (at + SLOT_WORDS) % words.length;
  return at;
}

function grown(old: Int32Array): Int32Array<ArrayBuffer> {
  const words = new Int32Array(Math.ceil((old.length / SLOT_WORDS) * 1.5) * SLOT_WORDS);
  for (let from = 0; from < old.length; from += SLOT_WORDS) {
    const high = old[from];
    if (!high) continue;
    const to = probe(words, high, old[from + 1] ?? 0);
    for (let word = 0; word < SLOT_WORDS; word++) words[to + word] = old[from + word] ?? 0;
  }
  return words;
}
