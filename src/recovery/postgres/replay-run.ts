import type pg from "pg";
import type { Endpoint } from "../../config/logins.ts";
import { dropPostgres } from "../../engines/postgres/connect.ts";
import { messageOf, UserError } from "../../support/errors.ts";
import type { ReplayOutcome } from "../dialect.ts";
import type { Progress } from "../engine-recovery.ts";
import { scriptParts } from "../script-reader.ts";
import { HELD, RUNTIME, TOTALS } from "./replay-runtime.ts";
import { CALL_STAGE, CALL_TRANSACTION } from "./replay-statements.ts";
import { connectSurvivor } from "./replay-survivor.ts";

export const DATABASE_MARK = "-- Database ";
export const CALL_ADVANCE = "CALL pg_temp.advance(";

const MAX_REASONS = 20;
/** A rehearsal keeps its row locks until it rolls back, and the application waits behind them. */
const REHEARSAL_MS = 1000;
/** Transactions per commit, which is one wait for the disk and the standbys. Below 64, a snapshot lists them all. */
const GROUP = 50;
const GROUP_CHARACTERS = 1 << 20;

/** Does what psql would do with the script, over splitguard's own connection. */
export async function runScript(
  script: string,
  survivor: Endpoint,
  rehearse: boolean,
  progress: Progress,
): Promise<ReplayOutcome> {
  const outcome: ReplayOutcome = { applied: 0, already: 0, held: 0, reasons: [], untried: 0 };
  let session: Session | undefined;
  try {
    for await (const part of scriptParts(script, rehearse ? "rehearsing" : "replaying", progress)) {
      if (part.startsWith(DATABASE_MARK)) {
        await session?.finish();
        const database: string = JSON.parse(part.slice(DATABASE_MARK.length, part.indexOf("\n")));
        session = new Session(await connectSurvivor(survivor, database), rehearse, outcome);
        await session.start();
      } else if ([CALL_TRANSACTION, CALL_STAGE, CALL_ADVANCE].some((call) => part.startsWith(call))) {
        await session?.add(part);
      }
    }
    await session?.finish();
    return outcome;
  } catch (error) {
    throw new UserError(`the ${rehearse ? "rehearsal" : "replay"} stopped: ${messageOf(error)}`);
  } finally {
    session?.close();
  }
}

class Session {
  readonly #client: pg.Client;
  readonly #rehearse: boolean;
  readonly #outcome: ReplayOutcome;
  #stopAtMs = Number.POSITIVE_INFINITY;
  #calls = 0;
  #pending = "";

  constructor(client: pg.Client, rehearse: boolean, outcome: ReplayOutcome) {
    this.#client = client;
    this.#rehearse = rehearse;
    this.#outcome = outcome;
  }

  async start(): Promise<void> {
    await this.#client.query(
      `SET splitguard.rehearse = ${this.#rehearse}; ${this.#rehearse ? "BEGIN;" : ""}${RUNTIME}`,
    );
    if (this.#rehearse) this.#stopAtMs = performance.now() + REHEARSAL_MS;
  }

  async add(call: string): Promise<void> {
    if (this.#rehearse && call.startsWith(CALL_STAGE)) this.#stopAtMs = 0;
    if (performance.now() > this.#stopAtMs) {
      if (call.startsWith(CALL_TRANSACTION)) this.#outcome.untried++;
      return;
    }
    this.#pending += call;
    if (++this.#calls % GROUP === 0 || this.#pending.length > GROUP_CHARACTERS) await this.#send();
  }

  async finish(): Promise<void> {
    await this.#send();
    const outcome = this.#outcome;
    const held = await this.#client.query(`${HELD} LIMIT ${MAX_REASONS - outcome.reasons.length}`);
    outcome.reasons.push(...held.rows);
    for (const totals of (await this.#client.query<ReplayOutcome>(TOTALS)).rows) {
      outcome.applied += totals.applied;
      outcome.already += totals.already;
      outcome.held += totals.held;
    }
    // The lock is released before this returns, so a run that follows at once finds it free.
    await this.#client.query(`${this.#rehearse ? "ROLLBACK;" : ""} SELECT pg_advisory_unlock_all()`);
    this.close();
  }

  close(): void {
    dropPostgres(this.#client);
  }

  async #send(): Promise<void> {
    const calls = this.#pending;
    this.#pending = "";
    if (calls) await this.#client.query(calls);
  }
}
