import { comparableColumns } from "../columns.ts";
import type { Check, ReplayStep, Values } from "../dialect.ts";
import type { Row, RowChange, Table } from "../engine-recovery.ts";
import { identifier, literal, qualified, relation } from "./replay-quote.ts";

export const CALL_TRANSACTION = "CALL pg_temp.replay(";

export const CALL_STAGE = "CALL pg_temp.stage(";

/** One call, whose statements must each affect exactly one row. */
export function transactionSql({ transaction, receipt, dependsOn, checks }: ReplayStep): string {
  const changes = transaction.changes.map(changeSql);
  const tests = checks.flatMap(checkSql);
  if (transaction.continues) return `${CALL_STAGE}${statementList(changes)}, ${statementList(tests)});\n\n`;
  const after = dependsOn.length > 0 ? `ARRAY[${dependsOn.map(literal).join(", ")}]` : "'{}'";
  const statements = statementList(changes.concat(tests));
  return `${CALL_TRANSACTION}${literal(transaction.id)}, ${literal(receipt)}, ${after}, ${statements});\n\n`;
}

function statementList(statements: string[]): string {
  return statements.length > 0 ? `ARRAY[\n  $$${statements.join("$$,\n  $$")}$$]` : "'{}'";
}

function changeSql({ table, before, after }: RowChange): string {
  if (!before) return insertSql(table, after ?? {});
  if (!after) return `DELETE FROM ${relation(table)} WHERE ${guard(table, before)}`;
  const assignments = comparableColumns(table, after)
    .filter((column) => after[column] !== before[column])
    .map((column) => `${identifier(column)} = ${literal(after[column])}`);
  return assignments.length > 0
    ? `UPDATE ${relation(table)} SET ${assignments.join(", ")} WHERE ${guard(table, before)}`
    : `SELECT FROM ${relation(table)} WHERE ${guard(table, before)} FOR SHARE`;
}

function insertSql(table: Table, row: Row): string {
  const columns = comparableColumns(table, row);
  if (columns.length === 0) return `INSERT INTO ${qualified(table)} DEFAULT VALUES`;
  const values = columns.map((column) => literal(row[column])).join(", ");
  return `INSERT INTO ${qualified(table)} (${columns.map(identifier).join(", ")}) OVERRIDING SYSTEM VALUE VALUES (${values})`;
}

/** The before-image is compared as text, since json, xml and geometric types have no equality. */
function guard(table: Table, before: Row): string {
  const columns = comparableColumns(table, before);
  const others = columns.filter((column) => !table.key.includes(column));
  const values = others.map((column) => literal(before[column]));
  const unchanged = `ROW(${others.map(identifier).join(", ")})::text = ROW(${values.join(", ")})::text`;
  if (table.key.length > 0) {
    const key = table.key.map((column) => before[column] ?? null);
    return others.length > 0 ? `${equal(table.key, key)} AND ${unchanged}` : equal(table.key, key);
  }
  // Any one of several identical rows will do, but rows that may differ in an unknown column must not be guessed at.
  const whole = table.columns.every(({ name, generated }) => generated || columns.includes(name));
  return whole ? `ctid = (SELECT ctid FROM ${relation(table)} WHERE ${unchanged} LIMIT 1)` : unchanged;
}

function checkSql(check: Check): string[] {
  switch (check.kind) {
    case "parent-exists": {
      const { parent } = check.foreignKey;
      return [`SELECT FROM ${relation(parent)} WHERE ${equal(parent.columns, check.values)} FOR KEY SHARE`];
    }
    case "no-orphans": {
      const { child } = check.foreignKey;
      return [`SELECT WHERE NOT EXISTS (SELECT FROM ${relation(child)} WHERE ${equal(child.columns, check.values)})`];
    }
    case "unique":
      return check.index.deferrable
        ? [`SELECT FROM ${relation(check.table)} WHERE ${equal(check.index.columns, check.values)}`]
        : [];
    case "rows-present":
      return [];
  }
}

function equal(columns: string[], values: Values): string {
  return columns.map((column, index) => equality(identifier(column), values[index])).join(" AND ");
}

/** A composite value cannot be read without its type. The CASE lends it the column's, and is gone before planning. */
function equality(column: string, value: string | null | undefined): string {
  return value?.startsWith("(")
    ? `${column} = CASE WHEN false THEN ${column} ELSE ${literal(value)} END`
    : `${column} = ${literal(value)}`;
}
