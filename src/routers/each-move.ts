import { messageOf } from "../support/errors.ts";
import type { Move } from "./router.ts";

/** One at a time, and past any that fails. Resolves with the failures by route. */
export async function eachMove(moves: readonly Move[], make: (move: Move) => unknown): Promise<Map<string, string>> {
  const failures = new Map<string, string>();
  for (const move of moves) {
    try {
      await make(move);
    } catch (error) {
      failures.set(move.route, messageOf(error));
    }
  }
  return failures;
}
