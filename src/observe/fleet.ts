import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import type { Authority, AuthorityMemory, ClusterReport } from "../authorities/authority.ts";
import type { ClusterSettings } from "../config/clusters.ts";
import type { EngineName } from "../core/snapshot.ts";
import type { Engine } from "../engines/engine.ts";
import type { Journal } from "../incidents/journal.ts";
import type { Clock } from "../support/clock.ts";
import { messageOf, UserError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { spreadOver } from "../support/spread.ts";
import { type AuthorityLink, ObservedCluster } from "./cluster.ts";
import { ROSTERS, type Roster } from "./roster.ts";

export const AUTHORITIES = "authorities";
const CLUSTERS_PER_BATCH = 32;
/** Password checks are slow on purpose. Thousands at once would all time out, and be tried again for ever. */
const LOGINS_PER_SECOND = 200;
const TIDY_INTERVAL_MS = 60_000;
const FIRST_SAMPLES_WAIT_MS = 1000;

/** What the config says of the fleet, with the means to reach it. */
export interface FleetLayout {
  readonly probeIntervalMs: number;
  readonly authorities: readonly AuthorityLayout[];
  /** The clusters that the config lists with their nodes. */
  readonly declared: readonly ClusterSettings[];
  settingsFor(cluster: string, engine: EngineName): ClusterSettings;
  engineFor(settings: ClusterSettings): Engine;
  /** Where instances split the fleet: whether this one probes the cluster. */
  watches?(cluster: string): boolean;
}

export interface AuthorityLayout {
  readonly name: string;
  /** Compared at a reload: an authority whose settings are the same keeps running. */
  readonly settings: unknown;
  open(memory: AuthorityMemory): Authority;
}

/** Every cluster under watch. `change` is emitted with a cluster's name when its verdict may have changed. */
export class Fleet extends EventEmitter<{ change: [cluster: string] }> {
  readonly probes = { succeeded: 0, failed: 0 };
  /** When the probe loop last went round, on the wall clock. */
  lastRoundMs = 0;
  /** The authorities that could not be read at the last `discover`, with the reason. */
  readonly discoveryErrors = new Map<string, string>();
  readonly #clock: Clock;
  readonly #journal: Journal;
  readonly #log: Log;
  readonly #clusters = new Map<string, ObservedCluster>();
  readonly #authorities = new Map<string, { settings: unknown; authority: Authority }>();
  /** Clusters that other instances probe in place of this one. */
  readonly #elsewhere = new Set<string>();
  readonly #recalling = pLimit(8);
  #layout: FleetLayout;
  #running = false;

  constructor(layout: FleetLayout, journal: Journal, clock: Clock, log: Log) {
    super();
    this.setMaxListeners(0);
    this.#layout = layout;
    this.#journal = journal;
    this.#clock = clock;
    this.#log = log;
    this.configure(layout);
  }

  get clusters(): ObservedCluster[] {
    return [...this.#clusters.values()];
  }

  /** Of the whole fleet, with the clusters that other instances probe. */
  get names(): string[] {
    return [...this.#clusters.keys(), ...this.#elsewhere];
  }

  get size(): number {
    return this.#clusters.size + this.#elsewhere.size;
  }

  has(name: string): boolean {
    return this.#clusters.has(name) || this.#elsewhere.has(name);
  }

  get authorities(): Authority[] {
    return [...this.#authorities.values()].map(({ authority }) => authority);
  }

  get(name: string): ObservedCluster | undefined {
    return this.#clusters.get(name);
  }

  find(name: string): ObservedCluster {
    const cluster = this.get(name);
    if (this.#elsewhere.has(name))
      throw new UserError(`other instances watch ${name}; ask one that exports its metrics`, 421);
    if (!cluster) throw new UserError(`there is no cluster ${name}`, 404);
    return cluster;
  }

  /** Whatever has the same settings as before keeps its connections. */
  configure(layout: FleetLayout): void {
    this.#layout = layout;
    this.#configureAuthorities(layout.authorities);
    const wanted = new Map<string, { settings: ClusterSettings; link?: AuthorityLink }>(
      layout.declared.map((settings) => [settings.name, { settings }]),
    );
    for (const [name, roster] of this.#journal.all<Roster>(ROSTERS)) {
      const authority = this.#authorities.get(roster.authority?.name ?? "")?.authority;
      if (!authority || !roster.authority) continue;
      wanted.set(name, {
        settings: layout.settingsFor(name, authority.engine),
        link: { authority, cluster: roster.authority.cluster },
      });
    }
    for (const name of wanted.keys()) if (!this.#isWatched(name)) wanted.delete(name);
    for (const cluster of this.clusters) {
      const next = wanted.get(cluster.name);
      const same =
        next?.link?.authority === cluster.link?.authority && isDeepStrictEqual(next?.settings, cluster.settings);
      if (same) wanted.delete(cluster.name);
      else this.#remove(cluster);
    }
    for (const { settings, link } of wanted.values()) this.#add(settings, link);
  }

  /** Call when the split between instances has changed. A discovered cluster comes back with its next report. */
  reassign(): void {
    this.configure(this.#layout);
  }

  /** Reads every authority once. */
  async discover(): Promise<void> {
    await Promise.all(
      this.authorities.map((authority) =>
        authority
          .discover((report) => this.#accept(authority, report))
          .then(
            () => this.discoveryErrors.delete(authority.name),
            (error) => this.discoveryErrors.set(authority.name, messageOf(error)),
          ),
      ),
    );
  }

  /** Sees the fleet once, with the authorities asked both before and after the nodes. */
  async survey(only: (cluster: string) => boolean = () => true): Promise<void> {
    await this.discover();
    const clusters = this.clusters.filter(({ name }) => only(name));
    const reachable = this.discoveryErrors.size === 0;
    if (reachable) await this.#recalling.map(clusters, (cluster) => cluster.recallFormerPrimaries());
    await pLimit(64).map(clusters, (cluster) => cluster.sampleOnce());
    // Agents get little time to answer, so they are asked once the logins no longer keep this process busy.
    await Promise.all([
      pLimit(32).map(clusters, ({ link }) => link?.authority.askAgents(link.cluster)),
      ...this.authorities.map((authority) => authority.askVoters()),
    ]);
    if (reachable) await this.discover();
  }

  /** Keeps watching until `close`. */
  start(): void {
    this.#running = true;
    for (const authority of this.authorities) authority.follow((report) => this.#accept(authority, report));
    for (const cluster of this.clusters) this.#recall(cluster);
    void this.#probeForever();
  }

  /** Resolves once each node has answered or failed, so that the first scrape is whole. A few that hang are not waited for. */
  async firstSamples(): Promise<void> {
    const deadlineMs = this.#clock.nowMs() + FIRST_SAMPLES_WAIT_MS;
    const unheard = () =>
      this.clusters.some((cluster) => cluster.snapshot().nodes.some(({ server, error }) => !server && !error));
    while (unheard() && this.#clock.nowMs() < deadlineMs) await this.#clock.sleep(20);
  }

  forget(clusterName: string, node: string): void {
    const cluster = this.find(clusterName);
    cluster.forget(node);
    this.#dropIfEmpty(cluster);
  }

  close(): void {
    this.#running = false;
    this.#recalling.clearQueue();
    for (const authority of this.authorities) authority.close();
    for (const cluster of this.clusters) cluster.close();
  }

  #configureAuthorities(wanted: readonly AuthorityLayout[]): void {
    for (const [name, { settings, authority }] of this.#authorities) {
      if (wanted.some((next) => next.name === name && isDeepStrictEqual(next.settings, settings))) continue;
      authority.close();
      this.#authorities.delete(name);
    }
    for (const { name, settings, open } of wanted.filter((next) => !this.#authorities.has(next.name))) {
      const authority = open({
        recall: () => this.#journal.all(AUTHORITIES).get(name),
        remember: (value) => void this.#journal.update(AUTHORITIES, name, () => value),
      });
      this.#authorities.set(name, { settings, authority });
      authority.focus?.((cluster) => !this.#elsewhere.has(cluster));
      if (this.#running) authority.follow((report) => this.#accept(authority, report));
    }
  }

  async #probeForever(): Promise<void> {
    let tidiedAtMs = this.#clock.nowMs();
    while (this.#running) {
      const { clusters } = this;
      const startedAtMs = this.#clock.nowMs();
      const logins = {
        left: Math.max(LOGINS_PER_SECOND / 4, (LOGINS_PER_SECOND * this.#layout.probeIntervalMs) / 1000),
      };
      this.lastRoundMs = this.#clock.wallMs();
      await spreadOver(this.#clock, this.#layout.probeIntervalMs, clusters, CLUSTERS_PER_BATCH, (batch) => {
        for (const cluster of batch) cluster.poll(logins);
      });
      if (this.#running && startedAtMs - tidiedAtMs > TIDY_INTERVAL_MS) {
        tidiedAtMs = startedAtMs;
        for (const cluster of this.clusters) {
          cluster.forgetLongGone();
          this.#dropIfEmpty(cluster);
        }
      }
    }
  }

  #accept(authority: Authority, report: ClusterReport): void {
    // Two authorities may use one name. The first to do so keeps it.
    const taken = this.get(report.cluster)?.link;
    const name = taken && taken.authority !== authority ? `${authority.name}:${report.cluster}` : report.cluster;
    let cluster = this.get(name);
    if (!cluster?.link) {
      if (report.members.length === 0) return;
      if (!this.#isWatched(name)) return;
      if (cluster) this.#remove(cluster);
      cluster = this.#add(this.#layout.settingsFor(name, authority.engine), { authority, cluster: report.cluster });
      this.#log.info({ cluster: name, authority: authority.name }, "found a cluster");
    }
    const first = cluster.report?.leadership.lineage === undefined && report.leadership.lineage !== undefined;
    cluster.accept(report);
    if (first && this.#running) this.#recall(cluster);
  }

  #isWatched(name: string): boolean {
    const watched = this.#layout.watches?.(name) ?? true;
    if (watched) this.#elsewhere.delete(name);
    else if (!this.#elsewhere.has(name)) {
      this.#elsewhere.add(name);
      // What is remembered of its members would be out of date by the time the cluster comes back.
      void this.#journal.update(ROSTERS, name, () => undefined);
    }
    return watched;
  }

  #recall(cluster: ObservedCluster): void {
    void this.#recalling(() => cluster.recallFormerPrimaries());
  }

  #add(settings: ClusterSettings, link: AuthorityLink | undefined): ObservedCluster {
    const cluster = new ObservedCluster(settings, this.#layout.engineFor(settings), link, {
      clock: this.#clock,
      journal: this.#journal,
      onChange: (name) => this.emit("change", name),
      onProbe: (succeeded) => this.probes[succeeded ? "succeeded" : "failed"]++,
    });
    this.#clusters.set(settings.name, cluster);
    return cluster;
  }

  #remove(cluster: ObservedCluster): void {
    cluster.close();
    this.#clusters.delete(cluster.name);
  }

  #dropIfEmpty(cluster: ObservedCluster): void {
    if (!cluster.isEmpty) return;
    this.#remove(cluster);
    cluster.link?.authority.forget(cluster.link.cluster, undefined);
    void this.#journal.update(ROSTERS, cluster.name, () => undefined);
  }
}
