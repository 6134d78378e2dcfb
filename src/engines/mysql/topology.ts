import type { ServerSample } from "../../core/snapshot.ts";
import { countBy, countGtids, type GtidSet, gtidsOf } from "./gtid.ts";
import type { Reading } from "./reading.ts";

/** A server that should not write counts as a primary once this many samples saw it commit, with no long pause. */
const WRITING_SAMPLES = 3;
const WRITING_LAPSES_MS = 60_000;

export type Placement = Pick<
  ServerSample,
  "role" | "writable" | "multiPrimary" | "observeOnly" | "lineage" | "transactions"
>;

interface Peer {
  readonly reading: Reading;
  readonly gtids: GtidSet;
  readonly ownCommits: number;
  /** Its own commits while it follows nobody and is not set up as a primary. */
  readonly writing?: { readonly samples: number; readonly lastAtMs: number };
  /** It was once seen to share history with a peer. */
  readonly related: boolean;
}

/**
 * One cluster's servers as last read. MySQL has no recovery mode, so a server's flags alone do not say whether it
 * is a primary: that also depends on whom it follows.
 */
export class Topology {
  readonly #peers = new Map<string, Peer | undefined>();

  expect(address: string): void {
    this.#peers.set(address, undefined);
  }

  forget(address: string): void {
    this.#peers.delete(address);
  }

  record(address: string, reading: Reading, atMs: number): void {
    const last = this.#peers.get(address);
    const before = last?.reading.facts.identity === reading.facts.identity ? last : undefined;
    const gtids = gtidsOf(reading.history);
    const ownCommits = countBy(gtids, reading.facts.author);
    const watched = before && mayWriteUnnoticed(before.reading) && mayWriteUnnoticed(reading);
    const recent = before?.writing && atMs - before.writing.lastAtMs < WRITING_LAPSES_MS ? before.writing : undefined;
    const advanced = before && ownCommits > before.ownCommits;
    const writing = watched && (advanced ? { samples: (recent?.samples ?? 0) + 1, lastAtMs: atMs } : recent);
    const related = before?.related || this.#others(reading).some((peer) => shareOrigin(peer.gtids, gtids));
    this.#peers.set(address, { reading, gtids, ownCommits, writing: writing || undefined, related });
  }

  place(address: string, reading: Reading): Placement {
    const { facts, marker, channels } = reading;
    const self = this.#peers.get(address);
    const ring = this.#partners(reading).some(({ readOnly }) => !readOnly) && !reading.readOnly;
    const primary = this.#isPrimary(reading, self);
    const stopped = marker !== undefined && (reading.superReadOnly ?? reading.readOnly);
    const stranger = self !== undefined && this.#isStranger(self);
    const multiPrimary = facts.multiPrimary ?? (ring ? "circular replication" : undefined);
    // A fence does not stop what a primary applies from a source outside the cluster.
    const commits = marker && channels.length > 0 ? self?.ownCommits : self && countGtids(self.gtids);
    return {
      role: primary ? "primary" : "standby",
      writable: primary && !stopped,
      multiPrimary,
      observeOnly: stranger ? "it shares no transaction with the other members" : facts.observeOnly,
      lineage: stranger ? `unrelated/${facts.author}` : undefined,
      transactions: facts.gtids ? commits : undefined,
    };
  }

  #isPrimary(reading: Reading, self: Peer | undefined): boolean {
    const { facts, marker, channels } = reading;
    if (facts.innodbReadOnly) return false;
    // Behind a fence it is what it would be without one, until it is given a new source.
    if (marker) return marker.previous.role !== "standby" && !hasNewSource(reading, true);
    if ((self?.writing?.samples ?? 0) >= WRITING_SAMPLES && mayWriteUnnoticed(reading)) return true;
    if (reading.readOnly) return false;
    if (facts.multiPrimary) return true;
    const partners = this.#partners(reading);
    const everyoneKnown = [...this.#peers.values()].every((peer) => peer !== undefined);
    const members = this.#others(reading).map((peer) => peer.reading.facts.serverId);
    return channels.every(
      ({ sourceId }) =>
        partners.some((partner) => partner.facts.serverId === sourceId) ||
        (sourceId !== undefined && everyoneKnown && !members.includes(sourceId)),
    );
  }

  /** The members that it follows and that follow it, as in an active and passive pair. */
  #partners(reading: Reading): Reading[] {
    const follows = (replica: Reading, source: Reading) =>
      replica.channels.some(({ sourceId }) => sourceId === source.facts.serverId);
    if (reading.channels.length === 0) return [];
    return this.#others(reading)
      .map((peer) => peer.reading)
      .filter((other) => follows(reading, other) && follows(other, reading));
  }

  /** MariaDB's origins are small numbers that unrelated servers share, so only MySQL can tell. */
  #isStranger({ reading, related }: Peer): boolean {
    const { flavor, gtids } = reading.facts;
    if (related || flavor !== "mysql" || !gtids || reading.channels.length > 0) return false;
    return this.#others(reading).some((peer) => peer.related);
  }

  #others({ facts }: Reading): Peer[] {
    return [...this.#peers.values()].flatMap((peer) =>
      peer && peer.reading.facts.identity !== facts.identity ? [peer] : [],
    );
  }
}

function shareOrigin(one: GtidSet, other: GtidSet): boolean {
  return [...one.keys()].some((origin) => other.has(origin));
}

/** A replica that is cut off and has read_only off, or a former primary whose read_only spares privileged clients. */
function mayWriteUnnoticed({ readOnly, superReadOnly, channels }: Reading): boolean {
  if (superReadOnly || channels.some(({ io }) => io)) return false;
  return readOnly === (channels.length === 0);
}

/** Whether a fenced server was given a source since its fence was set. */
export function hasNewSource({ marker, channels }: Reading, connected = false): boolean {
  const before = marker?.previous.sources?.split(" ") ?? [];
  return channels.some(({ source, io }) => !before.includes(source) && (io || !connected));
}
