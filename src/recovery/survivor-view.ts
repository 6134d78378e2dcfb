import type { Survivor, Values } from "./dialect.ts";
import type { ColumnSet, Row, RowChange, Table } from "./engine-recovery.ts";
import type { Footprint } from "./footprint.ts";

const TUPLES_PER_QUERY = 5000;

/** The survivor's rows and counts under the tokens of one batch. */
export interface SurvivorView {
  rows: Map<string, Row | undefined>;
  counts: Map<string, number>;
}

/** Asks once per table and constraint, not once per row. `wanted` leaves out what earlier batches settled. */
export async function lookUp(
  survivor: Survivor,
  database: string,
  footprints: Footprint[],
  wanted: (rowToken: string) => boolean,
): Promise<SurvivorView> {
  const keys = new Map<Table, Map<string, Values>>();
  const seen = new Set<string>();
  const narrowed = new Map<string, Table>();
  const tuples = new Map<string, { set: ColumnSet; exact: boolean; asked: Map<string, Values> }>();
  for (const { rows, checks } of footprints) {
    for (const { change, was, becomes, obstacle } of rows) {
      for (const side of obstacle ? [] : [was, becomes]) {
        // Only the first change to a row is compared with the survivor.
        if (!side || !wanted(side.token) || seen.has(side.token)) continue;
        seen.add(side.token);
        const table = withKnownColumns(change, narrowed);
        keys.set(table, (keys.get(table) ?? new Map()).set(side.token, side.values));
      }
    }
    for (const { check, counted, token, row } of checks) {
      if (row.obstacle) continue;
      const name = token.slice(0, token.indexOf("["));
      const group = tuples.get(name) ?? { set: counted, exact: check.kind === "rows-present", asked: new Map() };
      tuples.set(name, group);
      group.asked.set(token, check.values);
    }
  }
  const view: SurvivorView = { rows: new Map(), counts: new Map() };
  for (const [table, asked] of keys) await fill(view.rows, asked, (chunk) => survivor.rows(database, table, chunk));
  for (const { set, exact, asked } of tuples.values()) {
    await fill(view.counts, asked, (chunk) => survivor.count(database, set, chunk, exact));
  }
  return view;
}

/** The log leaves out large values that did not change, and fetching them would take memory without bound. */
function withKnownColumns({ table, before, after }: RowChange, narrowed: Map<string, Table>): Table {
  const known = ({ name }: { name: string }) => Object.hasOwn(before ?? {}, name) || Object.hasOwn(after ?? {}, name);
  if (table.columns.every(known)) return table;
  const columns = table.columns.filter(known);
  const id = JSON.stringify([table.schema, table.name, table.key, columns]);
  const narrow = narrowed.get(id) ?? { ...table, columns };
  narrowed.set(id, narrow);
  return narrow;
}

async function fill<T>(found: Map<string, T>, asked: Map<string, Values>, ask: (chunk: Values[]) => Promise<T[]>) {
  const tokens = [...asked.keys()];
  const tuples = [...asked.values()];
  for (let start = 0; start < tuples.length; start += TUPLES_PER_QUERY) {
    const answers = await ask(tuples.slice(start, start + TUPLES_PER_QUERY));
    for (const [index, answer] of answers.entries()) found.set(tokens[start + index] ?? "", answer);
  }
}
