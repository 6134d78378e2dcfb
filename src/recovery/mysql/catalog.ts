import { z } from "zod";
import { literal, type Session, type TextRow } from "../../engines/mysql/connect.ts";
import type { Constraints, ForeignKey, Table, TableName } from "../engine-recovery.ts";

const columnSet = z.object({ schema: z.string(), name: z.string(), columns: z.array(z.string()) });
const foreignKeys = z.array(z.object({ name: z.string(), child: columnSet, parent: columnSet }));

/** As stored in a bundle. */
export const catalogSchema = z.array(
  z.object({
    schema: z.string(),
    name: z.string(),
    /** A change to it can be rolled back. */
    transactional: z.boolean(),
    key: z.array(z.string()),
    columns: z.array(z.object({ name: z.string(), type: z.string(), generated: z.boolean() })),
    constraints: z.object({
      unique: z.array(z.object({ name: z.string(), columns: z.array(z.string()), deferrable: z.boolean() })),
      references: foreignKeys,
      referencedBy: foreignKeys,
      sequences: z.tuple([]),
      triggers: z.array(z.object({ name: z.string(), op: z.enum(["insert", "update", "delete"]) })),
    }),
  }),
);

export type CatalogTable = Table & { transactional: boolean; constraints: Constraints };

export const tableId = ({ schema, name }: TableName) => `${schema}\0${name}`;

function groupBy(rows: TextRow[], keyOf: (row: TextRow) => string): Map<string, TextRow[]> {
  const groups = new Map<string, TextRow[]>();
  for (const row of rows) if (!groups.get(keyOf(row))?.push(row)) groups.set(keyOf(row), [row]);
  return groups;
}

const byTable = (rows: TextRow[]) => groupBy(rows, ({ s, t }) => `${s}\0${t}`);
const listOf = (rows: TextRow[], field: string) => rows.map((row) => row[field] ?? "");

/** The layouts of the application's tables, or of `only` one. The log itself names neither columns nor keys. */
export async function readCatalog(session: Session, only?: TableName): Promise<CatalogTable[]> {
  const scope = (schema: string, name: string) =>
    only
      ? `${schema} = ${literal(only.schema)} AND ${name} = ${literal(only.name)}`
      : `${schema} NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')`;
  const own = scope("TABLE_SCHEMA", "TABLE_NAME");
  const [tables = [], columns = [], indexes = [], links = [], triggers = []] = await session.batch(`
    SELECT TABLE_SCHEMA s, TABLE_NAME t, ENGINE e FROM information_schema.TABLES WHERE ${own} AND TABLE_TYPE = 'BASE TABLE';
    SELECT TABLE_SCHEMA s, TABLE_NAME t, COLUMN_NAME c, COLUMN_TYPE y, CHARACTER_SET_NAME h, EXTRA x, IS_NULLABLE n
      FROM information_schema.COLUMNS WHERE ${own} ORDER BY ORDINAL_POSITION;
    SELECT TABLE_SCHEMA s, TABLE_NAME t, INDEX_NAME i, COLUMN_NAME c
      FROM information_schema.STATISTICS WHERE ${own} AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX, INDEX_NAME;
    SELECT TABLE_SCHEMA s, TABLE_NAME t, CONSTRAINT_NAME i, COLUMN_NAME c, REFERENCED_TABLE_SCHEMA ps,
        REFERENCED_TABLE_NAME pt, REFERENCED_COLUMN_NAME pc
      FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL
        AND (${own} OR ${scope("REFERENCED_TABLE_SCHEMA", "REFERENCED_TABLE_NAME")}) ORDER BY ORDINAL_POSITION;
    SELECT EVENT_OBJECT_SCHEMA s, EVENT_OBJECT_TABLE t, TRIGGER_NAME i, LOWER(EVENT_MANIPULATION) o
      FROM information_schema.TRIGGERS WHERE ${scope("EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE")}`);
  const of = {
    columns: byTable(columns),
    indexes: byTable(indexes),
    triggers: byTable(triggers),
    children: byTable(links),
    parents: groupBy(links, ({ ps, pt }) => `${ps}\0${pt}`),
  };
  return tables.map(({ s, t, e }) => {
    const table = { schema: s ?? "", name: t ?? "" };
    const id = tableId(table);
    const fields = of.columns.get(id) ?? [];
    const unique = [...groupBy(of.indexes.get(id) ?? [], ({ i }) => i ?? "")]
      .map(([name, parts]) => ({ name, columns: listOf(parts, "c"), deferrable: false }))
      .filter((index) => !index.columns.includes(""));
    const required = listOf(
      fields.filter(({ n, x }) => n === "NO" && !isGenerated(x)),
      "c",
    );
    const keys = unique.filter((index) => index.columns.every((column) => required.includes(column)));
    return {
      ...table,
      transactional: /^(InnoDB|RocksDB)$/i.test(e ?? ""),
      key: (keys.find(({ name }) => name === "PRIMARY") ?? keys[0])?.columns ?? [],
      columns: fields.map(({ c, y, h, x }) => ({
        name: c ?? "",
        type: h ? `${y} CHARACTER SET ${h}` : (y ?? ""),
        generated: isGenerated(x),
      })),
      constraints: {
        unique,
        references: foreignKeysIn(of.children.get(id)),
        referencedBy: foreignKeysIn(of.parents.get(id)),
        // AUTO_INCREMENT follows the values that are inserted.
        sequences: [],
        triggers: (of.triggers.get(id) ?? []).map(({ i, o }) => ({
          name: `the trigger ${i}`,
          op: o as Constraints["triggers"][number]["op"],
        })),
      },
    };
  });
}

const isGenerated = (extra: string | null | undefined) => /(VIRTUAL|STORED) GENERATED/.test(extra ?? "");

function foreignKeysIn(rows: TextRow[] = []): ForeignKey[] {
  return [...groupBy(rows, ({ s, t, i }) => `${s}\0${t}\0${i}`).values()].map((parts) => {
    const first = (field: string) => parts[0]?.[field] ?? "";
    return {
      name: first("i"),
      child: { schema: first("s"), name: first("t"), columns: listOf(parts, "c") },
      parent: { schema: first("ps"), name: first("pt"), columns: listOf(parts, "pc") },
    };
  });
}
