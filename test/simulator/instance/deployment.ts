import type { World } from "../world/world.ts";
import { Host } from "./host.ts";
import { Instance } from "./instance.ts";
import { Disk } from "./journal.ts";
import type { Onlooker } from "./onlooker.ts";

/** The instances of splitguard on one world. */
export class Deployment {
  readonly hosts: Host[];
  onWake = () => {};
  readonly #world: World;
  readonly #onlooker: Onlooker;
  readonly #instances = new Map<Host, Instance>();

  constructor(world: World, onlooker: Onlooker) {
    this.#world = world;
    this.#onlooker = onlooker;
    const { instances, replication } = world.setup;
    const count = instances === "one" ? 1 : instances === "shared" ? replication.instances : 2;
    const names = Array.from({ length: count }, (_, index) => (count > 1 ? `splitguard-${index + 1}` : "splitguard"));
    this.hosts = names.map((name) => new Host(name, new Disk(world.timeline), world));
    for (const host of this.hosts) this.#start(host);
  }

  /** Those that serve requests. */
  get running(): Instance[] {
    return [...this.#instances.values()].filter(({ process, serves }) => serves && process.state === "running");
  }

  actingOn(cluster: string): Instance[] {
    return this.running.filter(({ watchdog }) => watchdog.actsOn(cluster));
  }

  crash(host: Host, forMs: number, losesJournal: boolean): void {
    const instance = this.#instances.get(host);
    if (!instance || instance.process.state === "dead") return;
    const { timeline } = this.#world;
    instance.kill();
    if (losesJournal) host.disk = new Disk(timeline);
    timeline.after(forMs, () => {
      timeline.note(host.name, "starts");
      this.#start(host);
    });
  }

  /** As by SIGTERM. */
  async stop(host: Host, forMs: number): Promise<void> {
    const instance = this.running.find(({ process }) => process.host === host);
    await instance?.stop();
    if (!instance || instance.process.state === "dead") return;
    this.#world.timeline.note(host.name, "has stopped");
    this.crash(host, forMs, false);
  }

  freeze(host: Host, forMs: number): void {
    const process = this.#instances.get(host)?.process;
    if (process?.state !== "running") return;
    const { timeline } = this.#world;
    process.freeze();
    timeline.after(forMs, () => {
      if (process.state === "frozen") timeline.note(host.name, "wakes");
      process.thaw();
      this.onWake();
    });
  }

  close(): void {
    for (const instance of this.#instances.values()) instance.kill();
  }

  #start(host: Host): void {
    this.#instances.set(host, new Instance(host, this.#world, this.#onlooker));
  }
}
