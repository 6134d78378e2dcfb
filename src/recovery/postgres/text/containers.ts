import { deform, type Storage, TUPLE_PREFIX_BYTES, ValueCursor } from "../heap/tuple.ts";

// Arrays, composites and ranges embed the ids of their types, which a scratch server does not share with the loser.
// So they are taken apart here, and only the values inside them are printed elsewhere.

/** A function stands for text that the scratch server has yet to deliver. */
export type Text = string | (() => string);

/** Prints the stored value between two offsets. */
export type Print = (bytes: Buffer, start: number, end: number) => Text;

export interface Element extends Storage {
  print: Print;
}

/** Contents come without their four-byte length, but are aligned as if they had it. */
const ORIGIN = -4;
const Range = { empty: 1, lowerIncluded: 2, upperIncluded: 4, noLower: 8, noUpper: 16 } as const;

const alignUp = (at: number, alignment: number) => at + ((ORIGIN - at) & (alignment - 1));

function compose(parts: (Text | null)[], join: (texts: (string | null)[]) => string): Text {
  const resolve = () => join(parts.map((part) => (typeof part === "function" ? part() : part)));
  return parts.some((part) => typeof part === "function") ? resolve : resolve();
}

function next(cursor: ValueCursor, element: Element): Text {
  cursor.advance(element);
  return element.print(cursor.bytes, cursor.start, cursor.end);
}

export function arrayElements(content: Buffer, element: Element): { sizes: number[]; values: (Text | null)[] } {
  const dimensions = content.readInt32LE(0);
  const dataAt = content.readInt32LE(4);
  const sizes = Array.from({ length: dimensions }, (_, i) => content.readInt32LE(12 + 4 * i));
  const nullsAt = 12 + 8 * dimensions;
  const cursor = new ValueCursor(content, dataAt ? dataAt + ORIGIN : alignUp(nullsAt, 8), ORIGIN);
  const values: (Text | null)[] = [];
  const count = sizes.reduce((a, b) => a * b, dimensions ? 1 : 0);
  for (let i = 0; i < count; i++) {
    const present = !dataAt || content.readUInt8(nullsAt + (i >>> 3)) & (1 << (i & 7));
    values.push(present ? next(cursor, element) : null);
  }
  return { sizes, values };
}

export function printArray(content: Buffer, element: Element, delimiter: string): Text {
  const { sizes, values } = arrayElements(content, element);
  if (values.length === 0) return "{}";
  const lower = sizes.map((_, i) => content.readInt32LE(12 + 4 * (sizes.length + i)));
  const bounds = lower.map((first, i) => `[${first}:${first + (sizes[i] ?? 0) - 1}]`).join("");
  const quote = (text: string | null) => {
    if (text === null) return "NULL";
    const special = /^(null)?$|["\\{} \t-\r]/i.test(text) || text.includes(delimiter);
    return special ? `"${text.replace(/["\\]/g, "\\$&")}"` : text;
  };
  return compose(values, (texts) => {
    const [nested] = sizes.reduceRight(
      (items, size) =>
        Array.from(
          { length: items.length / size },
          (_, i) => `{${items.slice(i * size, (i + 1) * size).join(delimiter)}}`,
        ),
      texts.map(quote),
    );
    return lower.every((first) => first === 1) ? `${nested}` : `${bounds}=${nested}`;
  });
}

const quoteIf = (special: RegExp) => (text: string | null) => {
  if (text === null) return "";
  return text === "" || special.test(text) ? `"${text.replace(/["\\]/g, "$&$&")}"` : text;
};
const quoteField = quoteIf(/["\\(), \t-\r]/);
const quoteBound = quoteIf(/["\\()[\], \t-\r]/);

/** A dropped field has no `print`. */
export function printComposite(content: Buffer, fields: (Storage & { print?: Print })[]): Text {
  const values = deform(content.subarray(TUPLE_PREFIX_BYTES + ORIGIN), fields);
  const parts = fields.flatMap(({ print }, i) => {
    const value = values[i];
    return print ? [value ? print(value, 0, value.length) : null] : [];
  });
  return compose(parts, (texts) => `(${texts.map(quoteField).join(",")})`);
}

function printBounds(cursor: ValueCursor, flags: number, element: Element): Text {
  if (flags & Range.empty) return "empty";
  const bounds = [Range.noLower, Range.noUpper].map((absent) => (flags & absent ? null : next(cursor, element)));
  const [open, close] = [flags & Range.lowerIncluded ? "[" : "(", flags & Range.upperIncluded ? "]" : ")"];
  return compose(bounds, (texts) => open + texts.map(quoteBound).join(",") + close);
}

export function printRange(content: Buffer, element: Element): Text {
  return printBounds(new ValueCursor(content, 4, ORIGIN), content.readUInt8(content.length - 1), element);
}

export function printMultirange(content: Buffer, element: Element): Text {
  const count = content.readUInt32LE(4);
  const flagsAt = 8 + 4 * Math.max(0, count - 1);
  const cursor = new ValueCursor(content, flagsAt + count, ORIGIN);
  const ranges: Text[] = [];
  for (let i = 0; i < count; i++) {
    cursor.end = alignUp(cursor.end, element.alignment);
    ranges.push(printBounds(cursor, content.readUInt8(flagsAt + i), element));
  }
  return compose(ranges, (texts) => `{${texts.join(",")}}`);
}
