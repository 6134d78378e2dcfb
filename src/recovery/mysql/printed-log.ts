import { closeSync, openSync, readSync } from "node:fs";
import type { Flavor } from "../../engines/mysql/connect.ts";
import { type Gtid, parseGtids } from "../../engines/mysql/gtid.ts";
import type { RowChange, TableName } from "../engine-recovery.ts";
import { RawRows } from "./raw-rows.ts";

/** Column number, from 1, to the value as the program printed it. */
export type PrintedImage = Map<number, string>;

export interface PrintedRow {
  table: TableName;
  op: RowChange["op"];
  before?: PrintedImage;
  after?: PrintedImage;
  raw: RawRows;
  /** The program printed something in it that is no value. */
  garbled?: boolean;
}

export type LogItem =
  /** `gtid` is absent for an anonymous transaction. */
  | { is: "begin"; gtid?: Gtid; position: number; at: string }
  | { is: "row"; row: PrintedRow }
  /** Its start, on one line, without the comments before it. */
  | { is: "statement"; text: string; database: string }
  | { is: "commit" }
  /** The server noted that it failed to log a change, or the events are out of order. */
  | { is: "damage"; position: number };

const HEADER = /^#(\d\d)(\d\d)(\d\d) +(\d+):(\d\d:\d\d) server id \d+ +end_log_pos (\d+) (?:CRC32 \w+ )?\s*(.*)/;
const ROW_START = /^### (INSERT INTO|UPDATE|DELETE FROM) `((?:[^`]|``)+)`\.`((?:[^`]|``)+)`$/;
const OPS = { I: "insert", U: "update", D: "delete" } as const;
/** What the program writes before a statement to restore its session. */
const SESSION_SETTING = /^(SET TIMESTAMP=|SET @@session\.|\/\*!\\C |\/\*M?!\d+ SET @@).*\/\*!\*\/;$/i;
const MAX_STATEMENT_CHARACTERS = 16 << 10;
const EVENT_LENGTH_OFFSET = 9;

const utf8 = (latin1: string) => Buffer.from(latin1, "latin1").toString();
const unquote = (name = "") => utf8(name).replaceAll("``", "`");

/** Where the event at `position` ends, by the length in its header. */
function endOfEvent(file: string, position: number): number {
  const [descriptor, length] = [openSync(file, "r"), Buffer.alloc(4)];
  try {
    readSync(descriptor, length, { position: position + EVENT_LENGTH_OFFSET });
    return (position + length.readUInt32LE()) % 2 ** 32;
  } finally {
    closeSync(descriptor);
  }
}

/** Reads the text that mysqlbinlog or mariadb-binlog prints for one file, line by line. */
export class PrintedLog {
  /** Cleared by the reader for a transaction whose rows it does not need. */
  wantsRows = true;
  readonly #flavor: Flavor;
  readonly #file: string;
  readonly #emit: (item: LogItem) => void;
  #position = 0;
  #at = "";
  #database = "";
  /** Set inside a statement, whose text may look like anything until the next event starts at `end`. */
  #statement?: { text: string; end: number };
  #raw: RawRows;
  #inBase64 = false;
  #compressed = false;
  #row?: PrintedRow;
  #image?: PrintedImage;
  #table?: { line: string; op: RowChange["op"]; name: TableName };

  constructor(flavor: Flavor, file: string, emit: (item: LogItem) => void) {
    this.#flavor = flavor;
    this.#file = file;
    this.#emit = emit;
    this.#raw = new RawRows(flavor, false);
  }

  line(line: string): void {
    if (this.#statement && !this.#endsStatement(line, this.#statement)) return;
    if (this.#inBase64) {
      this.#inBase64 = !line.startsWith("'");
      if (this.#inBase64 && this.wantsRows) this.#raw.add(line);
    } else if (line.startsWith("### ")) {
      if (this.wantsRows) this.#rowLine(line);
    } else {
      this.#endRow();
      this.#otherLine(line);
    }
  }

  #endsStatement(line: string, statement: { text: string; end: number }): boolean {
    const next = line.startsWith("# at ") ? Number(line.slice(5)) % 2 ** 32 : undefined;
    const last = /^(DELIMITER ;$|SET @@SESSION.GTID_NEXT= 'AUTOMATIC'|# End of compressed events)/.test(line);
    const closed = statement.text.endsWith("/*!*/; ");
    if (next === statement.end || (closed && statement.end === 0 && next !== undefined) || (closed && last)) {
      this.#statement = undefined;
      const text = utf8(statement.text).replace(/^(\s|\/\*(?!M?!).*?\*\/)+|\s*\/\*!\*\/; $/g, "");
      this.#emit(text === "COMMIT" ? { is: "commit" } : { is: "statement", text, database: this.#database });
      return true;
    }
    const database = statement.text === "" && /^use `(.*)`\/\*!\*\/;$/.exec(line)?.[1];
    if (database) this.#database = unquote(database);
    else if (statement.text !== "" || !SESSION_SETTING.test(line)) {
      const text = `${statement.text}${line} `;
      statement.text =
        text.length > MAX_STATEMENT_CHARACTERS ? text.slice(0, MAX_STATEMENT_CHARACTERS - 8) + text.slice(-8) : text;
    }
    return false;
  }

  #otherLine(line: string): void {
    if (line.startsWith("# at ")) {
      const position = Number(line.slice(5));
      if (position < this.#position) this.#emit({ is: "damage", position });
      this.#position = position;
    } else if (line === "BINLOG '" || line.startsWith("SET @binlog_fragment_")) {
      this.#inBase64 = true;
      this.#raw = new RawRows(this.#flavor, line === "BINLOG '" && !this.#compressed);
    } else if (line.startsWith("SET @@SESSION.GTID_NEXT= '") && !line.includes("AUTOMATIC")) {
      this.#begin(line.split("'")[1]);
    } else if (line.startsWith("#")) this.#header(line);
    else if (/^XA COMMIT .* ONE PHASE$/.test(line)) this.#emit({ is: "commit" });
  }

  #header(line: string): void {
    const [, year, month, day, hour = "", minutes, end, event] = HEADER.exec(line) ?? [];
    if (event === undefined) return;
    this.#at = `20${year}-${month}-${day}T${hour.padStart(2, "0")}:${minutes}Z`;
    if (/^(Query|Execute_load_query)/.test(event)) this.#statement = { text: "", end: this.#endOf(Number(end)) };
    else if (event.startsWith("Xid = ")) this.#emit({ is: "commit" });
    else if (/^GTID \d/.test(event)) this.#begin(event.split(/\s/)[1]);
    else if (/^(Incident|Unknown)/.test(event)) this.#emit({ is: "damage", position: this.#position });
    else if (/^\w+_compressed_rows/.test(event)) this.#compressed = true;
  }

  /** From 11.4, MariaDB leaves the end at 0 inside a transaction. MySQL does so only for compressed events. */
  #endOf(printed: number): number {
    return printed === 0 && this.#flavor === "mariadb" ? endOfEvent(this.#file, this.#position) : printed;
  }

  #begin(text = ""): void {
    const [[origin, intervals] = []] = parseGtids(text);
    const number = intervals?.[0]?.[1];
    const gtid = origin && number ? { origin, number } : undefined;
    this.#compressed = false;
    this.#emit({ is: "begin", gtid, position: this.#position, at: this.#at });
  }

  #rowLine(line: string): void {
    if (line.startsWith("###   @")) {
      const equals = line.indexOf("=");
      this.#image?.set(Number(line.slice(7, equals)), line.slice(equals + 1));
    } else if (this.#row && (line === "### WHERE" || line === "### SET")) {
      this.#image = new Map();
      this.#row[line === "### SET" ? "after" : "before"] = this.#image;
    } else if (this.#startsRow(line) && this.#table) {
      this.#endRow();
      this.#row = { table: this.#table.name, op: this.#table.op, raw: this.#raw };
    } else if (this.#row) this.#row.garbled = true;
    else this.#emit({ is: "damage", position: this.#position });
  }

  #startsRow(line: string): boolean {
    if (line === this.#table?.line) return true;
    const [, verb, schema, name] = ROW_START.exec(line) ?? [];
    if (!verb) return false;
    this.#table = {
      line,
      op: OPS[verb[0] as keyof typeof OPS],
      name: { schema: unquote(schema), name: unquote(name) },
    };
    return true;
  }

  #endRow(): void {
    if (this.#row) this.#emit({ is: "row", row: this.#row });
    this.#row = undefined;
    this.#image = undefined;
  }
}
