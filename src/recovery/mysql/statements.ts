import { createHash } from "node:crypto";
import { identifier, literal } from "../../engines/mysql/connect.ts";
import { comparableColumns } from "../columns.ts";
import type { Check, ReplayStep, Values } from "../dialect.ts";
import type { ColumnSet, Row, RowChange, Table, TableName } from "../engine-recovery.ts";
import { tableId } from "./catalog.ts";
import { codecOf } from "./values.ts";

export const TRANSACTION_MARK = "-- Transaction ";
/** Commits or rolls back, as the guards have decided. */
export const FINISH =
  "SET @finish = IF(@go, 'COMMIT', 'ROLLBACK'); PREPARE finish FROM @finish; EXECUTE finish; SET @go = @ready;";
const ONE_ROW = "; SET @go = @go AND ROW_COUNT() = 1;";

export const qualified = ({ schema, name }: TableName) => `${identifier(schema)}.${identifier(name)}`;

const types = new WeakMap<Table, Map<string, string>>();

export function typeOf(table: Table, column: string): string {
  const byName = types.get(table) ?? new Map(table.columns.map(({ name, type }) => [name, type]));
  types.set(table, byName);
  return byName.get(column) ?? "text CHARACTER SET utf8mb4";
}

function valueSql(type: string, text: string | null | undefined): string {
  return text == null ? "NULL" : codecOf(type).literal(text);
}

/** With `exact`, byte for byte; without, as an index compares. */
export function matching(columns: string[], columnTypes: string[], values: Values, exact: boolean): string {
  const conditions = columns.map((name, index) => {
    const [column, type, value] = [identifier(name), columnTypes[index] ?? "", values[index]];
    if (value == null) return `${column} IS NULL`;
    return exact ? codecOf(type).exactly(column, value) : `${column} = ${valueSql(type, value)}`;
  });
  return conditions.join(" AND ");
}

/** A variable's name has at most 64 characters, and a GTID can be longer. */
const doneVariable = (id: string) => `@done_${createHash("sha256").update(id).digest("hex").slice(0, 24)}`;

/** Each statement runs only while @go holds, and clears it unless it affects exactly one row. */
export function transactionSql({ transaction, receipt, dependsOn, checks }: ReplayStep): string {
  const { id, changes, continues } = transaction;
  const tables = new Map(changes.map(({ table }) => [tableId(table), table]));
  const applied = `EXISTS (SELECT 1 FROM splitguard.replayed WHERE receipt = ${literal(receipt)})`;
  const lines = [
    `${TRANSACTION_MARK}${id}`,
    `SET @already = ${applied}; SET @go = ${["@go", "NOT @already", ...dependsOn.map(doneVariable)].join(" AND ")};`,
    ...changes.map(changeSql),
    ...checks.flatMap((check) => checkSql(check, tables)),
  ];
  if (!continues) {
    const keep = `INSERT INTO splitguard.replayed (receipt) SELECT ${literal(receipt)} FROM DUAL WHERE @go${ONE_ROW}`;
    lines.push(keep, FINISH, `SET ${doneVariable(id)} = ${applied};`);
  }
  return `${lines.join("\n")}\n\n`;
}

function changeSql({ table, before, after }: RowChange): string {
  const target = qualified(table);
  const sql = (row: Row, column: string) => valueSql(typeOf(table, column), row[column]);
  if (!before) {
    const row = after ?? {};
    const columns = comparableColumns(table, row);
    const values = columns.map((column) => sql(row, column)).join(", ");
    return `INSERT INTO ${target} (${columns.map(identifier).join(", ")}) SELECT ${values} FROM DUAL WHERE @go${ONE_ROW}`;
  }
  const where = `WHERE @go AND ${guard(table, before)} LIMIT 1`;
  if (!after) return `DELETE FROM ${target} ${where}${ONE_ROW}`;
  const columns = comparableColumns(table, after);
  if (columns.every((column) => after[column] === before[column]))
    return `SELECT COUNT(*) > 0 INTO @go FROM ${target} ${where} FOR UPDATE;`;
  // A time that is not assigned could be moved by ON UPDATE CURRENT_TIMESTAMP.
  const assignments = columns
    .filter((column) => after[column] !== before[column] || /^(timestamp|datetime)/.test(typeOf(table, column)))
    .map((column) => `${identifier(column)} = ${sql(after, column)}`);
  return `UPDATE ${target} SET ${assignments.join(", ")} ${where}${ONE_ROW}`;
}

function guard(table: Table, before: Row): string {
  const on = (columns: string[], exact: boolean) =>
    matching(
      columns,
      columns.map((column) => typeOf(table, column)),
      columns.map((column) => before[column] ?? null),
      exact,
    );
  const others = comparableColumns(table, before).filter((column) => !table.key.includes(column));
  return [on(table.key, false), on(others, true)].filter(Boolean).join(" AND ");
}

/** The server checks unique indexes itself, and a row's guard finds it in a table without a key. */
function checkSql(check: Check, tables: Map<string, Table>): string[] {
  if (check.kind !== "parent-exists" && check.kind !== "no-orphans") return [];
  const { parent, child } = check.foreignKey;
  const count = (test: string, counted: ColumnSet, changed: ColumnSet) => {
    const table = tables.get(tableId(changed));
    const columnTypes = changed.columns.map((column) => (table ? typeOf(table, column) : ""));
    const where = matching(counted.columns, columnTypes, check.values, false);
    return `SET @found = NULL; SELECT COUNT(*) INTO @found FROM ${qualified(counted)} WHERE @go AND ${where} LOCK IN SHARE MODE; SET @go = @go AND @found ${test};`;
  };
  return [check.kind === "parent-exists" ? count("> 0", parent, child) : count("= 0", child, parent)];
}
