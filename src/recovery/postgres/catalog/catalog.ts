import { isAscii } from "node:buffer";
import { ALIGNMENTS, deform, type Storage, Undecodable } from "../heap/tuple.ts";
import type { RelationFile } from "../wal/files.ts";
import { type CatalogRow, catalogRow, type RowKind, type RowOf, type Snapshot } from "./snapshot.ts";

export type Relation = RowOf<"class">;
export type Attribute = RowOf<"attribute">;
export type Type = RowOf<"type">;

export const FIRST_USER_OID = 16384;

/** The catalogs that are followed through the log. */
export const FOLLOWED = new Map<number, RowKind>([
  [1247, "type"],
  [1249, "attribute"],
  [1259, "class"],
  [2615, "namespace"],
  [3501, "enum"],
]);

export const storageOf = (length: number, align: string): Storage => ({ length, alignment: ALIGNMENTS[align] ?? 1 });

/** One database's catalog. It starts as a snapshot, is wound back to the fork, and then moves with the log. */
export class Catalog {
  readonly database: Snapshot["database"];
  readonly constraints: Snapshot["constraints"];
  readonly relations = new Map<number, Relation>();
  readonly namespaces = new Map<number, string>();
  readonly types = new Map<number, Type>();
  readonly enumLabels = new Map<number, string>();
  /** Counts changes, so that what was derived from the catalog can be kept until the next. */
  version = 0;
  readonly #attributes = new Map<number, Attribute[]>();
  readonly #keys = new Map<number, number[]>();
  readonly #byFile = new Map<string, number>();
  readonly #toastOwners = new Map<number, number>();
  readonly #spellings = new Map<string, string>();
  readonly #fromLoser: boolean;

  /** `unverified` says whether a transaction's changes are missing from the log, and so cannot be wound back. */
  constructor(snapshot: Snapshot, fromLoser: boolean, unverified: (xid: number) => boolean) {
    this.database = snapshot.database;
    this.constraints = snapshot.constraints;
    this.#fromLoser = fromLoser;
    for (const entry of snapshot.rows) {
      const doubtful = entry.row.xmin !== undefined && unverified(entry.row.xmin);
      if (entry.kind === "attribute") entry.row.unverified = doubtful;
      // A name that the survivor gave later is the one to use there. One that the loser gave later is wrong.
      else if (doubtful && fromLoser) continue;
      if (entry.kind === "class" && entry.row.key) this.#keys.set(entry.row.oid, entry.row.key);
      this.#put(entry);
    }
  }

  relationIn({ tablespace, filenode }: RelationFile): Relation | undefined {
    const relation = this.relations.get(this.#byFile.get(`${tablespace}/${filenode}`) ?? 0);
    return relation?.relfilenode === filenode ? relation : undefined;
  }

  ownerOfToast({ oid }: Relation): Relation | undefined {
    return this.relations.get(this.#toastOwners.get(oid) ?? 0);
  }

  /** By position, dropped columns included. */
  attributesOf(relation: number): Attribute[] {
    const attributes = Array.from(this.#attributes.get(relation) ?? []);
    if (attributes.some((attribute) => !attribute)) throw new Undecodable("the catalog lacks a column");
    return attributes;
  }

  keyOf({ oid }: Relation): number[] {
    return this.#keys.get(oid) ?? [];
  }

  nameOf({ relnamespace, relname }: Relation): string {
    return `${this.namespaces.get(relnamespace) ?? relnamespace}.${relname}`;
  }

  spell({ atttypid, atttypmod }: Attribute): string {
    const type = this.types.get(atttypid);
    const quoted = [this.namespaces.get(type?.typnamespace ?? 0), type?.typname].map(
      (name = "") => `"${name.replaceAll('"', '""')}"`,
    );
    return this.#spellings.get(`${atttypid}/${atttypmod}`) ?? type?.spelled ?? quoted.join(".");
  }

  /** Reads a tuple of a followed catalog, by that catalog's own description of itself. */
  readRow(catalog: number, kind: RowKind, tuple: Buffer): CatalogRow {
    const attributes = this.attributesOf(catalog);
    const values = deform(
      tuple,
      attributes.map(({ attlen, attalign }) => storageOf(attlen, attalign)),
    );
    const fields = attributes.map(({ attname, atttypid }, i) => [attname, this.#field(atttypid, values[i] ?? null)]);
    return catalogRow(kind, { ...Object.fromEntries(fields), xmin: undefined });
  }

  undo(before: CatalogRow | undefined, after: CatalogRow | undefined): void {
    if (before) this.#put(before);
    else if (after?.kind === "class") this.relations.delete(after.row.oid);
    else if (after?.kind === "attribute" && after.row.attnum > 0) {
      this.#attributes.get(after.row.attrelid)?.splice(after.row.attnum - 1);
    }
  }

  /** What is deleted stays known, since rows are printed at the commit, when their type may be gone. */
  redo(before: CatalogRow | undefined, after: CatalogRow | undefined): void {
    // The survivor may have given the same id to something else.
    if (!before && after?.kind === "class") {
      this.#attributes.delete(after.row.oid);
      if (!this.#fromLoser) this.#keys.delete(after.row.oid);
    }
    if (!before && after?.kind === "type" && !this.#fromLoser) this.types.delete(after.row.oid);
    if (after) this.#put(after);
  }

  #put({ kind, row }: CatalogRow): void {
    this.version++;
    if (kind === "namespace") this.namespaces.set(row.oid, row.nspname);
    else if (kind === "enum") this.enumLabels.set(row.oid, row.enumlabel);
    else if (kind === "type") this.types.set(row.oid, { ...this.types.get(row.oid), ...row });
    else if (kind === "class") {
      // A core catalog's file is named outside pg_class, and only the snapshot has it.
      row.relfilenode ||= this.relations.get(row.oid)?.relfilenode ?? 0;
      this.relations.set(row.oid, row);
      this.#byFile.set(`${row.reltablespace || this.database.dattablespace}/${row.relfilenode}`, row.oid);
      this.#toastOwners.set(row.reltoastrelid, row.oid);
    } else if (row.attnum > 0) {
      const attributes = this.#attributes.get(row.attrelid) ?? [];
      attributes[row.attnum - 1] = row;
      this.#attributes.set(row.attrelid, attributes);
      if (row.spelled && !row.unverified) this.#spellings.set(`${row.atttypid}/${row.atttypmod}`, row.spelled);
    }
  }

  #field(type: number, value: Buffer | null): unknown {
    if (!value) return null;
    if (type === 16) return value[0] !== 0;
    if (type === 21) return value.readInt16LE(0);
    if (type === 23) return value.readInt32LE(0);
    if (type === 26) return value.readUInt32LE(0);
    if (type !== 18 && type !== 19) return value;
    const name = value.subarray(0, value.includes(0) ? value.indexOf(0) : value.length);
    if (this.database.encoding !== "UTF8" && !isAscii(name)) throw new Undecodable("a new name is not in UTF-8");
    return name.toString();
  }
}
