import { comparableColumns } from "./columns.ts";
import type { Check, ReplayStep } from "./dialect.ts";
import type { Constraints, LostTransaction, Row, RowChange, Table } from "./engine-recovery.ts";
import type { Footprint, Requirement, RowFootprint } from "./footprint.ts";
import type { SurvivorView } from "./survivor-view.ts";
import { TokenTable } from "./token-table.ts";

export const STATUSES = ["clean", "same", "conflict", "held", "unchecked"] as const;
export type Status = (typeof STATUSES)[number];

export interface Verdict {
  status: Status;
  reason?: string;
  /** What the survivor has instead, on a conflict over a keyed row. */
  survivor?: Row | null;
}

export interface JudgedRow {
  change: RowChange;
  verdict: Verdict;
  constraints?: Constraints;
}

/** A transaction, or one part of a large one, whose rows were each looked at alone. */
export interface Examined {
  transaction: LostTransaction;
  rows: JudgedRow[];
  checks: Check[];
  deltas: Footprint["deltas"];
}

export interface Judged extends Verdict, Pick<Examined, "transaction" | "rows"> {
  /** Present when it goes into replay.sql. */
  step?: ReplayStep;
}

const CLEAN: Verdict = { status: "clean" };
const UNCHECKED: Verdict = { status: "unchecked" };
export const SAME: Verdict = { status: "same", reason: "the survivor has the same result" };
const REPLAYED: Verdict = { status: "same", reason: "it was replayed before" };

export function receiptOf({ id, position, committedAt }: LostTransaction): string {
  return `${id} ${position} ${committedAt ?? "-"}`.replace(/[^ -~]/g, "?");
}

/**
 * Judges one database's transactions in commit order, against the survivor as the earlier ones will leave it.
 * It keeps no row images: once a row's last writer is replayed, the row is what its next writer saw.
 */
export class Classifier {
  readonly #tokens = new TokenTable();
  readonly #ids: string[] = [""];
  readonly #statuses: Status[] = ["same"];
  /** Of the transaction at hand: what it builds on, and its first row of each status. */
  #dependsOn = new Set<string>();
  #firsts: Partial<Record<Status, Verdict>> = {};
  #outcome = SAME;
  #continuing = false;

  untouched(token: string): boolean {
    return this.#tokens.writer(token) === 0;
  }

  examine(transaction: LostTransaction, footprint: Footprint, view: SurvivorView | undefined): Examined {
    const whole = !this.#continuing && !transaction.continues;
    if (!this.#continuing) {
      this.#ids.push(transaction.id);
      this.#dependsOn = new Set();
      this.#firsts = {};
    }
    this.#continuing = transaction.continues ?? false;
    const self = this.#ids.length - 1;
    const judged = new Map<RowFootprint, JudgedRow>();
    for (const row of footprint.rows) {
      const verdict = this.#blocked(row) ?? (view ? this.#compare(row, view) : UNCHECKED);
      judged.set(row, { change: row.change, verdict, constraints: row.constraints });
      for (const token of row.writes) this.#tokens.setWriter(token, self);
    }
    // One part alone may rightly break a constraint. Those of a large transaction are left to the replay's guards.
    for (const requirement of whole ? footprint.checks : []) {
      const row = judged.get(requirement.row);
      if (!view || row?.verdict !== CLEAN) continue;
      const { token } = requirement;
      const count = (view.counts.get(token) ?? 0) + this.#tokens.delta(token) + (footprint.deltas.get(token) ?? 0);
      const reason = violation(requirement, count);
      if (reason) row.verdict = { status: "conflict", reason };
    }
    const rows = [...judged.values()];
    for (const { verdict } of rows) this.#firsts[verdict.status] ??= verdict;
    if (!transaction.continues) {
      this.#outcome = overall(transaction, this.#firsts);
      this.#statuses[self] = this.#outcome.status;
    }
    return { transaction, rows, checks: footprint.checks.map(({ check }) => check), deltas: footprint.deltas };
  }

  /** Passes the verdict of the transaction that was examined last on to one of its parts. */
  settle({ transaction, rows, checks, deltas }: Examined): Judged {
    const { status, reason } = this.#outcome;
    if (status === "clean") for (const [token, delta] of deltas) this.#tokens.addDelta(token, delta);
    if (goesAhead(status)) {
      const step = { transaction, receipt: receiptOf(transaction), dependsOn: [...this.#dependsOn], checks };
      return { transaction, status, rows, step };
    }
    const held: Verdict = { status: "held", reason: status === "conflict" ? "its transaction has a conflict" : reason };
    for (const row of rows) if (goesAhead(row.verdict.status)) row.verdict = held;
    return { transaction, status, reason, rows };
  }

  #blocked({ reads, obstacle }: RowFootprint): Verdict | undefined {
    if (obstacle) return { status: "held", reason: obstacle };
    for (const token of reads) {
      const writer = this.#tokens.writer(token);
      const status = this.#statuses[writer];
      const id = this.#ids[writer] ?? "";
      if (goesAhead(status)) this.#dependsOn.add(id);
      if (status === "conflict" || status === "held") {
        return { status: "held", reason: `it depends on transaction ${id}, which is held back` };
      }
    }
    return undefined;
  }

  #compare({ change, was, becomes }: RowFootprint, { rows }: SurvivorView): Verdict {
    const { table, before, after } = change;
    const source = was && this.untouched(was.token) ? { row: rows.get(was.token) } : undefined;
    const moves = becomes && becomes.token !== was?.token;
    const occupant = moves && this.untouched(becomes.token) ? rows.get(becomes.token) : undefined;
    if (source && !matches(table, source.row, before)) {
      const done = after ? matches(table, moves ? occupant : source.row, after) : true;
      if (done && !(source.row && (moves || !after))) return SAME;
      const reason = source.row ? "the survivor changed this row too" : "the survivor no longer has this row";
      return { status: "conflict", reason, survivor: source.row ?? null };
    }
    if (!occupant) return CLEAN;
    if (!was && matches(table, occupant, after)) return SAME;
    return { status: "conflict", reason: "the survivor has another row under this key", survivor: occupant };
  }
}

function matches(table: Table, found: Row | undefined, image: Row | null): boolean {
  return !!found && !!image && comparableColumns(table, image).every((column) => found[column] === image[column]);
}

function violation({ check }: Requirement, count: number): string | undefined {
  switch (check.kind) {
    case "unique":
      return count > 1 ? `another row on the survivor has its value of ${check.index.name}` : undefined;
    case "parent-exists":
      return count < 1 ? `the survivor lacks the row that it refers to by ${check.foreignKey.name}` : undefined;
    case "no-orphans":
      return count > 0 ? `rows on the survivor still refer to it by ${check.foreignKey.name}` : undefined;
    case "rows-present":
      return count < 0 ? "the survivor has no such row, and the table has no key to find it by" : undefined;
  }
}

function overall({ incomplete }: LostTransaction, firsts: Partial<Record<Status, Verdict>>): Verdict {
  const { conflict, held, same, clean, unchecked } = firsts;
  if (incomplete) return { status: "held", reason: "part of its transaction is in a gap" };
  // Two transfers out of one account can leave equal balances: replaying only the other half would create money.
  const partial: Verdict | undefined = same &&
    clean && { status: "held", reason: "the survivor already has part of its transaction" };
  return conflict ?? held ?? partial ?? clean ?? unchecked ?? SAME;
}

function goesAhead(status: Status | undefined): boolean {
  return status === "clean" || status === "unchecked";
}

export function replayedBefore(transaction: LostTransaction): Judged {
  return { transaction, ...REPLAYED, rows: transaction.changes.map((change) => ({ change, verdict: REPLAYED })) };
}
