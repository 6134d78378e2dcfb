import { messageOf } from "../../../support/errors.ts";
import type { Gap, Row, RowChange } from "../../engine-recovery.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { Tape } from "../heap/tape.ts";
import { columnCount, deform, isExternal, isNull, type ToastChunks, tupleCursor, Undecodable } from "../heap/tuple.ts";
import type { Text } from "../text/containers.ts";
import { OutputFunctions } from "../text/output-functions.ts";
import { Printers } from "../text/printers.ts";
import type { ScratchServer } from "../text/scratch-server.ts";
import type { Change } from "./pending.ts";
import type { Layout, LayoutColumn } from "./targets.ts";

const HAS_EXTERNAL = 0x04;
const NONE: ReadonlySet<number> = new Set();

/** The transaction to which a row belongs. */
export interface RowContext {
  toast: ToastChunks;
  addGap(gap: Gap): void;
}

/** Turns tuples into rows. Values that need the scratch server are filled in by `finish`. */
export class RowPrinter {
  /** Stored bytes printed so far. */
  bytes = 0;
  readonly #server: ScratchServer;
  readonly #tape: Tape;
  readonly #printers = new Map<Catalog, Printers>();
  #waiting: { row: Row; layout: Layout; column: LayoutColumn; text: () => string; context: RowContext }[] = [];

  constructor(server: ScratchServer, tape: Tape) {
    this.#server = server;
    this.#tape = tape;
  }

  print(layout: Layout, change: Change, context: RowContext): RowChange | undefined {
    const { op } = change;
    const { name, table } = layout;
    const before = change.before ? this.#tape.read(change.before) : undefined;
    const after = change.after ? this.#tape.read(change.after) : undefined;
    if ((op !== "insert" && !before) || (op !== "delete" && !after)) {
      const message = `the log lacks an earlier version of a row of ${name}; was full_page_writes off?`;
      context.addGap({ kind: "missing-row", table: name, message });
      if (!after) return undefined;
    }
    try {
      const unchanged = before && after ? unchangedLargeValues(layout, before, after) : NONE;
      return {
        table,
        op,
        before: before ? this.#row(layout, before, unchanged, context) : op === "update" ? {} : null,
        after: after ? this.#row(layout, after, unchanged, context) : null,
      };
    } catch (error) {
      context.addGap({ kind: "undecodable", table: name, message: `${name}: ${messageOf(error)}` });
      return undefined;
    }
  }

  async finish(): Promise<void> {
    for (const { functions } of this.#printers.values()) await functions.run();
    for (const { row, layout, column, text, context } of this.#waiting) {
      try {
        row[column.attribute.attname] = text();
      } catch (error) {
        giveUp(row, layout, column, context, error);
      }
    }
    this.#waiting = [];
  }

  #printersOf({ catalog }: Layout): Printers {
    const printers = this.#printers.get(catalog) ?? new Printers(catalog, new OutputFunctions(this.#server, catalog));
    this.#printers.set(catalog, printers);
    return printers;
  }

  #row(layout: Layout, tuple: Buffer, unchanged: ReadonlySet<number>, context: RowContext): Row {
    const { columns } = layout;
    const stored = columnCount(tuple);
    if (stored > columns.length) throw new Undecodable("a row has more columns than its table");
    const row = { ...layout.blank };
    const cursor = tupleCursor(tuple);
    this.bytes += tuple.length;
    for (let i = 0; i < columns.length; i++) {
      const column = columns[i] as LayoutColumn;
      const { attribute } = column;
      const present = i < stored && !isNull(tuple, i);
      if (present) cursor.advance(column);
      try {
        if (attribute.unverified && i < stored) throw new Undecodable("it was altered where the bundle has no log");
        if (!column.shown || (i < stored && !present)) continue;
        if (attribute.unverified || (unchanged !== NONE && unchanged.has(i))) {
          delete row[attribute.attname];
          continue;
        }
        let text: Text | null;
        column.print ??= this.#printersOf(layout).of(attribute.atttypid).print;
        if (!present) text = this.#printersOf(layout).missingValue(attribute);
        else if (column.length < 0 && isExternal(tuple, cursor.start)) {
          const value = withLength(context.toast.take(cursor.value()));
          this.bytes += value.length;
          text = column.print(value, 0, value.length);
        } else text = column.print(tuple, cursor.start, cursor.end);
        if (typeof text === "function") this.#waiting.push({ row, layout, column, text, context });
        else row[attribute.attname] = text;
      } catch (error) {
        giveUp(row, layout, column, context, error);
      }
    }
    if (cursor.end !== tuple.length) throw new Undecodable("a row does not fit its table's columns");
    return row;
  }
}

function giveUp(row: Row, { name }: Layout, { attribute }: LayoutColumn, context: RowContext, error: unknown): void {
  delete row[attribute.attname];
  const message = `column ${attribute.attname} of ${name} is left out: ${messageOf(error)}`;
  context.addGap({ kind: "undecodable", table: name, message });
}

function withLength(content: Buffer): Buffer {
  const value = Buffer.concat([Buffer.alloc(4), content]);
  value.writeUInt32LE(value.length * 4);
  return value;
}

/** An update that leaves an out-of-line value alone logs only its pointer. */
function unchangedLargeValues({ columns }: Layout, before: Buffer, after: Buffer): ReadonlySet<number> {
  if (!((before[2] as number) & (after[2] as number) & HAS_EXTERNAL)) return NONE;
  const old = deform(before, columns);
  const same = deform(after, columns).flatMap((value, i) =>
    value && columns[i]?.length === -1 && isExternal(value, 0) && old[i]?.equals(value) ? [i] : [],
  );
  return new Set(same);
}
