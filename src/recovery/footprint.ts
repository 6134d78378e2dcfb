import { comparableColumns } from "./columns.ts";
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
  was?: Keyed;
  becomes?: Keyed;
  /** It depends on whichever transaction last wrote one of these. */
  reads: string[];
  writes: string[];
  /** Why it can never be replayed. */
  obstacle?: string;
}

export interface Keyed {
  token: string;
  values: Values;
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
    const balance = new Balance();
    const rows = changes.map((change) => {
      const constraints = constraintsOf(change.table);
      const row: RowFootprint = {
        change,
        constraints,
        was: undefined,
        becomes: undefined,
        reads: [],
        writes: [],
        obstacle: undefined,
      };
      if (change.table.key.length > 0) this.#keyed(row);
      else this.#keyless(row, balance);
      if (constraints) this.#constrained(row, constraints, balance);
      return row;
    });
    return { rows, deltas: balance.deltas, checks: balance.checks() };
  }

  #keyed(row: RowFootprint): void {
    const { table, op, before, after } = row.change;
    const [from, to] = this.#ends("row", { schema: table.schema, name: table.name, columns: table.key }, before, after);
    if ((op !== "insert" && !from) || (op !== "delete" && !to)) row.obstacle = "its key is unknown";
    row.was = from;
    row.becomes = to;
    if (from) touch(row, from.token);
    if (to && to !== from) touch(row, to.token);
  }

  #keyless(row: RowFootprint, balance: Balance): void {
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
      touch(row, token);
      balance.move(row, token, -1);
      balance.require({ check: { kind: "rows-present", columns: set, values }, row, counted: set, token }, token, -1);
    }
    if (after) {
      const { token } = whole(before ? { ...before, ...after } : after);
      row.writes.push(token);
      balance.move(row, token, 1);
    }
  }

  #constrained(row: RowFootprint, constraints: Constraints, balance: Balance): void {
    const { table, op, before, after } = row.change;
    const move = (set: ColumnSet, exclusive: boolean) => {
      const [from, to] = this.#ends("count", set, before, after).map((end) =>
        end?.values.includes(null) ? undefined : end,
      );
      if (from === to) return {};
      if (from) balance.move(row, from.token, -1);
      if (to) balance.move(row, to.token, 1);
      for (const end of exclusive ? [from, to] : []) if (end) touch(row, end.token);
      return { from, to };
    };
    for (const index of constraints.unique) {
      if (!index.deferrable && sameColumns(index.columns, table.key)) continue;
      const counted = { schema: table.schema, name: table.name, columns: index.columns };
      const { to } = move(counted, true);
      if (!to) continue;
      const check = { kind: "unique", index, table: counted, values: to.values } as const;
      balance.require({ check, row, counted, token: to.token }, to.token, 1);
    }
    for (const foreignKey of constraints.references) {
      const { to } = move(foreignKey.child, false);
      if (!to) continue;
      const token = this.#token("count", foreignKey.parent, to.values);
      // Both sides may have given out one id: a child must not adopt the survivor's parent in place of its own.
      row.reads.push(token);
      const check = { kind: "parent-exists", foreignKey, values: to.values } as const;
      balance.require({ check, row, counted: foreignKey.parent, token }, to.token, 1);
    }
    for (const foreignKey of constraints.referencedBy) {
      const { from } = move(foreignKey.parent, true);
      if (!from) continue;
      const token = this.#token("count", foreignKey.child, from.values);
      const check = { kind: "no-orphans", foreignKey, values: from.values } as const;
      balance.require({ check, row, counted: foreignKey.child, token }, from.token, -1);
    }
    const untested = constraints.untested?.find((untested) => untested.op === op);
    if (untested) row.obstacle = `a replay cannot test ${untested.name}, and might break it`;
    const trigger = constraints.triggers.find((trigger) => trigger.op === op);
    if (trigger) row.obstacle = `${trigger.name} is enabled for replicas too, so a replay would fire it again`;
  }

  /** A row's values in these columns before and after a change: one and the same object if they are unchanged. */
  #ends(kind: "row" | "count", set: ColumnSet, before: Row | null, after: Row | null): (Keyed | undefined)[] {
    const was = valuesOf(before, set.columns);
    const now = valuesOf(after, set.columns, before);
    const from = was && { values: was, token: this.#token(kind, set, was) };
    if (now?.every((value, index) => value === was?.[index])) return [from, from];
    return [from, now && { values: now, token: this.#token(kind, set, now) }];
  }

  #token(kind: "row" | "whole" | "count", { schema, name, columns }: ColumnSet, values: Values): string {
    let prefix = this.#byColumns.get(columns);
    if (prefix === undefined) {
      const spelled = JSON.stringify([schema, name, columns]);
      prefix = this.#prefixes.get(spelled) ?? String(this.#prefixes.size);
      this.#prefixes.set(spelled, prefix);
      this.#byColumns.set(columns, prefix);
    }
    return kind[0] + prefix + JSON.stringify(values);
  }
}

/** A transaction's net effect. A requirement counts only if that moves its trigger in the given direction. */
class Balance {
  readonly deltas = new Map<string, number>();
  #candidates?: Map<string, { requirement: Requirement; trigger: string; direction: number }>;
  #row?: RowFootprint;
  #moved: string[] = [];

  /** Several constraints may cover the same columns, and a row still counts once. */
  move(row: RowFootprint, token: string, delta: number): void {
    if (row !== this.#row) [this.#row, this.#moved] = [row, []];
    const move = delta + token;
    if (this.#moved.includes(move)) return;
    this.#moved.push(move);
    this.deltas.set(token, (this.deltas.get(token) ?? 0) + delta);
  }

  require(requirement: Requirement, trigger: string, direction: number): void {
    const id = requirement.check.kind + trigger + requirement.token;
    this.#candidates ??= new Map();
    if (!this.#candidates.has(id)) this.#candidates.set(id, { requirement, trigger, direction });
  }

  checks(): Requirement[] {
    if (!this.#candidates) return [];
    return [...this.#candidates.values()]
      .filter(({ trigger, direction }) => (this.deltas.get(trigger) ?? 0) * direction > 0)
      .map(({ requirement }) => requirement);
  }
}

function touch(row: RowFootprint, token: string): void {
  row.reads.push(token);
  row.writes.push(token);
}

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
