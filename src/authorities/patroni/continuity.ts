import { z } from "zod";
import type { AuthorityMemory } from "../authority.ts";
import type { StoreAnswer } from "./store.ts";

const SAVE_INTERVAL_MS = 10_000;
const remembered = z.object({ identity: z.string(), revision: z.coerce.bigint(), upset: z.array(z.string()) });

/** The store's identity and the highest revision seen of it. */
export interface Mark {
  readonly identity: string;
  readonly revision: bigint;
}

/** Notices that the store was wiped, restored or replaced, also while splitguard was not running. */
export class Continuity {
  mark?: Mark;
  /** The scopes that had not settled when splitguard last ran. */
  readonly upsetBefore: readonly string[];
  readonly #memory: AuthorityMemory;
  #saved = { atMs: Number.NEGATIVE_INFINITY, upset: 0 };
  #epoch = 0;

  constructor(memory: AuthorityMemory) {
    this.#memory = memory;
    const before = remembered.safeParse(memory.recall()).data;
    this.mark = before;
    this.upsetBefore = before?.upset ?? [];
  }

  /**
   * Call before a read, and call the result with its answer. Concurrent answers may overtake each other, so each
   * is held only to what was known when it was asked. `stale` answers were asked before a break was found.
   */
  expect(): (answer: StoreAnswer) => "continuous" | "broken" | "stale" {
    const known = this.mark;
    const epoch = this.#epoch;
    return ({ identity, revision }) => {
      if (epoch !== this.#epoch) return "stale";
      const broken = known !== undefined && (identity !== known.identity || revision < known.revision);
      if (broken) this.#epoch++;
      if (broken || revision > (this.mark?.revision ?? -1n)) this.mark = { identity, revision };
      return broken ? "broken" : "continuous";
    };
  }

  save(upset: readonly string[], nowMs: number): void {
    if (!this.mark || (upset.length === this.#saved.upset && nowMs - this.#saved.atMs < SAVE_INTERVAL_MS)) return;
    this.#saved = { atMs: nowMs, upset: upset.length };
    this.#memory.remember({ identity: this.mark.identity, revision: String(this.mark.revision), upset });
  }
}
