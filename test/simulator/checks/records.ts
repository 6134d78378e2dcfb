import type { IncidentEvent } from "../../../src/core/incident.ts";
import type { Disk } from "../instance/journal.ts";
import type { Process } from "../instance/process.ts";
import type { Log, Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { World } from "../world/world.ts";
import { History } from "./history.ts";
import { Knowledge } from "./knowledge.ts";
import type { Invariant, Violation } from "./violation.ts";

/** How long an instance may go on acting after etcd last failed it. */
const CARRIES_ON_MS = 5100;

/** Something that a person told splitguard about a server. */
export interface Order {
  readonly kind: "approve" | "reject" | "fence" | "unfence" | "close";
  readonly server: Server;
  readonly journal: object;
  /** For an approval: the terms in which its plan may have been made. */
  readonly terms?: readonly string[];
  /** The person was told that it does not count. */
  refused?: boolean;
  /** When the command ended. */
  endedAtMs?: number;
}

export interface PlacedHold {
  /** Absent for the whole fleet. */
  readonly shard?: Shard;
  readonly process: Process;
  fromMs: number;
  /** Since when etcd has had it. */
  sharedAtMs?: number;
  untilMs: number;
}

/** What the checkers have written down of one schedule. */
export class Records {
  readonly world: World;
  readonly violations: Violation[] = [];
  /** How often each notable thing happened, to show that the schedules reach it. */
  readonly counts: Record<string, number> = {};
  readonly orders: Order[] = [];
  readonly holds: PlacedHold[] = [];
  /** By plan id. */
  readonly planTerms = new Map<string, readonly string[]>();
  /** The fences that nobody approved. */
  readonly automatic: { shard: Shard; server: Server; disk: Disk; process: Process; armed: boolean }[] = [];
  /** The events that people were told of. */
  readonly events: { id: string; event: IncidentEvent; process: Process; disk: Disk }[] = [];
  /** The addresses for which the shared etcd has had the intent of a fence. */
  readonly sharedIntents = new Set<string>();
  /** The plans that ended in the shared etcd before they began there, with its count of resets at the time. */
  readonly withdrawn = new Map<string, number>();
  /** When the shared etcd last failed each process. */
  readonly cutOffAtMs = new Map<Process, number>();
  commonsResetAtMs = Number.NEGATIVE_INFINITY;
  /** The logs of which a verified copy exists. */
  readonly evidence: Log[] = [];
  /** Until when some fault keeps splitguard from seeing or acting as it normally would. */
  hinderedUntilMs = Number.NEGATIVE_INFINITY;
  storeBroke = false;
  folderLost = false;
  readonly #histories = new Map<Shard, History>();
  readonly #knowledge = new Map<Process, Knowledge>();

  constructor(world: World) {
    this.world = world;
    for (const shard of world.shards) this.#histories.set(shard, new History(shard));
  }

  historyOf(shard: Shard): History {
    return this.#histories.get(shard) as History;
  }

  knowledgeOf(process: Process): Knowledge {
    const knowledge = this.#knowledge.get(process) ?? new Knowledge(this.world);
    this.#knowledge.set(process, knowledge);
    return knowledge;
  }

  /** Some instance has had to work from its own folder, so the instances may have known different things. */
  get drifted(): boolean {
    return this.cutOffAtMs.size > 0 || this.world.commons.resets > 0;
  }

  mayBeCutOff(process: Process): boolean {
    const troubleAtMs = Math.max(this.commonsResetAtMs, this.cutOffAtMs.get(process) ?? Number.NEGATIVE_INFINITY);
    return this.world.timeline.nowMs < troubleAtMs + CARRIES_ON_MS;
  }

  hinder(forMs: number): void {
    this.hinderedUntilMs = Math.max(this.hinderedUntilMs, this.world.timeline.nowMs + forMs);
  }

  count(what: string): void {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
  }

  violate(invariant: Invariant, message: string): void {
    const { timeline } = this.world;
    timeline.note("VIOLATION", `${invariant}: ${message}`);
    this.violations.push({ invariant, message });
    timeline.stop();
  }
}
