import type { FenceMarker } from "../../../src/core/snapshot.ts";
import { Spell, type Timeline } from "../timeline.ts";

/** The value of the one setting that a fence replaces here. */
export const GATE = "fenced";

export interface Settings {
  readonly gate: string | null;
  readonly marker?: FenceMarker & { readonly previous: string | null };
}

/** A stretch of log that one primary wrote. Timeline numbers can collide; branches cannot. */
export interface Branch {
  readonly from: number;
}

export interface Log {
  readonly branches: readonly Branch[];
  /** Commits so far. */
  readonly position: number;
}

/** One PostgreSQL server. Its shard moves its log, and makes every change to it. */
export class Server {
  readonly name: string;
  readonly address: string;
  readonly lineage: string;
  /** What the gate setting was before any fence. */
  readonly ownSetting: string | null;
  up = true;
  /** A host that is gone refuses nothing: calls to it hang. */
  hostUp = true;
  boots = 0;
  role: "primary" | "standby" = "standby";
  timeline = 1;
  branches: readonly Branch[];
  position = 1000;
  source?: Server;
  /** postgresql.auto.conf, and what the server last loaded from it. */
  written: Settings;
  loaded: Settings;
  /** The session that holds the advisory lock. */
  lock?: object;
  /** Set by the fence layer that works from outside, to the journal of whoever asked. */
  firewall?: object;
  /** Cut off from etcd and from the other nodes. Clients and splitguard still reach it. */
  readonly isolated: Spell;
  /** A fence's settings are accepted, and have no effect. */
  readonly ignoresFence: Spell;

  constructor(shard: string, name: string, lineage: string, root: Branch, ownSetting: string | null, time: Timeline) {
    this.name = name;
    this.address = `${name}.${shard}:5432`;
    this.lineage = lineage;
    this.branches = [root];
    this.ownSetting = ownSetting;
    this.written = { gate: ownSetting };
    this.loaded = this.written;
    this.isolated = new Spell(time);
    this.ignoresFence = new Spell(time);
  }

  get id(): string {
    return `${this.address}/${this.boots}`;
  }

  get gated(): boolean {
    return this.loaded.gate === GATE;
  }

  get fenced(): boolean {
    return this.gated || this.firewall !== undefined;
  }

  get isPrimary(): boolean {
    return this.up && this.role === "primary";
  }

  /** Clients are committing on it. */
  get accepts(): boolean {
    return this.isPrimary && !this.fenced;
  }

  get streaming(): boolean {
    const { source } = this;
    if (!source?.up || !this.up || this.isolated.on || source.isolated.on) return false;
    return this.branches === source.branches ? this.position <= source.position : commitsOnlyIn(this, source) === 0;
  }

  reload(): void {
    this.loaded = this.ignoresFence.on ? { ...this.written, gate: this.ownSetting } : this.written;
  }

  stop(): void {
    this.up = false;
    this.boots++;
    this.lock = undefined;
    this.source = undefined;
  }

  start(role: Server["role"]): void {
    if (this.up) this.stop();
    this.up = true;
    this.role = role;
    this.reload();
  }

  promote(timeline: number): void {
    this.role = "primary";
    this.source = undefined;
    this.timeline = timeline;
    this.branches = [...this.branches, { from: this.position }];
  }

  /** A rewind or a base backup. It takes the source's settings along, and with them any fence. */
  copyFrom(source: Server): void {
    this.written = source.written.marker ? source.written : { gate: this.ownSetting };
    this.start("standby");
    this.source = source;
    this.catchUp(source);
  }

  catchUp({ branches, position, timeline }: Server): void {
    this.branches = branches;
    this.position = position;
    this.timeline = timeline;
  }
}

export function commitsOnlyIn(log: Log, other: Log): number {
  let shared = 0;
  while (shared < log.branches.length && log.branches[shared] === other.branches[shared]) shared++;
  const end = ({ branches, position }: Log) => branches[shared]?.from ?? position;
  return log.position - Math.min(end(log), end(other));
}
