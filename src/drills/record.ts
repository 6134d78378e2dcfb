import type { Journal } from "../incidents/journal.ts";

export const DRILLS = "drills";

export const KINDS = ["switchover", "kill", "freeze", "partition"] as const;
export type Kind = (typeof KINDS)[number];

export const PHASES = ["detection", "promotion", "propagation", "client_recovery", "two_writers"] as const;
export type Phase = (typeof PHASES)[number];

/** One drill, as journalled and as served by the API. Times are ISO 8601. */
export interface Drill {
  id: string;
  kind: Kind;
  cluster: string;
  /** The primary that gets the fault, and the one that took over. */
  node?: string;
  successor?: string;
  actor: string;
  scheduled: boolean;
  instance: string;
  /** `aborted`: stopped early, so it says nothing of the cluster. `skipped`: scheduled, but the health check refused. */
  status: "running" | "passed" | "failed" | "aborted" | "skipped";
  started_at: string;
  /** When the fault's command was started. Phases count from here. */
  fault_at?: string;
  ended_at?: string;
  /** Past this, another instance may take the drill's own for dead. */
  deadline: string;
  abort_by?: string;
  /** Present for as long as the fault may be in place. */
  undo?: PendingUndo;
  /** One sentence for each step so far. */
  steps: string[];
  /** Why it did not pass. */
  problems: string[];
  /** What could not be measured is absent. */
  seconds: Partial<Record<Phase, number>>;
  writes?: { acknowledged: number; lost: number; lost_through_router: number };
  /** The former primary was seen following its successor again. */
  rejoined?: boolean;
}

export interface PendingUndo {
  command: string[];
  values: Record<string, string>;
  /** Set while the fault's command may still be running. An undo before this time does not count. */
  injecting_until?: string;
  error?: string;
}

/** Newest first. */
export function drillsIn(journal: Journal): Drill[] {
  return [...journal.all<Drill>(DRILLS).values()].sort((a, b) => (a.started_at < b.started_at ? 1 : -1));
}

export function amend(journal: Journal, id: string, change: (draft: Drill) => unknown): Promise<boolean> {
  return journal.update<Drill>(DRILLS, id, (current) => {
    const draft = structuredClone(current);
    if (draft) change(draft);
    return draft;
  });
}

export const isUnfinished = ({ status, undo }: Drill) => status === "running" || undo !== undefined;
export const ranToItsEnd = ({ status }: Drill) => status === "passed" || status === "failed";
