import type { Gap, Row, Table } from "../../engine-recovery.ts";
import { type Attribute, type Catalog, FIRST_USER_OID, type Relation, storageOf } from "../catalog/catalog.ts";
import { materializedViewGap } from "../catalog/schema-changes.ts";
import { type Storage, Undecodable } from "../heap/tuple.ts";
import { constraintsKey } from "../replay-catalog.ts";
import type { Print } from "../text/containers.ts";
import type { RelationFile } from "../wal/files.ts";

export interface LayoutColumn extends Storage {
  attribute: Attribute;
  /** False for dropped and virtual columns. */
  shown: boolean;
  print?: Print;
}

export interface Layout {
  kind: "table";
  catalog: Catalog;
  name: string;
  table: Table;
  columns: LayoutColumn[];
  /** Every shown column as null. Copying it gives all rows one shape, whatever the columns are called. */
  blank: Row;
}

/** What a write to a file means, given the catalog at that moment. */
export type Target =
  | Layout
  | { kind: "toast"; relation: number }
  | { kind: "catalog"; catalog: Catalog; relation: Relation }
  /** A rewrite's copies of existing rows. */
  | { kind: "copy" }
  | { kind: "gap"; gap: Gap };

export class Targets {
  readonly #list: Target[] = [];
  readonly #bySignature = new Map<string, number>();
  readonly #byFile = new Map<RelationFile, { version: number; index: number }>();

  at(index: number): Target {
    return this.#list[index] as Target;
  }

  indexOf(file: RelationFile, catalog: Catalog): number {
    const cached = this.#byFile.get(file);
    if (cached?.version === catalog.version) return cached.index;
    const target = resolve(file, catalog);
    const signature = JSON.stringify([catalog.database.oid, { ...target, catalog: undefined }]);
    const index = this.#bySignature.get(signature) ?? this.#list.push(target) - 1;
    this.#bySignature.set(signature, index);
    this.#byFile.set(file, { version: catalog.version, index });
    return index;
  }
}

function resolve(file: RelationFile, catalog: Catalog): Target {
  const relation = catalog.relationIn(file);
  const schema = relation && catalog.namespaces.get(relation.relnamespace);
  if (!relation || schema === undefined) {
    const message = `rows were written to file ${file.filenode}, which the saved catalog does not know`;
    return { kind: "gap", gap: { kind: "unknown-relation", message } };
  }
  const owner = relation.relkind === "t" ? (catalog.ownerOfToast(relation) ?? relation) : relation;
  if (owner.relrewrite) return { kind: "copy" };
  if (owner.oid < FIRST_USER_OID) return { kind: "catalog", catalog, relation };
  const table = catalog.nameOf(owner);
  if (owner.relkind === "m") return { kind: "gap", gap: materializedViewGap(table) };
  if (relation.relkind === "t") return { kind: "toast", relation: relation.oid };
  try {
    return layoutOf(catalog, relation, schema);
  } catch (error) {
    if (!(error instanceof Undecodable)) throw error;
    return { kind: "gap", gap: { kind: "undecodable", table, message: `${table}: ${error.message}` } };
  }
}

function layoutOf(catalog: Catalog, relation: Relation, schema: string): Layout {
  const attributes = catalog.attributesOf(relation.oid);
  const columns = attributes.map((attribute) => ({
    ...storageOf(attribute.attlen, attribute.attalign),
    attribute,
    shown: !attribute.attisdropped && attribute.attgenerated !== "v",
    print: undefined,
  }));
  const key = catalog.keyOf(relation).map((number) => attributes[number - 1]);
  const table: Table = {
    schema,
    name: relation.relname,
    key: key.every((column) => column && !column.attisdropped) ? key.map((column) => column?.attname ?? "") : [],
    columns: attributes
      .filter(({ attisdropped }) => !attisdropped)
      .map((column) => ({ name: column.attname, type: catalog.spell(column), generated: column.attgenerated !== "" })),
    constraints: catalog.constraints?.[constraintsKey(schema, relation.relname)],
  };
  const blank = Object.fromEntries(
    columns.filter(({ shown }) => shown).map(({ attribute }) => [attribute.attname, null]),
  );
  return { kind: "table", catalog, name: catalog.nameOf(relation), table, columns, blank };
}
