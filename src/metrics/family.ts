import { type Metric, Registry } from "prom-client";

export type Labels = Readonly<Record<string, string>>;
/** What is unknown is absent, never 0. */
export type Emit = (labels: Labels, value: number | boolean | undefined) => void;

const SERIES_PER_BLOCK = 256;
const NO_LABELS = {};

/**
 * The series of one gauge, all emitted anew at each scrape so that none outlives its node. Most repeat the last
 * scrape, so their text is kept in blocks, and only a block that changed is formatted again.
 */
export class GaugeFamily {
  readonly #formatter = new Registry();
  readonly #labels: Labels[] = [];
  readonly #values: number[] = [];
  /** The header, then the series. A gap is a block that changed. */
  readonly #blocks: (Buffer | undefined)[] = [undefined];
  #formatting: object[] = [];
  #headerLength = 0;
  #count = 0;

  constructor(name: string, help: string) {
    const get = () => ({ name, help, type: "gauge", values: this.#formatting });
    this.#formatter.registerMetric({ name, get } as unknown as Metric);
  }

  begin(): void {
    this.#count = 0;
  }

  readonly emit: Emit = (labels, given) => {
    if (given === undefined) return;
    const index = this.#count++;
    const value = Number(given);
    const known = this.#labels[index];
    if (known !== labels && !(known && sameLabels(known, labels))) this.#labels[index] = labels;
    else if (this.#values[index] === value) return;
    this.#values[index] = value;
    this.#blocks[blockOf(index)] = undefined;
  };

  /** Ends a scrape. Each gap in the result is to be filled by `format`. */
  end(): readonly (Buffer | undefined)[] {
    const count = this.#count;
    if (count < this.#labels.length) {
      this.#labels.length = this.#values.length = count;
      this.#blocks[blockOf(count)] = undefined;
      this.#blocks.length = blockOf(count - 1) + 1;
    }
    return this.#blocks;
  }

  async format(block: number): Promise<Buffer> {
    const from = Math.max(0, block - 1) * SERIES_PER_BLOCK;
    // prom-client escapes `sharedLabels` only once for each object.
    this.#formatting = this.#labels
      .slice(from, block * SERIES_PER_BLOCK)
      .map((sharedLabels, index) => ({ labels: NO_LABELS, sharedLabels, value: this.#values[from + index] }));
    const text = await this.#formatter.metrics();
    this.#formatting = [];
    if (block === 0) this.#headerLength = text.length;
    const bytes = Buffer.from(block === 0 ? text : text.slice(this.#headerLength));
    this.#blocks[block] = bytes;
    return bytes;
  }
}

const blockOf = (series: number) => 1 + Math.floor(series / SERIES_PER_BLOCK);

function sameLabels(a: Labels, b: Labels): boolean {
  const names = Object.keys(a);
  return names.length === Object.keys(b).length && names.every((name) => a[name] === b[name]);
}
