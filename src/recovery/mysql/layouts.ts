import type { Gap, Row, RowChange, Table, TableName } from "../engine-recovery.ts";
import { type CatalogTable, tableId } from "./catalog.ts";
import type { PrintedImage, PrintedRow } from "./printed-log.ts";
import { Unreadable } from "./raw-rows.ts";
import { codecOf } from "./values.ts";

export type Flaw = Pick<Gap, "kind" | "message" | "table">;

/** Anything may stand between the two words: gh-ost puts a comment there. */
const mayChangeLayout = (text: string) => /\b(ALTER|RENAME|CREATE|DROP)\b/i.test(text) && /\bTABLES?\b/i.test(text);

/** Turns printed rows into named ones, by the loser's catalog as it was when the log was copied. */
export class Layouts {
  readonly #tables: Map<string, CatalogTable>;
  readonly #statements: { ordinal: number; text: string }[] = [];
  /** By table, the last transaction that may have changed its layout. */
  readonly #changedAt = new Map<string, number>();
  readonly #unknown = new Map<string, Table>();

  constructor(catalog: CatalogTable[]) {
    this.#tables = new Map(catalog.map((table) => [tableId(table), table]));
  }

  /** To be told of every statement in the log before any row is decoded. */
  noteStatement(ordinal: number, text: string): void {
    if (mayChangeLayout(text)) this.#statements.push({ ordinal, text: text.toLowerCase() });
  }

  /** A value that is not certain is left out, and reported to `flawed`. */
  decode(row: PrintedRow, ordinal: number, flawed: (flaw: Flaw) => void): RowChange {
    const { op, before, after, raw } = row;
    const name = `${row.table.schema}.${row.table.name}`;
    const flaw = (kind: string, message: string) => flawed({ kind, message, table: name });
    const table = this.#tables.get(tableId(row.table));
    const fits = (image?: PrintedImage) => [...(image?.keys() ?? [])].every((place) => table?.columns[place - 1]);
    if (!table || this.#lastChange(row.table) > ordinal || !fits(before) || !fits(after)) {
      flaw("unknown-layout", `the layout that ${name} had then is not known, so its values are given as printed`);
      return { table: this.#withoutLayout(row.table), op, before: asPrinted(before), after: asPrinted(after) };
    }
    if (!table.transactional) flaw("non-transactional", `${name} cannot roll back, so it is not replayed`);
    if (row.garbled) flaw("unreadable-value", `the binlog program could not print all of a row of ${name}`);

    const decodeImage = (image: PrintedImage | undefined) => {
      if (!image) return null;
      const values: [string, string | null][] = [];
      for (const [index, { name: column, type, generated }] of table.columns.entries()) {
        const printed = image.get(index + 1);
        try {
          if (printed !== undefined)
            values.push([column, printed === "NULL" ? null : codecOf(type).fromLog(printed, raw)]);
          else if (!generated) flaw("minimal-row-image", `the log lacks columns of ${name}; is binlog_row_image FULL?`);
        } catch (error) {
          if (!(error instanceof Unreadable)) throw error;
          if (!generated) flaw("unreadable-value", `the binlog program does not print ${name}.${column} exactly`);
        }
      }
      return Object.fromEntries(values);
    };
    return { table, op, before: decodeImage(before), after: decodeImage(after) };
  }

  #lastChange(table: TableName): number {
    let ordinal = this.#changedAt.get(tableId(table));
    if (ordinal === undefined) {
      const word = new RegExp(`(?<![\\w$])${table.name.toLowerCase().replace(/[^\w\s]/g, ".{1,2}")}(?![\\w$])`);
      ordinal = this.#statements.findLast(({ text }) => word.test(text))?.ordinal ?? 0;
      this.#changedAt.set(tableId(table), ordinal);
    }
    return ordinal;
  }

  #withoutLayout(name: TableName): Table {
    const table = this.#unknown.get(tableId(name)) ?? { ...name, key: [], columns: [] };
    this.#unknown.set(tableId(name), table);
    return table;
  }
}

function asPrinted(image: PrintedImage | undefined): Row | null {
  const text = (printed: string) => (printed === "NULL" ? null : Buffer.from(printed.trim(), "latin1").toString());
  return image ? Object.fromEntries([...image].map(([place, printed]) => [`@${place}`, text(printed)])) : null;
}
