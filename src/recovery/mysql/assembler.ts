import { formatGtid, type GtidSet, includes } from "../../engines/mysql/gtid.ts";
import type { ExtractSink, LostTransaction } from "../engine-recovery.ts";
import type { Flaw, Layouts } from "./layouts.ts";
import type { LogItem } from "./printed-log.ts";

const PART_ROWS = 4000;
const PART_CHARACTERS = 8 << 20;

const BOOKKEEPING = /^(BEGIN$|SAVEPOINT |XA START )/i;
const XA = /^XA (END|COMMIT|ROLLBACK) (.*)/;
const CHANGES_ROWS = /^(INSERT|REPLACE|UPDATE|DELETE|LOAD|SELECT|DO|WITH|ROLLBACK)\b/i;
const NAME = "(`(?:[^`]|``)+`|[^\\s.`;/]+)";
const TRUNCATE = new RegExp(`^TRUNCATE\\s+(?:TABLE\\s+)?(?:${NAME}\\s*\\.\\s*)?${NAME}`, "i");

interface Open {
  transaction: LostTransaction;
  characters: number;
  /** What was reported of it already. */
  flaws: Set<string>;
  /** Some of its rows were passed on already. */
  inParts?: boolean;
  /** Set for an XA transaction, whose outcome is logged later, under another GTID. */
  xid?: string;
}

/** Gathers the items of a log into its errant transactions. */
export class Assembler {
  /** The errant transactions that were met, by origin. */
  readonly seen = new Map<string, number[]>();
  readonly #prepared = new Map<string | undefined, Open>();
  #ordinal = 0;
  #open?: Open;

  constructor(
    private readonly errant: GtidSet,
    private readonly layouts: Layouts,
    private readonly sink: ExtractSink,
  ) {}

  get isOpen(): boolean {
    return this.#open !== undefined;
  }

  async take(item: LogItem, file: string): Promise<void> {
    if (item.is === "begin") return this.#begin(item, file);
    const open = this.#open;
    if (item.is === "damage") {
      const flaw = { kind: "corrupt-log", message: `${file} has a missing or unknown event at ${item.position}` };
      return open ? this.#flaw(open, flaw) : this.sink.gap(flaw);
    }
    if (!open) return;
    if (item.is === "commit") return this.#emit(open, false);
    if (item.is === "statement") return this.#statement(open, item);
    if (open.transaction.changes.length >= PART_ROWS || open.characters >= PART_CHARACTERS)
      await this.#emit(open, true);
    open.transaction.changes.push(this.layouts.decode(item.row, this.#ordinal, (flaw) => this.#flaw(open, flaw)));
    for (const image of [item.row.before, item.row.after])
      for (const printed of image?.values() ?? []) open.characters += printed.length;
  }

  /** DDL ends without a commit, and has been reported. Apart from XA, anything else that does was cut short. */
  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    if (!open) return;
    if (open.xid && !open.inParts) return void this.#prepared.set(open.xid, open);
    if (open.xid) this.#flaw(open, { kind: "xa", message: "it is an XA transaction that is too large to follow" });
    if (open.flaws.size === 0) this.#flaw(open, { kind: "corrupt-log", message: "the log ends before its commit" });
    await this.#emit(open, false);
  }

  /** After the last log. */
  async finish(): Promise<void> {
    for (const open of this.#prepared.values()) {
      this.#flaw(open, { kind: "xa", message: "it was prepared, and the log holds neither its commit nor a rollback" });
      await this.#emit(open, false);
    }
  }

  async #statement(open: Open, { text, database }: Extract<LogItem, { is: "statement" }>): Promise<void> {
    const [, step, xid] = XA.exec(text) ?? [];
    const prepared = this.#prepared.get(xid);
    if (step === "END") open.xid = xid;
    else if (prepared) {
      this.#prepared.delete(xid);
      this.#open = undefined;
      if (step === "COMMIT") await this.#emit(prepared, false);
    } else if (!BOOKKEEPING.test(text)) this.#flaw(open, flawOf(text, database));
  }

  async #begin({ gtid, position, at }: Extract<LogItem, { is: "begin" }>, file: string): Promise<void> {
    await this.close();
    this.#ordinal++;
    if (!gtid || !includes(this.errant, gtid)) return;
    if (!this.seen.get(gtid.origin)?.push(gtid.number)) this.seen.set(gtid.origin, [gtid.number]);
    const transaction = {
      id: formatGtid(gtid),
      // One transaction can span databases, so they are all judged together.
      database: "",
      position: `${file}:${position}`,
      committedAt: at,
      incomplete: false,
      changes: [],
    };
    this.#open = { transaction, characters: 0, flaws: new Set() };
  }

  #flaw({ transaction, flaws }: Open, flaw: Flaw): void {
    transaction.incomplete = true;
    if (flaws.has(flaw.message)) return;
    flaws.add(flaw.message);
    this.sink.gap({ ...flaw, transaction: transaction.id, database: "" });
  }

  #emit(open: Open, continues: boolean): Promise<void> {
    const { transaction } = open;
    this.#open = continues
      ? Object.assign(open, { transaction: { ...transaction, changes: [] }, characters: 0, inParts: true })
      : undefined;
    return this.sink.transaction(continues ? { ...transaction, continues } : transaction);
  }
}

/** Names the kind of statement and never quotes it, as it may hold values or a password. */
function flawOf(text: string, database: string): Flaw {
  const verb = /^\w+/.exec(text)?.[0].toUpperCase() ?? "a statement";
  const [, schema = database, name] = TRUNCATE.exec(text) ?? [];
  if (name) {
    const table = [schema, name].map((part) => part.replace(/^`|`$/g, "").replaceAll("``", "`")).join(".");
    return { kind: "truncate", message: `${table} was truncated, and the log does not hold its rows`, table };
  }
  if (verb === "XA")
    return {
      kind: "xa",
      message: "it ends an XA transaction that the survivor may still hold prepared; see XA RECOVER",
    };
  return CHANGES_ROWS.test(text)
    ? { kind: "statement-format", message: `${verb} was logged as a statement, so its rows are not known` }
    : { kind: "ddl", message: `${verb} is in the binlog, and is not replayed` };
}
