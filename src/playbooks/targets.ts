import pLimit from "p-limit";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Clock } from "../support/clock.ts";
import { addressesOf, Target } from "./target.ts";

/** A login that began before the fence can finish until twice PostgreSQL's default authentication_timeout. */
const CLOSE_SWEEPS_FOR_MS = 120_000;
const CLOSE_SWEEP_MS = 50;
const SLOW_SWEEP_MS = 500;

/** Opening sessions ahead of need is never urgent, so across the fleet few do so at once. */
const opening = pLimit(8);

/** One cluster's standing sessions, and the sweeps that watch over its fences. */
export class Targets {
  readonly #cluster: ObservedCluster;
  readonly #clock: Clock;
  readonly #onLeak: (node: string, ended: number) => void;
  readonly #targets = new Map<string, Target>();
  readonly #queued = new Set<Target>();
  /** The fenced nodes by address. A sweep loop runs while its own token is here. */
  readonly #swept = new Map<string, object>();

  constructor(cluster: ObservedCluster, clock: Clock, onLeak: (node: string, ended: number) => void) {
    this.#cluster = cluster;
    this.#clock = clock;
    this.#onLeak = onLeak;
  }

  get allReady(): boolean {
    return [...this.#targets.values()].every(({ ready }) => ready);
  }

  get anyInUse(): boolean {
    return [...this.#targets.values()].some(({ inUse }) => inUse);
  }

  known({ address }: NodeView): Target | undefined {
    return this.#targets.get(address);
  }

  of({ address }: NodeView): Target {
    const target = this.#targets.get(address) ?? new Target(this.#cluster.engine, this.#clock);
    this.#targets.set(address, target);
    return target;
  }

  /** Keeps a session open on each member, and sweeps each fenced one. */
  tend(snapshot: Snapshot): void {
    for (const [address, target] of this.#targets) {
      if (snapshot.nodes.some((node) => node.address === address)) continue;
      target.close();
      this.#targets.delete(address);
      this.#swept.delete(address);
    }
    for (const node of pictureOf(snapshot).members) {
      const target = this.of(node);
      if (target.needsOpening && !node.server.observeOnly && !this.#queued.has(target)) {
        this.#queued.add(target);
        void opening(() => target.keepOpen(addressesOf(node, snapshot))).then(() => this.#queued.delete(target));
      }
      if (!node.server.fence) this.#swept.delete(node.address);
      else if (!this.#swept.has(node.address)) void this.#sweepWhileFenced(node, target);
    }
  }

  async releaseExcept(nodes: readonly NodeView[]): Promise<void> {
    const kept = nodes.map((node) => this.known(node));
    for (const target of this.#targets.values()) if (target.inUse && !kept.includes(target)) await target.release();
  }

  close(): void {
    this.#swept.clear();
    for (const target of this.#targets.values()) target.close();
    this.#targets.clear();
  }

  async #sweepWhileFenced({ name, address }: NodeView, target: Target): Promise<void> {
    const token = {};
    this.#swept.set(address, token);
    let closeUntilMs = this.#clock.nowMs() + CLOSE_SWEEPS_FOR_MS;
    while (this.#swept.get(address) === token) {
      const ended = await target.sweep();
      if (ended > 0) {
        closeUntilMs = this.#clock.nowMs() + CLOSE_SWEEPS_FOR_MS;
        this.#onLeak(name, ended);
      }
      await this.#clock.sleep(this.#clock.nowMs() < closeUntilMs ? CLOSE_SWEEP_MS : SLOW_SWEEP_MS);
    }
  }
}
