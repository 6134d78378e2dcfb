import type { Rule } from "../../../src/core/incident.ts";

/** The ten safety rules, and what else is promised. */
export type Invariant =
  | Rule
  | "mode"
  | "loser-ends-fenced"
  | "leader-ends-unfenced"
  | "no-write-lost"
  | "one-acts"
  | "runs-once"
  | "converges"
  | "no-crash";

export interface Violation {
  readonly invariant: Invariant;
  readonly message: string;
}
