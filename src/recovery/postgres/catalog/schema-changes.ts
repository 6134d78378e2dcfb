import type { Gap } from "../../engine-recovery.ts";
import { STATISTICS_RELATIONS } from "../wal/survey.ts";
import type { Catalog, Relation } from "./catalog.ts";
import type { CatalogRow } from "./snapshot.ts";

const LARGE_OBJECTS = new Set(["pg_largeobject", "pg_largeobject_metadata"]);
/** What creating or dropping a temporary table also writes. */
const TABLE_PARTS = new Set(["pg_depend", "pg_shdepend", "pg_index", "pg_attrdef", "pg_constraint", "pg_sequence"]);
const TEMPORARY_SCHEMA = /^pg_(toast_)?temp_\d+$/;

/** Weakest first: a table is reported once, by the most that happened to it. */
const EVENTS = [
  { event: "altered", kind: "ddl" },
  { event: "truncated", kind: "truncate" },
  { event: "rewritten", kind: "rewrite" },
  { event: "created", kind: "ddl" },
  { event: "dropped", kind: "ddl" },
] as const;

export const materializedViewGap = (table: string): Gap => ({
  kind: "materialized-view",
  table,
  message: `the materialized view ${table} was refreshed or changed`,
});

/** Says in a DBA's terms what one transaction's catalog writes amount to. */
export class SchemaChanges {
  readonly #relations = new Map<number, { table: string; rank: number; relkind: string }>();
  readonly #catalogs = new Set<string>();
  /** The name that each dropped or renamed table had before the transaction. */
  readonly #vacated = new Map<number, string>();
  #temporary = false;

  note(catalog: Catalog, written: Relation, before?: CatalogRow, after?: CatalogRow): void {
    if (STATISTICS_RELATIONS.has(written.oid) || written.relkind === "t") return;
    const entry = after ?? before;
    if (entry?.kind === "class") {
      this.#noteClass(catalog, entry.row, before?.kind === "class" ? before.row : undefined, !after);
    } else if (entry?.kind === "attribute") {
      const owner = catalog.relations.get(entry.row.attrelid);
      if (owner) this.#add(catalog, owner, "altered");
      else this.#catalogs.add(written.relname);
    } else if (isTemporary(catalog, entry)) this.#temporary = true;
    else this.#catalogs.add(written.relname);
  }

  gaps(): Gap[] {
    const relations = [...this.#relations].map(([oid, known]) => ({ ...known, vacated: this.#vacated.get(oid) }));
    const tables = relations.filter(({ relkind }) => relkind !== "i");
    // Indexes come and go with their tables, so they are named only when nothing else is.
    const named = tables.length > 0 ? tables : relations;
    const gaps: Gap[] = named.map(({ table, rank, relkind, vacated }) => {
      if (relkind === "m") return materializedViewGap(table);
      const { event, kind } = EVENTS[rank] ?? EVENTS[0];
      return { kind, table, vacated, message: `${table} was ${event}` };
    });
    const others = [...this.#catalogs].filter(
      (name) => !LARGE_OBJECTS.has(name) && !(this.#temporary && TABLE_PARTS.has(name)),
    );
    if ([...this.#catalogs].some((name) => LARGE_OBJECTS.has(name))) {
      gaps.push({ kind: "large-object", message: "large objects were changed" });
    }
    if (gaps.length === 0 && others.length > 0) {
      gaps.push({ kind: "ddl", message: `a statement changed the catalogs ${others.sort().join(", ")}` });
    }
    return gaps;
  }

  #noteClass(catalog: Catalog, relation: Relation, before: Relation | undefined, deleted: boolean): void {
    const vacates = before && (deleted || catalog.nameOf(before) !== catalog.nameOf(relation));
    if (vacates && !this.#vacated.has(relation.oid)) this.#vacated.set(relation.oid, catalog.nameOf(before));
    const original = relation.relpersistence === "t" ? undefined : catalog.relations.get(relation.relrewrite);
    if (original) this.#add(catalog, original, "rewritten");
    else if (!before) this.#add(catalog, relation, "created");
    else if (deleted) this.#add(catalog, relation, "dropped");
    else if (before.relfilenode === relation.relfilenode || before.reltablespace !== relation.reltablespace) {
      this.#add(catalog, relation, "altered");
    } else if (relation.relkind === "r") this.#add(catalog, relation, "truncated");
    // An index in a new file is only a REINDEX.
    else if (relation.relkind !== "i") this.#add(catalog, relation, "altered");
  }

  #add(catalog: Catalog, relation: Relation, event: (typeof EVENTS)[number]["event"]): void {
    if (relation.relpersistence === "t") this.#temporary = true;
    const internal = relation.relrewrite !== 0 || catalog.namespaces.get(relation.relnamespace) === "pg_toast";
    if (relation.relpersistence === "t" || internal) return;
    const rank = EVENTS.findIndex((known) => known.event === event);
    const known = this.#relations.get(relation.oid);
    if (!known || known.rank < rank)
      this.#relations.set(relation.oid, { table: catalog.nameOf(relation), rank, relkind: relation.relkind });
  }
}

function isTemporary(catalog: Catalog, entry: CatalogRow | undefined): boolean {
  if (entry?.kind === "namespace") return TEMPORARY_SCHEMA.test(entry.row.nspname);
  return entry?.kind === "type" && TEMPORARY_SCHEMA.test(catalog.namespaces.get(entry.row.typnamespace) ?? "");
}
