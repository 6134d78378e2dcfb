import { type Attribute, type Catalog, storageOf, type Type } from "../catalog/catalog.ts";
import { contentOf, Undecodable } from "../heap/tuple.ts";
import { POSTGRES_EPOCH_MS } from "../wal/record.ts";
import {
  arrayElements,
  type Element,
  type Print,
  printArray,
  printComposite,
  printMultirange,
  printRange,
  type Text,
} from "./containers.ts";
import type { OutputFunctions } from "./output-functions.ts";

const Oid = { bool: 16, bytea: 17, int8: 20, int2: 21, int4: 23, oid: 26, timestamp: 1114, timestamptz: 1184 } as const;
/** text, json, char(n) and varchar. */
const STORED_AS_TEXT = new Set([25, 114, 1042, 1043]);
/** int2vector and oidvector are stored as arrays, and printed otherwise. */
const VECTORS = new Set([22, 30]);
/** Ids below this mean the same on every server. */
const FIRST_UNPINNED_OID = 10000;

/** The commonest types have only one spelling, and would make up most of the traffic to the scratch server. */
const PLAIN = new Map<number, Print>([
  [Oid.bool, (bytes, at) => (bytes[at] ? "t" : "f")],
  [Oid.int2, (bytes, at) => `${bytes.readInt16LE(at)}`],
  [Oid.int4, (bytes, at) => `${bytes.readInt32LE(at)}`],
  [Oid.int8, (bytes, at) => `${bytes.readBigInt64LE(at)}`],
  [Oid.oid, (bytes, at) => `${bytes.readUInt32LE(at)}`],
  [Oid.bytea, (bytes, at, end) => `\\x${contentOf(bytes, at, end).toString("hex")}`],
]);

const printUtf8: Print = (bytes, at, end) =>
  (bytes[at] as number) & 1 && bytes[at] !== 1
    ? bytes.toString("utf8", at + 1, end)
    : contentOf(bytes, at, end).toString();

function printTimestamp(zone: string, beyond: Print): Print {
  return (bytes, at, end) => {
    const micros = bytes.readInt32LE(at + 4) * 2 ** 32 + bytes.readUInt32LE(at);
    // A double holds the years 1715 to 2285 exactly.
    if (!Number.isSafeInteger(micros)) return beyond(bytes, at, end);
    const fraction = ((micros % 1e6) + 1e6) % 1e6;
    const iso = new Date(POSTGRES_EPOCH_MS + ((micros - fraction) / 1e6) * 1000).toISOString();
    const decimals = fraction ? `.${`${fraction}`.padStart(6, "0").replace(/0+$/, "")}` : "";
    return `${iso.slice(0, 10)} ${iso.slice(11, 19)}${decimals}${zone}`;
  };
}

function undecodable(reason: string): never {
  throw new Undecodable(reason);
}

/** Prints one database's stored values as their types' output functions do. */
export class Printers {
  readonly functions: OutputFunctions;
  readonly #catalog: Catalog;
  readonly #elements = new Map<number, Element>();

  constructor(catalog: Catalog, functions: OutputFunctions) {
    this.#catalog = catalog;
    this.functions = functions;
  }

  of(oid: number): Element {
    let element = this.#elements.get(oid);
    if (!element) {
      const type = this.#type(oid);
      element = { ...storageOf(type.typlen, type.typalign), print: this.#printer(type) };
      this.#elements.set(oid, element);
    }
    return element;
  }

  /** What a column reads as in a row that is older than it. */
  missingValue({ missing, atthasmissing, attmissingval, atttypid }: Attribute): Text | null {
    if (!atthasmissing || !attmissingval) return missing ?? null;
    return arrayElements(contentOf(attmissingval), this.of(atttypid)).values[0] ?? null;
  }

  #type(oid: number): Type {
    return this.#catalog.types.get(oid) ?? undecodable(`the catalog lacks type ${oid}`);
  }

  #printer(type: Type): Print {
    const { typtype, typlen, typelem, typname } = type;
    if (typtype === "d") return this.of(type.typbasetype).print;
    if (typtype === "e") {
      const labels = this.#catalog.enumLabels;
      return (bytes, at) =>
        labels.get(bytes.readUInt32LE(at)) ?? undecodable(`the catalog lacks a label of ${typname}`);
    }
    if (typtype === "c") return (...value) => printComposite(contentOf(...value), this.#fields(type));
    if (typtype === "r" || typtype === "m") {
      const element = this.of(type.subtype ?? undecodable(`the catalog lacks the range type ${typname}`));
      return (...value) => (typtype === "r" ? printRange : printMultirange)(contentOf(...value), element);
    }
    if (typlen === -1 && typelem && !VECTORS.has(type.oid)) {
      return (...value) => printArray(contentOf(...value), this.of(typelem), this.#type(typelem).typdelim);
    }
    return PLAIN.get(type.oid) ?? this.#basePrinter(type);
  }

  #fields({ typrelid, typname }: Type): Parameters<typeof printComposite>[1] {
    return this.#catalog.attributesOf(typrelid).map(({ attlen, attalign, attisdropped, atttypid, unverified }) => {
      if (unverified) undecodable(`type ${typname} was altered where the bundle has no log`);
      return attisdropped ? storageOf(attlen, attalign) : this.of(atttypid);
    });
  }

  #basePrinter(type: Type): Print {
    const { oid, typname, typlen } = type;
    const remote: Print = (bytes, at, end) =>
      this.functions.request(type, typlen < 0 ? contentOf(bytes, at, end) : bytes.subarray(at, end));
    if (STORED_AS_TEXT.has(oid) && this.#catalog.database.encoding === "UTF8") return printUtf8;
    if (oid === Oid.timestamp) return printTimestamp("", remote);
    if (oid === Oid.timestamptz) return printTimestamp("+00", remote);
    if (oid >= FIRST_UNPINNED_OID) return remote;
    // These print the name of another object, which the scratch server does not have. reg* types also read a number.
    if (typname === "aclitem") undecodable("type aclitem names roles, which the bundle lacks");
    if (!typname.startsWith("reg")) return remote;
    return (bytes, at, end) =>
      bytes.readUInt32LE(at) < FIRST_UNPINNED_OID ? remote(bytes, at, end) : `${bytes.readUInt32LE(at)}`;
  }
}
