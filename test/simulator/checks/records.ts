import type { Disk } from "../instance/journal.ts";
import type { Process } from "../instance/process.ts";
import type { Log, Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { World } from "../world/world.ts";
import { History } from "./history.ts";
import { Knowledge } from "./knowledge.ts";
import type { Invariant, Violation } from "./violation.ts";

/** Something that a person told splitguard about a server. */
export interface Order {
  readonly kind: "approve" | "reject" | "fence" | "unfence" | "close";
  readonly server: Server;
  readonly disk: Disk;
  /** For an approval: the terms in which its plan may have been made. */
  readonly terms?: readonly string[];
  /** For a fence or an unfence by hand: when the command ended. */
  endedAtMs?: number;
}

export interface PlacedHold {
  /** Absent for the whole fleet. */
  readonly shard?: Shard;
  readonly process: Process;
  readonly fromMs: number;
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
  /** The logs of which a verified copy exists. */
  readonly evidence: Log[] = [];
  /** Until when some fault keeps splitguard from seeing or acting as it normally would. */
  hinderedUntilMs = Number.NEGATIVE_INFINITY;
  storeBroke = false;
  /** The servers whose fence somebody took down directly. */
  readonly tamperedWith = new Set<Server>();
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
