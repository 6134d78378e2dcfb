import type { Reading } from "../instance/onlooker.ts";
import type { Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { World } from "../world/world.ts";

interface Told {
  /** When the store gave the answer, and when the process got it. */
  readonly servedAtMs: number;
  readonly heardAtMs: number;
  readonly term: string;
}

/** What the world has told one process. It is taken from the wire, so it is what the process could have known. */
export class Knowledge {
  /** When an answer last showed another store, or an earlier revision than one that came before the question. */
  breakHeardAtMs = Number.NEGATIVE_INFINITY;
  readonly probedAtMs = new Map<Server, number>();
  /** The members whose keys it has seen. */
  readonly members = new Set<Server>();
  readonly #world: World;
  readonly #told = new Map<Shard, Told[]>();
  #marks: { heardAtMs: number; identity: string; revision: bigint }[] = [];
  readonly #revisions = new Map<Shard, bigint>();

  constructor(world: World) {
    this.#world = world;
  }

  hear(prefix: string, { answer, issuedAtMs, servedAtMs }: Reading): void {
    const heardAtMs = this.#world.timeline.nowMs;
    const { identity, revision, keys } = answer;
    if (issuedAtMs < this.breakHeardAtMs) return;
    const known = this.#marks.findLast((mark) => mark.heardAtMs < issuedAtMs);
    if (known && (known.identity !== identity || known.revision > revision)) {
      this.breakHeardAtMs = heardAtMs;
      this.#marks = [];
      this.#revisions.clear();
    }
    if (revision > (this.#marks.at(-1)?.revision ?? -1n)) this.#marks.push({ heardAtMs, identity, revision });

    for (const shard of prefix ? [this.#world.shard(prefix.slice(0, -1))] : this.#world.shards) {
      const told = this.#told.get(shard) ?? [];
      this.#told.set(shard, told);
      let term = told.at(-1)?.term ?? "vacant";
      if (revision >= (this.#revisions.get(shard) ?? -1n)) {
        this.#revisions.set(shard, revision);
        const find = (name: string) => keys.find(({ key }) => key === `${shard.name}/${name}`);
        const leader = find("leader");
        term = leader ? `${leader.value} since ${leader.createRevision}` : "vacant";
        for (const server of shard.servers) if (find(`members/${server.name}`)) this.members.add(server);
      }
      told.push({ servedAtMs, heardAtMs, term });
    }
  }

  /** When the store gave the newest answer on this shard that the process had by `byMs`. */
  lastLookAtMs(shard: Shard, byMs: number): number {
    const heard = (this.#told.get(shard) ?? []).filter(({ heardAtMs }) => heardAtMs <= byMs);
    return Math.max(...heard.map(({ servedAtMs }) => servedAtMs));
  }

  /** Every term that was the latest known to the process at some time since `sinceMs`. */
  termsSince(shard: Shard, sinceMs: number): string[] {
    const told = this.#told.get(shard) ?? [];
    const first = told.findLastIndex(({ heardAtMs }) => heardAtMs < sinceMs);
    return [...(first < 0 ? ["unknown"] : []), ...told.slice(Math.max(0, first)).map(({ term }) => term)];
  }
}
