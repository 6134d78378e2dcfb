import type { Journal } from "../incidents/journal.ts";
import { scrapedGauge } from "../metrics/gauge.ts";
import type { Runtime } from "../runtime.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import type { ReplicationSettings } from "./config.ts";
import { Elections } from "./elections.ts";
import { rankInstances } from "./placement.ts";
import { type ReplicaPorts, systemPorts } from "./ports.ts";
import { SharedJournal } from "./shared-journal.ts";

const ROUND_MS = 500;
/** How long a cluster is left to the instance that should take it, which may not know the cluster at all. */
const FIRST_CHOICE_MS = 2000;

/** This instance as one of several: which clusters it probes, and which it acts on. */
export class Replica {
  readonly journal: SharedJournal;
  readonly #instance: string;
  readonly #watchers: number;
  /** A standstill of this length may have cost the lease. */
  readonly #pauseMs: number;
  readonly #log: Log;
  readonly #ports: ReplicaPorts;
  readonly #elections: Elections;
  #ranking = { instances: "", ranks: new Map<string, number>() };
  /** When etcd last failed to answer, unless it has answered since. */
  #cutOffAtMs?: number;
  /** Since when each cluster has had no owner. */
  #vacantSinceMs = new Map<string, number>();
  /** Taken because the first choice did not. They are offered again only when the instances change. */
  readonly #standingIn = new Set<string>();
  #tickedAtMs = 0;
  #wokeAtMs = 0;
  #running = false;
  #round?: Promise<void>;
  #again = false;

  constructor(
    settings: ReplicationSettings,
    instance: string,
    local: Journal,
    log: Log,
    ports = systemPorts(settings),
  ) {
    const { prefix, lease_ttl, watchers } = settings;
    this.#instance = instance;
    this.#watchers = watchers ?? Number.POSITIVE_INFINITY;
    this.#pauseMs = Math.max(lease_ttl / 2, 3 * ROUND_MS);
    this.#log = log;
    this.#ports = ports;
    this.#elections = new Elections(ports, prefix, instance, lease_ttl);
    this.journal = new SharedJournal(local, ports, prefix, log);
  }

  /** Learns the journal and the other instances, without joining them yet. */
  async prepare(): Promise<void> {
    await Promise.all([this.journal.sync(), this.#elections.read().catch(() => {})]);
  }

  watches(cluster: string): boolean {
    return this.#rank(cluster) < this.#watchers || this.#elections.holds(cluster);
  }

  /**
   * After a pause the lease may be gone, so nothing is done until etcd has answered or failed to. Without etcd the
   * last known owners carry on, kept apart by the lock on the target.
   */
  actsOn(cluster: string): boolean {
    const elections = this.#elections;
    if (elections.leaseIsSure && elections.holds(cluster)) return true;
    if (this.#cutOffAtMs === undefined) return false;
    const justTried = this.#ports.clock.nowMs() - this.#cutOffAtMs < 10 * ROUND_MS;
    return (
      justTried && (elections.holds(cluster) || (elections.owners.get(cluster) ?? this.#instance) === this.#instance)
    );
  }

  async start(runtime: Runtime): Promise<void> {
    const { registry, fleet } = runtime;
    scrapedGauge(
      registry,
      "splitguard_replication_connected",
      "Whether this instance shares its journal through etcd.",
      (emit) => emit({}, this.journal.online && this.#cutOffAtMs === undefined),
    );
    scrapedGauge(registry, "splitguard_replication_instances", "Live instances, as last read.", (emit) =>
      emit({}, this.#elections.instances.length),
    );
    scrapedGauge(
      registry,
      "splitguard_cluster_acting",
      "Whether this instance is the one that acts on the cluster.",
      (emit) => {
        for (const { name } of fleet.clusters) emit({ cluster: name }, this.actsOn(name));
      },
    );
    const next = () => {
      this.#tick();
      this.#again = this.#round !== undefined;
      if (!this.#running) return;
      this.#round ??= this.#attempt(() => this.#goRound(runtime)).finally(() => {
        this.#round = undefined;
        if (this.#again && this.#cutOffAtMs === undefined) next();
      });
    };
    const repeat = async () => {
      for (; this.#running; await this.#ports.clock.sleep(ROUND_MS)) {
        // A long read of the journal, or a long campaign, must not cost this instance its lease.
        if (this.#round) void this.#attempt(() => this.#elections.stay());
        next();
      }
    };
    this.#running = true;
    this.#elections.watch(next);
    void repeat();
    await this.#round;
  }

  /** Call once the runner has finished its steps. */
  async stop(): Promise<void> {
    this.#running = false;
    await this.#round;
    await this.journal.close();
    await this.#elections.leave().catch(() => {});
    this.#ports.etcd.close();
  }

  async #goRound(runtime: Runtime): Promise<void> {
    const elections = this.#elections;
    const [before, hadNamesake] = [elections.instances.join(), elections.hasNamesake];
    await elections.attend();
    if (elections.hasNamesake && !hadNamesake)
      this.#log.error({ instance: this.#instance }, "another instance has this name; give each its own `instance`");
    if (elections.instances.join() !== before) {
      this.#standingIn.clear();
      runtime.fleet.reassign();
    }
    // The journal is read after the owners, so that a cluster is never taken over without its latest incidents.
    await this.journal.syncAnew();
    if (!this.journal.online) throw new Error("the journal is not shared");
    await this.#takeVacant(runtime);
    this.#cutOffAtMs = undefined;
    await this.#handOver(runtime);
  }

  async #attempt(calls: () => Promise<void>): Promise<void> {
    const { clock } = this.#ports;
    const startedAtMs = clock.nowMs();
    try {
      await calls();
    } catch (error) {
      this.#tick();
      // A call that ran out of time during a pause says nothing about etcd.
      if (this.#wokeAtMs <= startedAtMs) {
        if (this.#cutOffAtMs === undefined)
          this.#log.error({ error: messageOf(error) }, "the elections in etcd fail; the last known owners carry on");
        this.#cutOffAtMs = clock.nowMs();
      }
      void this.journal.sync();
    }
  }

  #tick(): void {
    const nowMs = this.#ports.clock.nowMs();
    if (nowMs - this.#tickedAtMs > this.#pauseMs) this.#wokeAtMs = nowMs;
    this.#tickedAtMs = nowMs;
  }

  async #takeVacant(runtime: Runtime): Promise<void> {
    const nowMs = this.#ports.clock.nowMs();
    const vacant = runtime.fleet.clusters.map(({ name }) => name).filter((name) => !this.#elections.owners.has(name));
    this.#vacantSinceMs = new Map(vacant.map((name) => [name, this.#vacantSinceMs.get(name) ?? nowMs]));
    const isFirstChoice = (name: string) => {
      const keeper = this.#evidenceIn(runtime, name)?.instance;
      return keeper === undefined ? this.#rank(name) === 0 : keeper === this.#instance;
    };
    const wanted = vacant
      .filter((name) => isFirstChoice(name) || nowMs - (this.#vacantSinceMs.get(name) ?? nowMs) > FIRST_CHOICE_MS)
      .sort((a, b) => Number(isCalm(runtime, a)) - Number(isCalm(runtime, b)));
    await this.#elections.campaign(wanted, (name) => {
      if (!isFirstChoice(name)) this.#standingIn.add(name);
      this.#vacantSinceMs.delete(name);
      runtime.runner.wake(name);
    });
  }

  /** A cluster stays with its owner through an incident, unless only another instance can finish that incident. */
  async #handOver(runtime: Runtime): Promise<void> {
    const { fleet } = runtime;
    const surplus = fleet.clusters.filter((cluster) => {
      const { name } = cluster;
      if (!this.#elections.holds(name) || this.#standingIn.has(name)) return false;
      if (isCalm(runtime, name)) return this.#rank(name) > 0;
      const evidence = this.#evidenceIn(runtime, name);
      if (!evidence || evidence.instance === this.#instance || isOverdue(runtime, name)) return false;
      // From a node that is still a primary, this instance makes a copy of its own.
      return cluster.snapshot().nodes.find((node) => node.name === evidence.node)?.server?.role !== "primary";
    });
    const gone = this.#elections.held.filter((name) => !fleet.has(name));
    await this.#elections.resign([...surplus.map(({ name }) => name), ...gone]);
    if (surplus.length > 0) fleet.reassign();
  }

  /** The live instance that holds the evidence of the cluster's newest open incident. A replay can run only there. */
  #evidenceIn({ book }: Runtime, cluster: string): { instance: string; node: string } | undefined {
    const incident = book.active(cluster).findLast(({ outcome }) => !outcome);
    const instance = incident?.reconciliation?.instance;
    return incident && instance && this.#elections.instances.includes(instance)
      ? { instance, node: incident.node }
      : undefined;
  }

  #rank(cluster: string): number {
    const instances = [...new Set([...this.#elections.instances, this.#instance])].sort();
    if (this.#ranking.instances !== instances.join()) this.#ranking = { instances: instances.join(), ranks: new Map() };
    const rank = this.#ranking.ranks.get(cluster) ?? rankInstances(cluster, instances).indexOf(this.#instance);
    this.#ranking.ranks.set(cluster, rank);
    return rank;
  }
}

function isOverdue({ fleet }: Runtime, cluster: string): boolean {
  return fleet.get(cluster)?.report?.leadership.lease?.overdue === true;
}

function isCalm(runtime: Runtime, cluster: string): boolean {
  return runtime.book.active(cluster).length === 0 && !isOverdue(runtime, cluster);
}
