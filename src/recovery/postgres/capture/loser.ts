import { setTimeout as sleep } from "node:timers/promises";
import type { Endpoint } from "../../../config/logins.ts";
import { messageOf } from "../../../support/errors.ts";
import type { Capture } from "../bundle.ts";
import { historyFork } from "../wal/log.ts";
import { NoSpace } from "./folder.ts";
import type { LogCopy } from "./log-copy.ts";
import { readLoserState } from "./loser-state.ts";
import { type Identity, tryIdentify } from "./server.ts";

/** How long the loser's log waits to hear from the survivor where to start. */
const SURVIVOR_PATIENCE_MS = 300;

/** Draws the log from a server that may be stopped or rewound at any moment. */
export class Loser {
  /** Why it has no more to give. After a failure that `mayPass`, it is worth asking again. */
  gone?: { reason: string; mayPass: boolean };
  /** As last seen. */
  identity?: Identity;
  readonly #endpoint: Endpoint;
  readonly #copy: LogCopy;
  readonly #capture: Capture;

  constructor(endpoint: Endpoint, copy: LogCopy, capture: Capture) {
    this.#endpoint = endpoint;
    this.#copy = copy;
    this.#capture = capture;
  }

  /** Extends the copy, unless the server's log is no longer the one that was being copied. */
  async append(identity: Identity | Error): Promise<void> {
    const copy = this.#copy;
    const { fork, systemId } = this.#capture;
    try {
      if (identity instanceof Error) throw identity;
      this.identity = identity;
      // Until a divergent record is saved, a loser that was rewound continues the copy just as well.
      const undecided = fork === undefined || fork >= copy.log.end;
      const moved = identity.timeline !== copy.log.timelines.at(-1)?.id;
      if (
        identity.systemId !== systemId ||
        (undecided && moved) ||
        !(await copy.isContinuedBy(this.#endpoint, identity))
      ) {
        this.gone = { reason: "was rewound or rebuilt", mayPass: false };
        return;
      }
      await copy.extendTo(this.#endpoint, identity, identity.end);
      await copy.saveHistory(identity);
    } catch (error) {
      if (error instanceof NoSpace) throw error;
      this.gone = { reason: `does not send its WAL (${messageOf(error)})`, mayPass: true };
    }
  }

  /** Copies back to where the fork is likely. With no word from the survivor, that is as far as the log goes. */
  async reachLikelyFork(asked: Promise<Identity | Error>): Promise<void> {
    const { log } = this.#copy;
    const stepBack = () => log.start > 0 && this.reach(log.start - 1);
    let survivor = await Promise.race([asked, sleep(SURVIVOR_PATIENCE_MS)]);
    while (!survivor && (await stepBack())) survivor = await Promise.race([asked, sleep(0)]);
    const known = survivor instanceof Error ? undefined : survivor;
    if (known && (await this.reach(historyFork(log.timelines, known.timelines) ?? known.end))) return;
    while (await stepBack());
  }

  reach(lsn: number): Promise<boolean> {
    return this.#copy.reach(lsn, this.gone ? undefined : this.#endpoint);
  }

  /** Appends again, and notes whether that was the last that the server could commit. */
  async catchUp(standbyIsFinal: boolean): Promise<void> {
    if (this.gone) return;
    const capture = this.#capture;
    const state = await readLoserState(this.#endpoint).catch(() => undefined);
    await this.append(await tryIdentify(this.#endpoint));
    if (this.gone) return;
    if (this.identity?.inRecovery) capture.sealed ||= standbyIsFinal;
    else if (state) capture.sealed = state.fenced;
    if (state?.synchronous !== undefined) capture.synchronous ||= state.synchronous;
  }
}
