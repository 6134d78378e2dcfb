import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { Engine, FenceSession, Inspection } from "../engines/engine.ts";
import type { Clock } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";

const REOPEN_AFTER_MS = 5000;

/** A session that holds the lock on its server. */
export interface Grip {
  readonly session: FenceSession;
  readonly inspection: Inspection;
  readonly lockedAtMs: number;
}

/** The fencer's way into one node: a session that is kept open ahead of need, and the lock taken on it. */
export class Target {
  /** Why the last attempt at a session failed. */
  error?: string;
  /** The last attempt at a fence had its session ended. */
  interrupted = false;
  readonly #engine: Engine;
  readonly #clock: Clock;
  #session?: FenceSession;
  #grip?: Grip;
  #inUse = false;
  #background?: Promise<unknown>;
  #reopenAtMs = 0;
  #closed = false;

  constructor(engine: Engine, clock: Clock) {
    this.#engine = engine;
    this.#clock = clock;
  }

  get ready(): boolean {
    return this.#session?.alive === true;
  }

  get grip(): Grip | undefined {
    return this.#grip?.session.alive ? this.#grip : undefined;
  }

  get inUse(): boolean {
    return this.#inUse;
  }

  get needsOpening(): boolean {
    return !this.ready && !this.#background && !this.#inUse && this.#clock.nowMs() >= this.#reopenAtMs;
  }

  /** Never rejects. */
  async keepOpen(addresses: readonly string[]): Promise<void> {
    if (this.needsOpening) await this.#inBackground(this.#open(addresses));
  }

  /** Ends whatever got past the fence, unless a step is using the session. Never rejects. */
  async sweep(): Promise<number> {
    if (!this.#session?.alive || this.#inUse || this.#background) return 0;
    return (await this.#inBackground(this.#session.sweep())) ?? 0;
  }

  /** Resolves with no grip, and sets `error`, when the server cannot be locked. Call `release` in either case. */
  async lock(addresses: readonly string[]): Promise<Grip | undefined> {
    this.#inUse = true;
    this.#grip = undefined;
    await this.#background;
    // A session that stood open may have died without a word, so it does not count as the one attempt.
    for (let attempts = this.ready ? 2 : 1; attempts > 0 && !this.#grip; attempts--) {
      try {
        const session = this.#session?.alive ? this.#session : await this.#open(addresses);
        await session.lock();
        const lockedAtMs = this.#clock.nowMs();
        this.#grip = { session, lockedAtMs, inspection: await session.inspect() };
      } catch (error) {
        this.error = messageOf(error);
      }
    }
    return this.#grip;
  }

  async release(): Promise<void> {
    const session = this.#session;
    if (this.#inUse && session?.alive) await session.unlock().catch(() => session.close());
    this.#grip = undefined;
    this.#inUse = false;
  }

  close(): void {
    this.#closed = true;
    this.#session?.close();
  }

  async #open(addresses: readonly string[]): Promise<FenceSession> {
    this.error = "no fencer login is configured";
    for (const address of this.#engine.openFenceSession ? addresses : []) {
      try {
        this.#session = await this.#engine.openFenceSession?.(address);
        if (this.#closed) this.close();
        this.error = undefined;
        if (this.#session) return this.#session;
      } catch (error) {
        this.error = messageOf(error);
      }
    }
    this.#reopenAtMs = this.#clock.nowMs() + REOPEN_AFTER_MS;
    throw new Error(this.error);
  }

  #inBackground<T>(work: Promise<T>): Promise<T | undefined> {
    const settled = work
      .catch(() => undefined)
      .finally(() => {
        this.#background = undefined;
      });
    this.#background = settled;
    return settled;
  }
}

/** A node's own address, then the others of the same server: the first may be a pooler's, which cannot hold a lock. */
export function addressesOf(node: NodeView, { nodes }: Snapshot): string[] {
  const aliases = nodes.filter((other) => node.server && other.server?.serverId === node.server.serverId);
  return [...new Set([node, ...aliases].map(({ address }) => address))];
}
