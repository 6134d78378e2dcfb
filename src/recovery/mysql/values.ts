import { literal } from "../../engines/mysql/connect.ts";
import { type RawRows, Unreadable } from "./raw-rows.ts";

/** One column type's text form, which is the same whether a value comes from the log or from the survivor. */
export interface Codec {
  /** From what the binlog program printed. Throws `Unreadable`. */
  fromLog(printed: string, raw: RawRows): string;
  /** An expression for the column that `fromServer` reads. */
  select(column: string): string;
  fromServer(text: string): string;
  literal(text: string): string;
  /** A condition that holds for this value alone, whatever the collation. */
  exactly(column: string, text: string): string;
}

/** MySQL's latin1 is Windows-1252, which differs from ISO 8859-1 in these 32 places. */
const LATIN1_0X80 = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
const FIXED_BYTES: Record<string, number> = { uuid: 16, inet6: 16, inet4: 4 };

const same = (text: string) => text;
const bytesOf = (latin1: string) => Buffer.from(latin1, "latin1");

function checked(pattern: RegExp, text: string | undefined): string {
  if (text === undefined || !pattern.test(text)) throw new Unreadable();
  return text;
}

const number = (text: string) => checked(/^-?\d+(\.\d+)?(e[-+]?\d+)?$/, text);
const bits = (printed: string) => checked(/^b'[01]+'$/, printed).slice(2, -1);

/** A script is read by lines, and some readers end a line at these two. */
const quoted = (text: string) =>
  /[\u2028\u2029]/.test(text) ? `_utf8mb4 x'${Buffer.from(text).toString("hex")}'` : literal(text);

function codec(parts: Partial<Codec> & Pick<Codec, "fromLog">): Codec {
  const write = parts.literal ?? quoted;
  return {
    select: same,
    fromServer: same,
    literal: write,
    exactly: (column, text) => `${column} = ${write(text)}`,
    ...parts,
  };
}

const numeric = (fromLog: Codec["fromLog"]) => codec({ fromLog, select: (column) => `${column} + 0`, literal: number });

const textual = (fromLog: Codec["fromLog"]) =>
  codec({ fromLog, exactly: (column, text) => `CAST(CONVERT(${column} USING utf8mb4) AS BINARY) = ${quoted(text)}` });

/** As 0x and hex digits. `charset` is that of text which is kept as its bytes. */
function binary(length: number, charset = ""): Codec {
  const bytes = (text: string) => `x'${checked(/^0x[0-9a-f]*$/, text).slice(2)}'`;
  return codec({
    // The log drops the zeros that pad a fixed length.
    fromLog: (printed, raw) => `0x${bytesOf(raw.unescape(printed).padEnd(length, "\0")).toString("hex")}`,
    select: (column) => `HEX(${column})`,
    fromServer: (hex) => `0x${hex.toLowerCase()}`,
    literal: (text) => (charset ? `_${checked(/^\w+$/, charset)} ${bytes(text)}` : bytes(text)),
    exactly: (column, text) => `CAST(${column} AS BINARY${length ? `(${length})` : ""}) = ${bytes(text)}`,
  });
}

function approximate(single: boolean): Codec {
  const narrow = single ? Math.fround : (value: number) => value;
  const shortest = (value: number) =>
    String(
      [6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits))).find((short) => narrow(short) === value) ?? value,
    );
  return codec({
    fromLog: (printed, raw) => shortest(single ? raw.float(number(printed.trim())) : Number(number(printed.trim()))),
    select: (column) => `${column} + 0E0`,
    fromServer: (text) => shortest(Number(text)),
    literal: (text) => narrow(Number(number(text))).toExponential(),
  });
}

function timestamp(printed: string): string {
  const [seconds, fraction] = number(printed).split(".");
  const whole = seconds === "0" ? "0000-00-00T00:00:00" : new Date(Number(seconds) * 1000).toISOString().slice(0, 19);
  return whole.replace("T", " ") + (fraction ? `.${fraction}` : "");
}

function labelsOf(type: string): string[] {
  const escapes: Record<string, string> = { n: "\n", r: "\r", 0: "\0" };
  return [...type.matchAll(/'((?:[^']|'')*)'/gs)].map(([, label = ""]) =>
    label.replaceAll("''", "'").replace(/\\(.)/gs, (_, plain) => escapes[plain] ?? plain),
  );
}

function setCodec(labels: string[]): Codec {
  return textual((printed) => {
    // Its bytes are printed lowest first, each with its highest bit first.
    const flags = bits(printed);
    return labels.filter((_, index) => flags[index ^ 7] === "1").join();
  });
}

function textCodec(charset: string): Codec {
  if (/^(utf8|ascii)/.test(charset)) return textual((printed, raw) => bytesOf(raw.unescape(printed)).toString());
  if (charset !== "latin1") return binary(0, charset);
  return textual((printed, raw) =>
    raw.unescape(printed).replace(/[\x80-\x9f]/g, (byte) => LATIN1_0X80.charAt(byte.charCodeAt(0) - 0x80)),
  );
}

function build(type: string): Codec {
  const [, base = "", length] = /^(\w+)(?:\((\d+))?/.exec(type) ?? [];
  const charset = / CHARACTER SET (\w+)$/.exec(type)?.[1];
  const temporal = (printed: string) => checked(/^'[-\d:. ]+'$/, printed).slice(1, -1);
  if (/^(tiny|small|medium|big)?int$/.test(base)) {
    // A negative number is followed by its unsigned reading, in brackets.
    const unsigned = type.includes("unsigned");
    return numeric((printed) => number(printed.match(/-?\d+/g)?.at(unsigned ? -1 : 0) ?? ""));
  }
  switch (base) {
    case "decimal":
      return numeric(number);
    case "float":
    case "double":
      return approximate(base === "float");
    case "bit":
      return numeric((printed) => BigInt(`0b${bits(printed)}`).toString());
    case "year":
      return numeric((printed) => (printed === "1900" || Number(printed) === 0 ? "0" : number(printed)));
    case "date":
      return codec({ fromLog: (printed) => temporal(printed).replaceAll(":", "-") });
    case "datetime":
    case "time":
      return codec({ fromLog: temporal });
    case "timestamp":
      return codec({ fromLog: timestamp });
    case "enum": {
      const labels = ["", ...labelsOf(type)];
      return textual((printed) => checked(/^/, labels[Number(printed)]));
    }
    case "set":
      return setCodec(labelsOf(type));
    case "json":
      return textCodec("utf8mb4");
  }
  if (type.includes("COMPRESSED")) return textual(() => checked(/^/, undefined));
  return charset ? textCodec(charset) : binary(base === "binary" ? Number(length) : (FIXED_BYTES[base] ?? 0));
}

const codecs = new Map<string, Codec>();

/** `type` is as the catalog spells it, with its character set. */
export function codecOf(type: string): Codec {
  const known = codecs.get(type) ?? build(type);
  codecs.set(type, known);
  return known;
}
