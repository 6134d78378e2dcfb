import { Spell } from "../timeline.ts";
import type { Server } from "../world/server.ts";
import type { World } from "../world/world.ts";
import type { Disk } from "./journal.ts";

/** The machine that one instance runs on: its disk, and its network to the world. It outlasts the process. */
export class Host {
  readonly name: string;
  disk: Disk;
  readonly slow: Spell;
  readonly cutFromStore: Spell;
  readonly cutFromCommons: Spell;
  /** Between this host and the shared etcd, some requests, replies and events are lost. */
  readonly lossy: Spell;
  readonly watchSilent: Spell;
  /** An etcd member that was paused answers from the past. */
  readonly staleReads: Spell;
  /** New fencing connections all lead to the lease holder, as through a virtual address that has moved. */
  readonly misrouted: Spell;
  readonly copyFails: Spell;
  readonly #world: World;
  readonly #cutFrom = new Map<string, Spell>();
  readonly #traps: { from: string; stepsLeft: number; spring: (step: string) => void }[] = [];

  constructor(name: string, disk: Disk, world: World) {
    this.name = name;
    this.disk = disk;
    this.#world = world;
    this.slow = new Spell(world.timeline);
    this.cutFromStore = new Spell(world.timeline);
    this.cutFromCommons = new Spell(world.timeline);
    this.lossy = new Spell(world.timeline);
    this.watchSilent = new Spell(world.timeline);
    this.staleReads = new Spell(world.timeline);
    this.copyFails = new Spell(world.timeline);
    this.misrouted = new Spell(world.timeline);
  }

  /** Stands for the journal that this host works from: its own, or the one that all share. */
  get journal(): object {
    return this.#world.setup.instances === "shared" ? this.#world.commons : this.disk;
  }

  get reachesCommons(): boolean {
    const { commons, setup } = this.#world;
    return !commons.noQuorum.on && !this.cutFromCommons.on && !(setup.replication.sameEtcd && this.cutFromStore.on);
  }

  /** A server's own address stands for all its addresses. */
  cutFrom(address: string, forMs: number): void {
    const spell = this.#cutFrom.get(address) ?? new Spell(this.#world.timeline);
    this.#cutFrom.set(address, spell);
    spell.cast(forMs);
  }

  reaches(server: Server, address = server.address): boolean {
    const shutOut = server.firewall !== undefined && this.#world.setup.firewall === "everyone";
    return server.hostUp && !shutOut && !this.#cutFrom.get(server.address)?.on && !this.#cutFrom.get(address)?.on;
  }

  requestDelayMs(): number {
    const { random } = this.#world;
    return this.slow.on && random.chance(0.3) ? random.between(10, 600) : 0.2 + 1.5 * random.fraction();
  }

  answerDelayMs(): number {
    const { random } = this.#world;
    return this.slow.on && random.chance(0.4) ? random.between(10, 1600) : 0;
  }

  /** Has `spring` run right after a step has taken effect: the step named `from`, or so many steps after it. */
  trap(from: string, stepsLater: number, spring: (step: string) => void): void {
    this.#traps.push({ from, stepsLeft: stepsLater, spring });
  }

  stepTaken(step: string): void {
    for (const trap of this.#traps) {
      if (trap.from === step) trap.from = "";
      if (trap.from === "" && trap.stepsLeft-- === 0) trap.spring(step);
    }
  }
}
