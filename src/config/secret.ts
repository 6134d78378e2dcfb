import { createHmac, randomBytes } from "node:crypto";

const DIGEST = Symbol("digest");
const salt = randomBytes(16);

/** Text that cannot be logged or serialised by accident. */
export class Secret {
  readonly #value: string;
  /** Lets a deep comparison of two configs notice a changed secret. */
  readonly [DIGEST]: string;

  constructor(value: string) {
    this.#value = value;
    this[DIGEST] = createHmac("sha256", salt).update(value).digest("hex");
  }

  reveal(): string {
    return this.#value;
  }

  toString(): string {
    return "[secret]";
  }

  toJSON(): string {
    return "[secret]";
  }
}
