import { type Judged, SAME, type Status, type Verdict } from "./classify.ts";
import type { ReplayOutcome } from "./dialect.ts";
import type { Gap, Row, RowChange, Table } from "./engine-recovery.ts";

export const OUTPUT_FORMAT = 1;
const MAX_GAPS = 1000;
const MAX_CONFLICTS_PER_TABLE = 25;
const MAX_CONFLICTS = 200;
const MAX_REASONS = 20;
const SHOWN_CHARACTERS = 300;

export type Counts = Record<Status | "total", number>;

/** summary.json. It holds no row value, except where a rehearsal quotes the server's error. */
export interface Summary {
  format: typeof OUTPUT_FORMAT;
  /** Every committed change in the log is accounted for. Conflicts do not make a result incomplete; gaps do. */
  complete: boolean;
  engine: string;
  cluster: string;
  incident?: string;
  loser: string;
  survivor?: string;
  /** The address that rows were compared with. Absent when they are `unchecked`. */
  compared_with?: string;
  created_at: string;
  fork?: string;
  commits: Record<string, number>;
  acknowledgement_unknown: boolean;
  first_commit_at?: string;
  last_commit_at?: string;
  transactions: Counts;
  rows: Counts;
  tables: TableSummary[];
  /** Why transactions are held back, with how many. */
  held_because: Record<string, number>;
  /** `same` transactions that were never replayed and hold an update. Both sides may have run `n = n + 1`. */
  coinciding: number;
  /** Uncompared rows of tables whose constraints the bundle lacks: their replay checks no foreign key, and moves no sequence. */
  unguarded_rows: number;
  gap_count: number;
  /** The first thousand. */
  gaps: Gap[];
  rehearsal?: ReplayOutcome | { error: string };
}

export interface TableSummary extends Counts, Record<RowChange["op"], number> {
  database: string;
  table: string;
  has_key: boolean;
}

/** A conflict as the report shows it, with long values cut. */
export interface Conflict {
  transaction: string;
  committedAt?: string;
  database: string;
  table: string;
  op: RowChange["op"];
  key: string[];
  reason?: string;
  columns: {
    name: string;
    before?: string | null;
    after?: string | null;
    survivor?: string | null;
    differs: boolean;
  }[];
  present: { before: boolean; after: boolean; survivor?: boolean };
}

const noCounts = (): Counts => ({ total: 0, clean: 0, same: 0, conflict: 0, held: 0, unchecked: 0 });

export class Tally {
  readonly conflicts: Conflict[] = [];
  readonly #transactions = noCounts();
  readonly #rows = noCounts();
  readonly #tables = new Map<string, TableSummary>();
  readonly #byLayout = new WeakMap<Table, TableSummary>();
  readonly #reasons = new Map<string, number>();
  readonly #gaps: Gap[] = [];
  #gapCount = 0;
  #unguarded = 0;
  #coinciding = 0;
  #coincides = false;
  #first: string | undefined;
  #last: string | undefined;

  gap(gap: Gap): void {
    if (this.#gapCount++ < MAX_GAPS) this.#gaps.push(gap);
  }

  add({ transaction, status, reason, rows }: Judged): void {
    const { id, database, committedAt } = transaction;
    this.#first ??= committedAt;
    this.#last = committedAt ?? this.#last;
    this.#coincides ||=
      status === "same" && reason === SAME.reason && rows.some(({ change }) => change.op === "update");
    if (!transaction.continues) {
      if (this.#coincides) this.#coinciding++;
      this.#coincides = false;
      count(this.#transactions, status);
      if (status === "held" && reason) this.#countReason(reason);
    }
    for (const { change, verdict, constraints } of rows) {
      if (verdict.status === "unchecked" && !constraints) this.#unguarded++;
      const table = this.#table(database, change);
      count(this.#rows, verdict.status);
      count(table, verdict.status);
      table[change.op]++;
      if (verdict.status !== "conflict" || table.conflict > MAX_CONFLICTS_PER_TABLE) continue;
      if (this.conflicts.length >= MAX_CONFLICTS) continue;
      this.conflicts.push({
        transaction: id,
        committedAt,
        database,
        table: table.table,
        ...sideBySide(change, verdict),
      });
    }
  }

  totals() {
    return {
      complete: this.#gapCount === 0,
      first_commit_at: this.#first,
      last_commit_at: this.#last,
      transactions: this.#transactions,
      rows: this.#rows,
      tables: [...this.#tables.values()].sort((left, right) => right.total - left.total),
      held_because: Object.fromEntries(this.#reasons),
      coinciding: this.#coinciding,
      unguarded_rows: this.#unguarded,
      gap_count: this.#gapCount,
      gaps: this.#gaps,
    } satisfies Partial<Summary>;
  }

  #countReason(reason: string): void {
    const kind = reason.startsWith("it depends on") ? "it depends on a transaction that is held back" : reason;
    const listed = this.#reasons.has(kind) || this.#reasons.size < MAX_REASONS ? kind : "other reasons";
    this.#reasons.set(listed, (this.#reasons.get(listed) ?? 0) + 1);
  }

  #table(database: string, { table }: RowChange): TableSummary {
    const known = this.#byLayout.get(table);
    if (known?.database === database) return known;
    const { schema, name, key } = table;
    const id = `${database}\0${schema}\0${name}`;
    let summary = this.#tables.get(id);
    if (!summary) {
      const ops = { insert: 0, update: 0, delete: 0 };
      summary = { database, table: `${schema}.${name}`, has_key: key.length > 0, ...ops, ...noCounts() };
      this.#tables.set(id, summary);
    }
    this.#byLayout.set(table, summary);
    return summary;
  }
}

function count(counts: Counts, status: Status): void {
  counts.total++;
  counts[status]++;
}

function sideBySide({ table, op, before, after }: RowChange, { reason, survivor }: Verdict) {
  const columns = table.columns.map(({ name }) => {
    const cell = (row: Row | null | undefined) => (row && Object.hasOwn(row, name) ? row[name] : undefined);
    const values = [cell(before), cell(after), cell(survivor)];
    const [was, lost, kept] = values.map((value) =>
      value && value.length > SHOWN_CHARACTERS ? `${Buffer.from(value.slice(0, SHOWN_CHARACTERS))}…` : value,
    );
    const differs = new Set(values.filter((value) => value !== undefined)).size > 1;
    return { name, before: was, after: lost, survivor: kept, differs };
  });
  const present = { before: !!before, after: !!after, survivor: survivor === undefined ? undefined : !!survivor };
  return { op, key: table.key, reason, columns, present };
}
