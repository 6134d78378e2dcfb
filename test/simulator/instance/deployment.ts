import type { World } from "../world/world.ts";
import { Host } from "./host.ts";
import { Instance } from "./instance.ts";
import { Disk } from "./journal.ts";
import type { Onlooker } from "./onlooker.ts";

/** The instances of splitguard on one world. */
export class Deployment {
  readonly hosts: Host[];
  readonly #world: World;
  readonly #onlooker: Onlooker;
  readonly #instances = new Map<Host, Instance>();
  /** With a shared journal, the one that was elected to act. */
  #elected?: Host;

  constructor(world: World, onlooker: Onlooker) {
    this.#world = world;
    this.#onlooker = onlooker;
    const { instances } = world.setup;
    const shared = instances === "shared" ? new Disk(world.timeline) : undefined;
    const names = instances === "one" ? ["splitguard"] : ["splitguard-1", "splitguard-2"];
    this.hosts = names.map((name) => new Host(name, shared ?? new Disk(world.timeline), world));
    this.#elected = shared && this.hosts[0];
    for (const host of this.hosts) this.#start(host);
  }

  get running(): Instance[] {
    return [...this.#instances.values()].filter(({ process }) => process.state === "running");
  }

  crash(host: Host, forMs: number, losesJournal: boolean): void {
    const instance = this.#instances.get(host);
    if (!instance || instance.process.state === "dead") return;
    const { timeline } = this.#world;
    instance.kill();
    if (losesJournal && !this.#elected) host.disk = new Disk(timeline);
    this.#electLater();
    timeline.after(forMs, () => {
      timeline.note(host.name, "starts");
      this.#start(host);
      this.#electLater();
    });
  }

  freeze(host: Host, forMs: number): void {
    const process = this.#instances.get(host)?.process;
    if (process?.state !== "running") return;
    const { timeline } = this.#world;
    process.freeze();
    this.#electLater();
    timeline.after(forMs, () => {
      if (process.state === "frozen") timeline.note(host.name, "wakes");
      process.thaw();
      this.#electLater();
    });
  }

  /** Each instance hears of it in its own time, so for a while both act, or neither. */
  elect(host: Host): void {
    if (!this.#elected) return;
    const { timeline, random } = this.#world;
    timeline.note(host.name, "is elected to act");
    this.#elected = host;
    for (const instance of this.#instances.values()) {
      instance.process.after(random.between(1, 1200), () => {
        instance.acts = this.#elected === instance.process.host;
      });
    }
  }

  close(): void {
    for (const instance of this.#instances.values()) instance.kill();
  }

  #electLater(): void {
    const { timeline, random } = this.#world;
    if (!this.#elected) return;
    timeline.after(random.between(200, 1500), () => {
      const hosts = this.running.map(({ process }) => process.host);
      if (hosts[0] && !hosts.some((host) => host === this.#elected)) this.elect(hosts[0]);
    });
  }

  #start(host: Host): void {
    this.#instances.set(host, new Instance(host, this.#world, this.#onlooker, (this.#elected ?? host) === host));
  }
}
