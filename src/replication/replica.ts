import { EtcdClient } from "../etcd/client.ts";
import type { Journal } from "../incidents/journal.ts";
import { scrapedGauge } from "../metrics/gauge.ts";
import type { Runtime } from "../runtime.ts";
import type { Log } from "../support/log.ts";
import type { ReplicationSettings } from "./config.ts";
import { Elections } from "./elections.ts";
import { rankInstances } from "./placement.ts";
import { SharedJournal } from "./shared-journal.ts";

const ROUND_MS = 500;

/** This instance as one of several: which clusters it probes, and which it acts on. */
export class Replica {
  readonly journal: SharedJournal;
  readonly #instance: string;
  readonly #watchers: number;
  readonly #client: EtcdClient;
  readonly #elections: Elections;
  #ranking = { instances: "", ranks: new Map<string, number>() };
  /** When etcd last failed to answer, unless it has answered since. */
  #cutOffAtMs?: number;
  #timer?: NodeJS.Timeout;
  #round?: Promise<void>;
  #again = false;

  constructor(settings: ReplicationSettings, instance: string, local: Journal, log: Log) {
    const { etcd, login, tls, prefix, lease_ttl, watchers } = settings;
    this.#instance = instance;
    this.#watchers = watchers ?? Number.POSITIVE_INFINITY;
    this.#client = new EtcdClient({ endpoints: etcd, login, tls });
    this.#elections = new Elections(this.#client, prefix, instance, lease_ttl);
    this.journal = new SharedJournal(local, this.#client, prefix, log);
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
    if (this.#cutOffAtMs === undefined) return elections.leaseIsSure && elections.holds(cluster);
    const justTried = performance.now() - this.#cutOffAtMs < 10 * ROUND_MS;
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
      (emit) => emit({}, this.journal.online),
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
      this.#again = this.#round !== undefined;
      if (!this.#timer) return;
      this.#round ??= this.#goRound(runtime).finally(() => {
        this.#round = undefined;
        if (this.#again && this.#cutOffAtMs === undefined) next();
      });
    };
    this.#timer = setInterval(next, ROUND_MS);
    this.#elections.watch(next);
    next();
    await this.#round;
  }

  /** Call once the runner has finished its steps. */
  async stop(): Promise<void> {
    clearInterval(this.#timer);
    this.#timer = undefined;
    await this.#round;
    await this.journal.close();
    await this.#elections.leave().catch(() => {});
    this.#client.close();
  }

  async #goRound({ fleet, book, runner }: Runtime): Promise<void> {
    const elections = this.#elections;
    try {
      const before = elections.instances.join();
      await elections.renew();
      await elections.read();
      // The journal is read after the owners, so that a cluster is never taken over without its latest incidents.
      await this.journal.sync();
      if (!this.journal.online) throw new Error("the journal is not shared");
      this.#cutOffAtMs = undefined;
      if (elections.instances.join() !== before) fleet.reassign();
      // A cluster stays with its owner through an incident, since that instance holds the evidence.
      const isCalm = (cluster: string) =>
        book.active(cluster).length === 0 && fleet.get(cluster)?.report?.leadership.lease?.overdue !== true;
      const names = fleet.clusters.map(({ name }) => name).sort((a, b) => Number(isCalm(a)) - Number(isCalm(b)));
      await elections.campaign(
        names.filter((name) => !elections.owners.has(name) && this.#rank(name) === 0),
        (name) => runner.wake(name),
      );
      const surplus = names.filter((name) => elections.holds(name) && this.#rank(name) > 0 && isCalm(name));
      await elections.resign(surplus);
      if (surplus.length > 0) fleet.reassign();
    } catch {
      this.#cutOffAtMs = performance.now();
      void this.journal.sync();
    }
  }

  #rank(cluster: string): number {
    const instances = [...new Set([...this.#elections.instances, this.#instance])].sort();
    if (this.#ranking.instances !== instances.join()) this.#ranking = { instances: instances.join(), ranks: new Map() };
    const rank = this.#ranking.ranks.get(cluster) ?? rankInstances(cluster, instances).indexOf(this.#instance);
    this.#ranking.ranks.set(cluster, rank);
    return rank;
  }
}
