import type { Check, Values } from "./dialect.ts";
import type { ColumnSet, Constraints, Row, RowChange, Table } from "./engine-recovery.ts";

/**
 * What a transaction touches, in tokens. A token stands for one row, or for all the rows of a table that have
 * certain values in certain columns.
 */
export interface Footprint {
  /** One for each change. */
  rows: RowFootprint[];
  /** How many rows it adds under each counted token. */
  deltas: Map<string, number>;
  checks: Requirement[];
}

export interface RowFootprint {
  change: RowChange;
  constraints?: Constraints;
  /** Absent for a table without a key. */
  was?: KeyedRow;
  becomes?: KeyedRow;
  /** It depends on whichever transaction last wrote one of these. */
  reads: string[];
  writes: string[];
  /** Why it can never be replayed. */
  obstacle?: string;
}

export interface KeyedRow {
  token: string;
  key: Values;
}

/** A check, with the count that decides it. */
export interface Requirement {
  check: Check;
  row: RowFootprint;
  counted: ColumnSet;
  token: string;
}

/** Works out the footprints of one database's transactions. */
export class Footprints {
  readonly #prefixes = new Map<string, string>();
  readonly #byColumns = new WeakMap<string[], string>();

  of(changes: RowChange[], constraintsOf: (table: Table) => Constraints | undefined): Footprint {
    const deltas = new Map<string, number>();
    // A requirement counts only if the transaction as a whole moves its trigger in the given direction.
    const candidates = new Map<string, Requirement & { trigger: string; direction: number }>();
    const rows = changes.map((change) => {
      const constraints = constraintsOf(change.table);
      const row: RowFootprint = { change, constraints, reads: [], writes: [] };
      const moved = new Map<string, number>();
      const require: Require = (check, counted, trigger, direction) => {
        const token = check.kind === "rows-present" ? trigger : this.#token("count", counted, check.values);
        const id = `${check.kind}${trigger}${token}`;
        if (!candidates.has(id)) candidates.set(id, { check, row, counted, token, trigger, direction });
      };
      if (change.table.key.length > 0) this.#keyed(row);
      else this.#keyless(row, moved, require);
      if (constraints) this.#constrained(row, constraints, moved, require);
      for (const [token, delta] of moved) deltas.set(token, (deltas.get(token) ?? 0) + delta);
      return row;
    });
    const checks = [...candidates.values()].filter(
      ({ trigger, direction }) => (deltas.get(trigger) ?? 0) * direction > 0,
    );
    return { rows, deltas, checks };
  }

  #keyed(row: RowFootprint): void {
    const { table, op, before, after } = row.change;
    const identify = (key: Values | undefined) =>
      key && { key, token: this.#token("row", { schema: table.schema, name: table.name, columns: table.key }, key) };
    row.was = identify(valuesOf(before, table.key));
    row.becomes = identify(valuesOf(after, table.key, before));
    if ((op !== "insert" && !row.was) || (op !== "delete" && !row.becomes)) row.obstacle = "its key is unknown";
    if (row.was) row.reads.push(row.was.token);
    if (row.becomes && row.becomes.token !== row.was?.token) row.reads.push(row.becomes.token);
    row.writes.push(...row.reads);
  }

  #keyless(row: RowFootprint, moved: Map<string, number>, require: Require): void {
    const { table, op, before, after } = row.change;
    const whole = (image: Row) => {
      const columns = comparableColumns(table, image);
      const set = { schema: table.schema, name: table.name, columns };
      const values = columns.map((column) => image[column] ?? null);
      return { set, values, token: this.#token("whole", set, values) };
    };
    if (op !== "insert" && Object.keys(before ?? {}).length === 0) row.obstacle = "its earlier values are unknown";
    if (before) {
      const { set, values, token } = whole(before);
      row.reads.push(token);
      row.writes.push(token);
      moved.set(token, -1);
      require({ kind: "rows-present", columns: set, values }, set, token, -1);
    }
    if (after) {
      const { token } = whole(before ? { ...before, ...after } : after);
      row.writes.push(token);
      moved.set(token, (moved.get(token) ?? 0) + 1);
    }
  }

  #constrained(row: RowFootprint, constraints: Constraints, moved: Map<string, number>, require: Require): void {
    const { table, op, before, after } = row.change;
    const move = (set: ColumnSet, exclusive: boolean) => {
      const [from, to] = [valuesOf(before, set.columns), valuesOf(after, set.columns, before)].map((values) =>
        values && !values.includes(null) ? { values, token: this.#token("count", set, values) } : undefined,
      );
      if (from?.token === to?.token) return {};
      if (from) moved.set(from.token, -1);
      if (to) moved.set(to.token, 1);
      for (const side of exclusive ? [from, to] : []) {
        if (side) row.reads.push(side.token);
        if (side) row.writes.push(side.token);
      }
      return { from, to };
    };
    for (const index of constraints.unique) {
      if (!index.deferrable && sameColumns(index.columns, table.key)) continue;
      const set = { schema: table.schema, name: table.name, columns: index.columns };
      const { to } = move(set, true);
      if (to) require({ kind: "unique", index, table, values: to.values }, set, to.token, 1);
    }
    for (const foreignKey of constraints.references) {
      const { to } = move(foreignKey.child, false);
      if (!to) continue;
      // Both sides may have given out one id: a child must not adopt the survivor's parent in place of its own.
      row.reads.push(this.#token("count", foreignKey.parent, to.values));
      require({ kind: "parent-exists", foreignKey, values: to.values }, foreignKey.parent, to.token, 1);
    }
    for (const foreignKey of constraints.referencedBy) {
      const { from } = move(foreignKey.parent, true);
      if (from) require({ kind: "no-orphans", foreignKey, values: from.values }, foreignKey.child, from.token, -1);
    }
    const trigger = constraints.triggers.find((trigger) => trigger.op === op);
    if (trigger) row.obstacle = `${trigger.name} is enabled for replicas too, so a replay would fire it again`;
  }

  #token(kind: "row" | "whole" | "count", { schema, name, columns }: ColumnSet, values: Values): string {
    let prefix = this.#byColumns.get(columns);
    if (prefix === undefined) {
      const spelled = JSON.stringify([schema, name, columns]);
      prefix = this.#prefixes.get(spelled) ?? String(this.#prefixes.size);
      this.#prefixes.set(spelled, prefix);
      if (kind !== "whole") this.#byColumns.set(columns, prefix);
    }
    return kind[0] + prefix + JSON.stringify(values);
  }
}

type Require = (check: Check, counted: ColumnSet, trigger: string, direction: number) => void;

/** Undefined when any of them is unknown. */
function valuesOf(row: Row | null, columns: string[], unchanged?: Row | null): Values | undefined {
  if (!row) return undefined;
  const values: Values = [];
  for (const column of columns) {
    const source = Object.hasOwn(row, column) ? row : unchanged;
    if (!source || !Object.hasOwn(source, column)) return undefined;
    values.push(source[column] ?? null);
  }
  return values;
}

function sameColumns(left: string[], right: string[]): boolean {
  return left.length === right.length && left.every((column) => right.includes(column));
}

/** The columns of an image that are known, and that the server does not compute. */
export function comparableColumns(table: Table, image: Row): string[] {
  const names: string[] = [];
  for (const { name, generated } of table.columns) if (!generated && Object.hasOwn(image, name)) names.push(name);
  return names;
}
