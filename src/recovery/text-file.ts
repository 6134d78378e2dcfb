import { closeSync, openSync, writeFileSync } from "node:fs";
import { PRIVATE } from "./outputs.ts";

const BUFFER_BYTES = 256 << 10;
const MAX_BYTES_PER_UNIT = 3;

/** A private file for millions of short texts. Each is encoded at once, so none lives long enough to burden the collector. */
export class TextFile {
  readonly path: string;
  readonly #buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  #descriptor: number | undefined;
  #used = 0;

  constructor(path: string) {
    this.path = path;
    this.#descriptor = openSync(path, "w", PRIVATE.mode);
  }

  write(text: string): void {
    const atMost = text.length * MAX_BYTES_PER_UNIT;
    if (this.#used + atMost > BUFFER_BYTES) this.flush();
    if (atMost > BUFFER_BYTES) this.#send(text);
    else this.#used += this.#buffer.write(text, this.#used);
  }

  flush(): void {
    this.#send(this.#buffer.subarray(0, this.#used));
    this.#used = 0;
  }

  /** Drops whatever was not flushed. */
  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  #send(data: string | Buffer): void {
    if (this.#descriptor === undefined) throw new Error(`${this.path} is closed`);
    writeFileSync(this.#descriptor, data);
  }
}
