import type { Survivor, Values } from "./dialect.ts";
import type { ColumnSet, Row, Table } from "./engine-recovery.ts";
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
  const tuples = new Map<string, { set: ColumnSet; exact: boolean; asked: Map<string, Values> }>();
  for (const { rows, checks } of footprints) {
    for (const { change, was, becomes, obstacle } of rows) {
      for (const side of obstacle ? [] : [was, becomes]) {
        if (!side || !wanted(side.token)) continue;
        keys.set(change.table, (keys.get(change.table) ?? new Map()).set(side.token, side.values));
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

async function fill<T>(found: Map<string, T>, asked: Map<string, Values>, ask: (chunk: Values[]) => Promise<T[]>) {
  const tokens = [...asked.keys()];
  const tuples = [...asked.values()];
  for (let start = 0; start < tuples.length; start += TUPLES_PER_QUERY) {
    const answers = await ask(tuples.slice(start, start + TUPLES_PER_QUERY));
    for (const [index, answer] of answers.entries()) found.set(tokens[start + index] ?? "", answer);
  }
}
