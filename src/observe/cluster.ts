import type { Authority, ClusterReport } from "../authorities/authority.ts";
import type { ClusterSettings } from "../config/clusters.ts";
import { pictureOf } from "../core/picture.ts";
import type { Leadership, NodeView, ServerSample, Snapshot } from "../core/snapshot.ts";
import type { Engine } from "../engines/engine.ts";
import type { Journal } from "../incidents/journal.ts";
import { type Clock, isoNow } from "../support/clock.ts";
import { UserError } from "../support/errors.ts";
import { NodeWatch } from "./node-watch.ts";
import { isEntryOf, ROSTERS, type Roster, type RosterEntry, withDeclared, withMembers, withNews } from "./roster.ts";

/** A look does not wait longer than this for a node, so that one that hangs cannot delay the fence of another. */
const LOOK_WAIT_MS = 300;
/** A member that is gone, and was no primary, is forgotten after this long. */
const FORGET_AFTER_MS = 24 * 3600_000;

const NOT_HEARD_YET: Leadership = {
  trust: "no-quorum",
  doubt: "the authority has not answered yet",
  askedAtMs: Number.NEGATIVE_INFINITY,
  term: "unknown",
  termSeenAtMs: 0,
  paused: false,
  standbyCluster: false,
  failsafe: "unknown",
};

export interface ClusterPorts {
  readonly clock: Clock;
  readonly journal: Journal;
  /** Something changed that a verdict depends on. */
  onChange(cluster: string): void;
  onProbe(succeeded: boolean): void;
}

export interface AuthorityLink {
  readonly authority: Authority;
  /** The authority's own name for the cluster. */
  readonly cluster: string;
}

/** One cluster's members, their latest samples and the authority's latest report. */
export class ObservedCluster {
  readonly name: string;
  readonly settings: ClusterSettings;
  readonly engine: Engine;
  readonly link?: AuthorityLink;
  report?: ClusterReport;
  readonly #ports: ClusterPorts;
  readonly #watches = new Map<string, NodeWatch>();
  #entries: readonly RosterEntry[] = [];
  /** The server that standbys should follow, by the last snapshot. */
  #sourceId?: string;
  #closed = false;

  constructor(settings: ClusterSettings, engine: Engine, link: AuthorityLink | undefined, ports: ClusterPorts) {
    this.name = settings.name;
    this.settings = settings;
    this.engine = engine;
    this.link = link;
    this.#ports = ports;
    const remembered = ports.journal.all<Roster>(ROSTERS).get(this.name)?.nodes ?? [];
    this.#setEntries(withDeclared(link ? remembered : remembered.filter(({ declared }) => declared), settings.nodes));
    for (const { member, apiUrl } of this.#entries) link?.authority.introduce(link.cluster, member, apiUrl);
  }

  get isEmpty(): boolean {
    return this.#entries.length === 0;
  }

  /** From memory, at once. */
  snapshot(): Snapshot {
    return this.#snapshotOf(this.#samples());
  }

  /** Asks the nodes, and then the authority, so that the authority's answer is the later one. */
  async look(): Promise<Snapshot> {
    const refreshes = [...this.#watches.values()].map((watch) => ({
      failing: watch.error !== undefined,
      done: watch.refresh(),
    }));
    const awaited = refreshes.filter(({ failing }) => !failing).map(({ done }) => done);
    await Promise.race([Promise.all(awaited), this.#ports.clock.sleep(LOOK_WAIT_MS)]);
    const samples = this.#samples();
    if (this.link) this.accept(await this.link.authority.ask(this.link.cluster));
    return this.#snapshotOf(samples);
  }

  /** Asks one node afresh, waiting no longer than a look does. */
  async sample(address: string): Promise<ServerSample | undefined> {
    const watch = this.#watches.get(address);
    await Promise.race([watch?.refresh(), this.#ports.clock.sleep(LOOK_WAIT_MS)]);
    return watch?.server;
  }

  /** Asks every node, and waits for every answer. */
  async sampleAll(): Promise<void> {
    await Promise.all([...this.#watches.values()].map((watch) => watch.refresh()));
  }

  /** For a command that looks only once: it keeps the answers, and no connection. */
  async sampleOnce(): Promise<void> {
    await this.sampleAll();
    for (const watch of this.#watches.values()) watch.close();
  }

  /** A node's first probe has to log in, and takes one from `logins`. */
  poll(logins: { left: number }): void {
    for (const watch of this.#watches.values()) if (!watch.isNew || logins.left-- > 0) watch.poll();
  }

  accept(report: ClusterReport): void {
    if (this.#closed) return;
    const before = this.report;
    this.report = report;
    if (report.members !== before?.members) {
      this.#setEntries(
        withMembers(this.#entries, report.members, (address) => Boolean(this.#watches.get(address)?.server)),
      );
    }
    const [was, is] = [before?.leadership, report.leadership];
    const changed =
      was?.term !== is.term ||
      was.trust !== is.trust ||
      was.paused !== is.paused ||
      was.lease?.overdue !== is.lease?.overdue;
    if (changed || report.members !== before?.members) this.#learn();
    if (changed || is.holder === undefined) this.#ports.onChange(this.name);
  }

  /** Finds a primary whose key expired before this instance knew the cluster. Former standbys are left in peace. */
  async recallFormerPrimaries(): Promise<void> {
    const { link } = this;
    for (const { name, address, apiUrl } of (await link?.authority.formerMembers?.(link.cluster)) ?? []) {
      const isKnown = () => this.#entries.some((entry) => entry.name === name || entry.address === address);
      if (isKnown()) continue;
      const probe = this.engine.probe(address, () => {});
      const server = await probe.sample().catch(() => undefined);
      probe.close();
      const related = server?.lineage === this.report?.leadership.lineage;
      if (this.#closed || isKnown() || !server || !related || (server.role !== "primary" && !server.fence)) continue;
      this.#setEntries([...this.#entries, { name, member: name, address, apiUrl, lastRole: server.role }]);
      link?.authority.introduce(link.cluster, name, apiUrl);
    }
  }

  /** Stops probing a node that is gone for good. */
  forget(name: string): void {
    const entry = this.#entries.find((candidate) => candidate.name === name);
    if (!entry) throw new UserError(`${this.name} has no node ${name}`, 404);
    if (entry.declared) throw new UserError(`${name} is listed in the config; remove it there`, 409);
    if (this.report?.members.some((member) => isEntryOf(entry, member)))
      throw new UserError(`${name} is still listed by its manager`, 409);
    this.#drop(entry);
  }

  forgetLongGone(): void {
    for (const entry of this.#entries) {
      const goneMs = this.#ports.clock.wallMs() - Date.parse(entry.missingSince ?? "");
      if (goneMs > FORGET_AFTER_MS && entry.lastRole !== "primary") this.#drop(entry);
    }
  }

  close(): void {
    this.#closed = true;
    for (const watch of this.#watches.values()) watch.close();
  }

  #drop(entry: RosterEntry): void {
    this.#setEntries(this.#entries.filter((other) => other !== entry));
    if (!this.#entries.some(({ member }) => member === entry.member))
      this.link?.authority.forget(this.link.cluster, entry.member);
  }

  #samples(): Map<string, ServerSample | undefined> {
    return new Map([...this.#watches].map(([address, { server }]) => [address, server]));
  }

  #snapshotOf(samples: ReadonlyMap<string, ServerSample | undefined>): Snapshot {
    const { report } = this;
    const leadership = report?.leadership ?? (this.link && NOT_HEARD_YET);
    const nodes = this.#entries.map(({ name, member, address, lastRole, standbyInTerm, declared, everListed }) => ({
      name,
      member,
      address,
      server: samples.get(address),
      error: this.#watches.get(address)?.error,
      lastRole,
      standbyInTerm,
      neverListed: declared && !everListed,
      standing: report?.standing(member),
      lag: undefined as NodeView["lag"],
    }));
    const snapshot = {
      cluster: this.name,
      engine: this.settings.engine,
      atMs: this.#ports.clock.nowMs(),
      leadership,
      nodes,
    };
    // Standbys should follow the holder, or with none the only primary.
    const { holder, primaries } = pictureOf(snapshot);
    const source = (holder ?? (primaries.length === 1 ? primaries[0] : undefined))?.server;
    this.#sourceId = source?.serverId;
    for (const node of nodes) {
      if (node.server?.role !== "standby") continue;
      node.lag = this.#watches
        .get(node.address)
        ?.lag.measure(node.server, node.server.lineage === source?.lineage ? source : undefined);
    }
    return snapshot;
  }

  #learn(): void {
    const now = isoNow(this.#ports.clock);
    const entries = this.#entries.map((entry) =>
      withNews(entry, this.#watches.get(entry.address)?.server, this.report, now),
    );
    if (entries.some((entry, index) => entry !== this.#entries[index])) this.#setEntries(entries);
  }

  #onResult(address: string, changed: boolean): void {
    const server = this.#watches.get(address)?.server;
    this.#ports.onProbe(server !== undefined);
    if (server && server.serverId === this.#sourceId) {
      for (const other of this.#watches.values())
        if (other.server?.role === "standby" && other.server.lineage === server.lineage) other.lag.mark(server);
    }
    const term = this.report?.leadership.term;
    const newTerm =
      server?.role === "standby" &&
      this.#entries.some((entry) => entry.address === address && entry.standbyInTerm !== term);
    if (changed || newTerm) this.#learn();
    if (changed) this.#ports.onChange(this.name);
  }

  #setEntries(entries: readonly RosterEntry[]): void {
    if (entries === this.#entries) return;
    this.#entries = entries;
    const { journal } = this.#ports;
    for (const [address, watch] of this.#watches) {
      if (entries.some((entry) => entry.address === address)) continue;
      watch.close();
      this.#watches.delete(address);
    }
    for (const { address } of entries) {
      if (this.#watches.has(address)) continue;
      this.#watches.set(address, new NodeWatch(address, this.engine, (changed) => this.#onResult(address, changed)));
    }
    const authority = this.link && { name: this.link.authority.name, cluster: this.link.cluster };
    const roster: Roster = { engine: this.settings.engine, authority, nodes: entries };
    void journal.update<Roster>(ROSTERS, this.name, (current) =>
      JSON.stringify(current) === JSON.stringify(roster) ? current : roster,
    );
  }
}
