import type { Flavor } from "../../engines/mysql/connect.ts";

/** Each search goes through all of a statement's bytes, so only those of a small one are kept. */
const MAX_SEARCHED_BYTES = 512 << 10;
const CONTROL_ESCAPE = /\\x([01][0-9a-f])/g;
const MYSQL_ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t", b: "\b", f: "\f", 0: "\0", Z: "\x1a" };

/** A value that the binlog program printed ambiguously, or not at all. */
export class Unreadable extends Error {}

const fromHex = (hex: string) => String.fromCharCode(Number.parseInt(hex, 16));

/**
 * The bytes of one statement's row events. They settle the two things that the programs print with loss: a FLOAT,
 * which gets six digits, and on MariaDB a backslash, which is not told apart from the start of an escape.
 */
export class RawRows {
  #lines: string[] | undefined;
  #bytes?: Buffer;
  #size = 0;
  #tail = "";
  /** Some value may hold what looks like an escape. */
  #ambiguous: boolean;

  constructor(
    private readonly flavor: Flavor,
    available: boolean,
  ) {
    this.#lines = available ? [] : undefined;
    this.#ambiguous = !available;
  }

  add(base64: string): void {
    this.#size += (base64.length * 3) / 4;
    if (this.#size > MAX_SEARCHED_BYTES) this.#lines = undefined;
    this.#lines?.push(base64);
    if (this.flavor !== "mariadb" || this.#ambiguous) return;
    const text = this.#tail + Buffer.from(base64, "base64").toString("latin1");
    this.#ambiguous = text.search(CONTROL_ESCAPE) >= 0;
    this.#tail = text.slice(-3);
  }

  /** The bytes of a quoted value, a byte to a character. */
  unescape(printed: string): string {
    if (!printed.startsWith("'") || !printed.endsWith("'")) throw new Unreadable();
    const text = printed.slice(1, -1);
    if (!text.includes("\\")) return text;
    if (this.flavor === "mysql") {
      return text.replace(/\\(?:x(..)|(.))/gs, (_, hex, plain) =>
        hex ? fromHex(hex) : (MYSQL_ESCAPES[plain] ?? plain),
      );
    }
    const controls = text.replace(CONTROL_ESCAPE, (_, hex) => fromHex(hex));
    if (!this.#ambiguous || controls === text) return controls;
    return only([controls, text].filter((reading) => this.#searched().includes(reading, 0, "latin1")));
  }

  /** The one 4-byte number in the events that would have been printed so. */
  float(printed: string): number {
    const rounded = Number(printed);
    if (rounded === 0) return 0;
    const bytes = this.#searched();
    const slack = 0.500001 * 10 ** (Number(rounded.toExponential(5).split("e")[1]) - 5);
    const found = new Set<number>();
    for (const leading of new Set([rounded - slack, rounded + slack].map(leadingBytes))) {
      for (let at = bytes.indexOf(leading, 2, "hex"); at >= 0; at = bytes.indexOf(leading, at + 1, "hex")) {
        const value = bytes.readFloatLE(at - 2);
        if (Math.abs(value - rounded) <= slack) found.add(value);
      }
    }
    return only([...found]);
  }

  #searched(): Buffer {
    if (!this.#lines) throw new Unreadable();
    this.#bytes ??= Buffer.concat(this.#lines.map((line) => Buffer.from(line, "base64")));
    return this.#bytes;
  }
}

function leadingBytes(value: number): string {
  const bytes = Buffer.alloc(4);
  bytes.writeFloatLE(value);
  return bytes.toString("hex", 2);
}

function only<T>([one, ...others]: T[]): T {
  if (one === undefined || others.length > 0) throw new Unreadable();
  return one;
}
