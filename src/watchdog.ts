import { IncidentBook } from "./incidents/book.ts";
import { Holds } from "./incidents/holds.ts";
import type { Journal } from "./incidents/journal.ts";
import { LookRequests } from "./incidents/look-requests.ts";
import { type ApprovalSettings, Plans } from "./incidents/plans.ts";
import { Fleet, type FleetLayout } from "./observe/fleet.ts";
import { ByHand } from "./playbooks/by-hand.ts";
import type { PlaybookContext } from "./playbooks/context.ts";
import { Runner } from "./playbooks/runner.ts";

export interface WatchdogPorts extends Omit<PlaybookContext, "fleet" | "book" | "plans" | "holds" | "requests"> {
  readonly layout: FleetLayout;
  readonly journal: Journal;
  approvals(): ApprovalSettings;
  /** At least 8 hex digits. */
  randomHex(): string;
}

export interface Watchdog extends PlaybookContext {
  readonly journal: Journal;
  readonly runner: Runner;
  readonly byHand: ByHand;
}

/** The observer, the journal and the runner, with no I/O of their own: `serve` and the simulator both run this. */
export function assembleWatchdog(ports: WatchdogPorts): Watchdog {
  const { layout, journal, clock, log } = ports;
  const fleet = new Fleet(layout, journal, clock, log);
  const book = new IncidentBook(journal, clock, log, ports.randomHex);
  const plans = new Plans(book, clock, ports.approvals, (cluster) => fleet.get(cluster)?.report?.leadership.term);
  const context = {
    ...ports,
    fleet,
    book,
    plans,
    holds: new Holds(journal, clock),
    requests: new LookRequests(journal),
  };
  const runner = new Runner(context);
  return { ...context, runner, byHand: new ByHand(context, runner) };
}
