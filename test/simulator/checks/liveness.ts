import type { Incident } from "../../../src/core/incident.ts";
import type { Deployment } from "../instance/deployment.ts";
import type { Instance } from "../instance/instance.ts";
import type { Server } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { Records } from "./records.ts";
import type { Invariant } from "./violation.ts";

/** What is owed must be done within this time: one poll of the store or the nodes, a look, and the step. */
const PROMPT_MS = 3000;
/** After a fault that hindered splitguard: its calls time out, its retries back off, and an upset store settles. */
export const RECOVERY_MS = 14_000;

interface Debt {
  readonly invariant: Invariant;
  readonly what: string;
}

/** Keeps account of what splitguard owes each server, by the state of the world, and of how long it takes. */
export class Liveness {
  readonly #records: Records;
  readonly #deployment: Deployment;
  readonly #owed = new Map<Server, { what: string; term: string; sinceMs: number }>();

  constructor(records: Records, deployment: Deployment) {
    this.#records = records;
    this.#deployment = deployment;
  }

  /** Returns whether nothing is owed. */
  check(): boolean {
    const { world, hinderedUntilMs, storeBroke } = this.#records;
    const { nowMs } = world.timeline;
    if (nowMs < hinderedUntilMs) return false;
    // A cluster with no news gets a pass every eighth round, and late timers stretch those rounds.
    const promptMs = Math.max(PROMPT_MS, 10 * world.setup.timerGridMs);
    const { running } = this.#deployment;
    for (const shard of world.shards) {
      const acting = this.#deployment.actingOn(shard.name);
      for (const server of shard.servers) {
        const debt =
          this.#lift(shard, server, running, acting) ?? this.#fence(shard, server, acting) ?? this.#probe(server);
        const known = this.#owed.get(server);
        if (!debt) this.#owed.delete(server);
        else if (known?.what !== debt.what || known.term !== shard.term)
          this.#owed.set(server, { what: debt.what, term: shard.term, sinceMs: nowMs });
        else if (
          nowMs > Math.max(known.sinceMs + (storeBroke ? RECOVERY_MS : promptMs), hinderedUntilMs + RECOVERY_MS)
        ) {
          const seconds = ((nowMs - known.sinceMs) / 1000).toFixed(1);
          this.#records.violate(debt.invariant, `for ${seconds} s, ${shard.name}/${server.name} ${debt.what}`);
        }
      }
    }
    return running.length > 0 && this.#owed.size === 0;
  }

  #lift(shard: Shard, server: Server, running: Instance[], acting: Instance[]): Debt | undefined {
    if (!server.fenced || !server.isPrimary) return undefined;
    const byHand = this.#records.orders.some((order) => order.kind === "fence" && order.server === server);
    // A layer outside the server leaves no marker on it, so only the journal that recorded it can undo it.
    const remembers = ({ process: { host } }: Instance) =>
      host.journal === server.firewall && !(this.#records.drifted && this.#records.folderLost);
    const forgotten = server.firewall && !acting.some(remembers);
    const others = shard.servers.filter((other) => other !== server);
    if (byHand || forgotten || others.some((other) => other.role === "primary" && other.timeline > server.timeline))
      return undefined;
    if (shard.holder === server) return { invariant: "leader-ends-unfenced", what: "rightfully leads, and is fenced" };
    const alone = others.every((other) => other.up && other.role === "standby" && !shard.agentOf(other)?.registered);
    const vacant = !shard.holder && !shard.paused && !this.#records.storeBroke;
    // With no journal and no member key left, nothing tells that the cluster exists.
    const known = running.some(({ process }) => this.#records.knowledgeOf(process).members.has(server));
    if (!alone || !vacant || !known || server.loaded.marker?.kind !== "last-writer") return undefined;
    return { invariant: "leader-ends-unfenced", what: "is fenced, and no node is left to succeed it" };
  }

  #fence(shard: Shard, server: Server, acting: Instance[]): Debt | undefined {
    const { holder } = shard;
    if (!server.accepts || !holder?.accepts || holder === server) return undefined;
    const { world, orders, holds, automatic, storeBroke } = this.#records;
    if (orders.some(({ kind, server: named }) => named === server && (kind === "reject" || kind === "unfence")))
      return undefined;
    const aware = acting.filter(({ process }) => this.#records.knowledgeOf(process).members.has(server));
    if (aware.length === 0) return undefined;
    const { bounds } = world.setup.policy;
    const withinBounds =
      automatic.filter((fence) => fence.shard === shard).length < bounds.per_cluster &&
      new Set(automatic.map((fence) => fence.shard)).size <
        Math.max(3, Math.floor(world.shards.length * bounds.fleet_share));
    const certain =
      !shard.paused &&
      !storeBroke &&
      shard.servers.every((other) => !other.accepts || other.timeline <= holder.timeline);
    const held = holds.some((hold) => (hold.shard ?? shard) === shard && hold.untilMs > world.timeline.nowMs);
    // A fence that a crash, a full disk or the server's restart cut short was counted, though it never reached the server.
    const spentUnseen = asked(aware, shard) && begun(aware, shard) >= bounds.per_cluster;
    if (world.setup.mode === "auto" && certain && withinBounds && !held && !spentUnseen)
      return { invariant: "loser-ends-fenced", what: `accepts writes while ${holder.name} holds the lease` };
    if (asked(aware, shard)) return undefined;
    return { invariant: "loser-ends-fenced", what: `accepts writes beside ${holder.name}, and nobody is asked` };
  }

  #probe(server: Server): Debt | undefined {
    const sinceMs = this.#records.world.timeline.nowMs - 5000;
    const forgotten = this.#deployment.running.some(({ process }) => {
      const { members, probedAtMs } = this.#records.knowledgeOf(process);
      return members.has(server) && (probedAtMs.get(server) ?? process.startedAtMs) < sinceMs;
    });
    return forgotten ? { invariant: "seen", what: "is no longer probed" } : undefined;
  }
}

function incidentsOf({ process }: Instance, shard: Shard): Incident[] {
  return [...process.host.disk.all<Incident>("incidents").values()].filter(({ cluster }) => cluster === shard.name);
}

/** Some journal has a plan for this shard that a person can see, or has turned down. */
function asked(instances: Instance[], shard: Shard): boolean {
  return instances
    .flatMap((instance) => incidentsOf(instance, shard))
    .some(({ plan }) => plan?.kind === "fence" && ["waiting", "observed", "rejected"].includes(plan.status));
}

/** The most automatic fences that any journal shows as begun in this shard. */
function begun(instances: Instance[], shard: Shard): number {
  const events = instances.map((instance) => incidentsOf(instance, shard).flatMap((incident) => incident.events));
  return Math.max(...events.map((each) => each.filter(({ kind }) => kind === "fence-automatic").length));
}
