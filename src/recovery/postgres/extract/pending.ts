import type { Gap } from "../../engine-recovery.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { SchemaChanges } from "../catalog/schema-changes.ts";
import type { Operation } from "../heap/decoder.ts";
import type { Ref, Tape } from "../heap/tape.ts";

const OPERATIONS: Operation[] = ["insert", "update", "delete"];
const FIELDS = 4;
const CHANGES_PER_BLOCK = 2048;

/** `target` is an index into the list of targets. */
export type Change = { target: number; op: Operation; before: Ref; after: Ref };

/** A lost transaction whose rows are still tuples. Its list of changes lives on the tape, so it may be of any size. */
export class PendingTransaction {
  readonly xid: number;
  catalog?: Catalog;
  database = 0;
  schemaChanges?: SchemaChanges;
  gaps?: Map<string, Gap>;
  commitLsn = 0;
  committedMs = 0;
  readonly #tape: Tape;
  readonly #blocks: Ref[] = [];
  #latest: number[] = [];

  constructor(xid: number, tape: Tape) {
    this.xid = xid;
    this.#tape = tape;
  }

  add(target: number, op: Operation, before: Ref, after: Ref): void {
    if (this.#latest.push(target, OPERATIONS.indexOf(op), before, after) < FIELDS * CHANGES_PER_BLOCK) return;
    this.#blocks.push(this.#tape.writeNumbers(this.#latest));
    this.#latest = [];
  }

  addGap(gap: Gap): void {
    this.gaps ??= new Map();
    this.gaps.set(gap.message, gap);
  }

  *changes(): Generator<Change> {
    for (let block = 0; block <= this.#blocks.length; block++) {
      const ref = this.#blocks[block];
      const fields = ref ? this.#tape.readNumbers(ref) : this.#latest;
      for (let at = 0; at < fields.length; at += FIELDS) {
        const op = OPERATIONS[fields[at + 1] as number] as Operation;
        yield { target: fields[at] as number, op, before: fields[at + 2] as Ref, after: fields[at + 3] as Ref };
      }
    }
  }
}
