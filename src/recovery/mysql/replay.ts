import type { Endpoint } from "../../config/logins.ts";
import { errorNumber, type Session } from "../../engines/mysql/connect.ts";
import { messageOf, UserError } from "../../support/errors.ts";
import type { ReplayDialect, ReplayOutcome } from "../dialect.ts";
import type { Progress } from "../engine-recovery.ts";
import { scriptParts } from "../script-reader.ts";
import { FINISH, TRANSACTION_MARK, transactionSql } from "./statements.ts";
import { connectSurvivor, MysqlSurvivor, TEXT_SETTINGS } from "./survivor.ts";

const MAX_REASONS = 20;
/** A rehearsal keeps its row locks until it rolls back, and the application waits behind them. */
const REHEARSAL_MS = 1000;
const PACKET_CHARACTERS = 1 << 20;
/** No access, or a read-only server: every other transaction would fail in the same way. */
const HOPELESS = [1044, 1142, 1143, 1227, 1290];
const LOCK = "'splitguard.replay'";

/** With foreign keys on, a cascade could take rows that only the survivor has. Each transaction checks them instead. */
const RUNTIME = `${TEXT_SETTINGS}
SET SESSION autocommit = 0, foreign_key_checks = 0, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1;
SET @ready = GET_LOCK(${LOCK}, 0) AND @@read_only IN ('0', 'OFF'); SET @go = @ready;`;

const PREAMBLE = `--
-- Run it on the survivor:   mysql --force --binary-mode -h HOST -u USER -p < replay.sql
--
-- Each paragraph is one lost transaction. It commits only if every statement affects exactly one row. Otherwise it
-- is held back, with all that builds on it. Those that were applied are listed in splitguard.replayed, and running
-- this file again skips them. Nothing is applied on a read-only server, or while another replay runs.
${RUNTIME}

`;

export const mysqlDialect: ReplayDialect = {
  openSurvivor: (endpoint) => new MysqlSurvivor(endpoint),
  preamble: PREAMBLE,
  beginDatabase: () => "",
  transaction: transactionSql,
  endDatabase: () => "",
  run,
};

/** Does what the mysql client would do with the script, and counts the outcomes. */
async function run(script: string, survivor: Endpoint, rehearse: boolean, progress: Progress): Promise<ReplayOutcome> {
  const session = await connectSurvivor(survivor);
  try {
    const ready = (await session.batch(`${RUNTIME} SAVEPOINT lost; SELECT @ready AS ready`)).at(-1)?.[0]?.ready;
    if (ready !== "1") throw new Error("the server is read-only, or another replay is running on it");
    await session.rows("SELECT 1 FROM splitguard.replayed LIMIT 0");
    const replay = new Replay(session, rehearse);
    for await (const part of scriptParts(script, rehearse ? "rehearsing" : "replaying", progress)) {
      if (part.startsWith(TRANSACTION_MARK)) await replay.add(part);
    }
    // The lock is released before this returns, so a run that follows at once finds it free.
    await session.batch(`ROLLBACK; DO RELEASE_LOCK(${LOCK})`);
    return replay.outcome;
  } catch (error) {
    throw new UserError(`the ${rehearse ? "rehearsal" : "replay"} stopped: ${messageOf(error)}`);
  } finally {
    session.close();
  }
}

class Replay {
  readonly outcome: ReplayOutcome = { applied: 0, already: 0, held: 0, reasons: [], untried: 0 };
  #stopAtMs: number;
  /** The server's error in the transaction at hand. */
  #failure?: string;

  constructor(
    private readonly session: Session,
    private readonly rehearse: boolean,
  ) {
    this.#stopAtMs = rehearse ? performance.now() + REHEARSAL_MS : Number.POSITIVE_INFINITY;
  }

  async add(part: string): Promise<void> {
    const [mark = "", ...lines] = part.trimEnd().split("\n");
    const end = lines.indexOf(FINISH);
    // A transaction in several parts would hold its locks for too long.
    if (this.rehearse && end < 0) this.#stopAtMs = 0;
    if (performance.now() > this.#stopAtMs) {
      if (end >= 0) this.outcome.untried++;
      return;
    }
    for (const packet of packets(end < 0 ? lines : lines.slice(0, end))) await this.#attempt(packet);
    if (end >= 0) await this.#finish(mark.slice(TRANSACTION_MARK.length), lines.slice(end + 1).join("\n"));
  }

  async #attempt(sql: string): Promise<void> {
    if (this.#failure !== undefined) return;
    await this.session.batch(sql).catch((error) => {
      const number = errorNumber(error);
      if (number === undefined || HOPELESS.includes(number)) throw error;
      this.#failure = messageOf(error);
    });
  }

  async #finish(transaction: string, afterwards: string): Promise<void> {
    const { go, already } = await this.session.row("SELECT @go AS go, @already AS already");
    const applied = go === "1" && this.#failure === undefined;
    const [keep, discard] = this.rehearse ? ["SAVEPOINT lost", "ROLLBACK TO lost"] : ["COMMIT", "ROLLBACK"];
    await this.session.batch(`${applied ? keep : discard}; SET @go = @ready; ${afterwards}`);
    const result = applied ? "applied" : already === "1" ? "already" : "held";
    this.outcome[result]++;
    if (result === "held" && this.outcome.reasons.length < MAX_REASONS) {
      const reason = this.#failure ?? "a row is not as it was found, or it builds on a transaction that is held back";
      this.outcome.reasons.push({ transaction, reason });
    }
    this.#failure = undefined;
  }
}

function* packets(lines: string[]): Generator<string> {
  let packet = "";
  for (const line of lines) {
    if (packet && packet.length + line.length > PACKET_CHARACTERS) {
      yield packet;
      packet = "";
    }
    packet += line;
  }
  if (packet) yield packet;
}
