import type { Row, Table } from "./engine-recovery.ts";

const storedColumns = new WeakMap<Table, string[]>();

/** The columns of an image that are known, and that the server does not compute. One shared array when all are known. */
export function comparableColumns(table: Table, image: Row): string[] {
  let stored = storedColumns.get(table);
  if (!stored) {
    stored = table.columns.filter(({ generated }) => !generated).map(({ name }) => name);
    storedColumns.set(table, stored);
  }
  const known = (name: string) => Object.hasOwn(image, name);
  return stored.every(known) ? stored : stored.filter(known);
}
