import { setTimeout as sleep } from "node:timers/promises";
import type { Endpoint } from "../../config/logins.ts";
import type { FenceMarker } from "../../core/snapshot.ts";
import type { FenceSession, Inspection } from "../engine.ts";
import { encodeMarker, type Settings } from "../marker.ts";
import { clientIds } from "./clients.ts";
import { byName, errorNumber, literal, Session } from "./connect.ts";
import { countBy, gtidsOf } from "./gtid.ts";
import { type Facts, type Reading, readAfresh, readServer } from "./reading.ts";
import { hasNewSource, type Placement } from "./topology.ts";
import { PERSISTED, undoStatements } from "./undo.ts";

const STATEMENT_TIMEOUT_MS = 5000;
/** How long a fence keeps trying to get past sessions that were killed and are still rolling back. */
const BLOCKED_TIMEOUT_MS = 15_000;
const READ_BACK_TIMEOUT_MS = 5000;
/** Commits must have stopped for this long. */
const QUIET_MS = 200;
const LOCK = "'splitguard.fence'";
const NO_SUCH_SESSION = 1094;
const LOCK_WAIT_TIMEOUT = 1205;

const flag = (on: boolean | undefined) => (on ? "ON" : "OFF");

export interface FenceContext {
  /** splitguard's own users. */
  readonly spared: readonly string[];
  place(reading: Reading): Placement;
}

/**
 * MySQL is fenced by offline_mode and super_read_only, and MariaDB by locking its accounts and by read_only.
 * Nothing that this session does is logged, so the fence neither replicates nor takes a GTID.
 */
export class MysqlFenceSession implements FenceSession {
  readonly #session: Session;
  readonly #context: FenceContext;
  #reading?: Reading;

  static async open(endpoint: Endpoint, context: FenceContext): Promise<MysqlFenceSession> {
    const session = await Session.open(endpoint, STATEMENT_TIMEOUT_MS);
    try {
      await session.rows("SET SESSION sql_log_bin = 0, lock_wait_timeout = 1, innodb_lock_wait_timeout = 1");
      const fence = new MysqlFenceSession(session, context);
      await fence.inspect();
      return fence;
    } catch (error) {
      session.close();
      throw error;
    }
  }

  private constructor(session: Session, context: FenceContext) {
    this.#session = session;
    this.#context = context;
  }

  get alive(): boolean {
    return this.#session.alive;
  }

  get #mariadb(): boolean {
    return this.#session.flavor === "mariadb";
  }

  async lock(): Promise<void> {
    const { other } = await this.#session.row(`SELECT NULLIF(IS_USED_LOCK(${LOCK}), CONNECTION_ID()) AS other`);
    if (other) await this.#kill(Number(other));
    const { taken } = await this.#session.row(
      `SELECT IF(IS_USED_LOCK(${LOCK}) <=> CONNECTION_ID(), 1, GET_LOCK(${LOCK}, 3)) AS taken`,
    );
    if (taken !== "1") throw new Error("another session holds the lock on the server");
  }

  async unlock(): Promise<void> {
    await this.#session.rows(`DO RELEASE_LOCK(${LOCK})`);
  }

  async inspect(): Promise<Inspection> {
    const reading = await readAfresh(this.#session);
    const { facts, marker } = reading;
    if (!facts.provisioned) throw new Error("the schema splitguard is missing; run `splitguard provision`");
    this.#reading = reading;
    const { role, lineage } = this.#context.place(reading);
    return {
      serverId: facts.identity,
      lineage,
      role,
      fence: marker && { kind: marker.kind, incident: marker.incident, node: marker.node },
      previous: marker?.previous ?? { role, ...(await this.#settings(reading)) },
    };
  }

  async apply(marker: FenceMarker, previous: Settings): Promise<void> {
    const { facts, superReadOnly } = await this.#read();
    const semiSync = this.#mariadb ? undefined : facts.semiSync?.variable;
    // The marker goes first, so that no part of a fence is ever there without it.
    await this.#pushThrough(async () => {
      if (superReadOnly) await this.#session.rows("SET GLOBAL super_read_only = OFF");
      await this.#session.rows(`REPLACE INTO splitguard.fence VALUES (1, ${literal(encodeMarker(marker, previous))})`);
    });
    // offline_mode drops the replicas too, which can end a semi-sync wait with an acknowledgement.
    if (semiSync) await this.#endClients();
    if (!this.#mariadb) await this.#session.rows("SET PERSIST offline_mode = ON");
    await this.#pushThrough((blocked) => this.#stopCommits(blocked, semiSync));
    if (this.#mariadb && previous.event_scheduler === "ON")
      await this.#session.batch("CALL splitguard.run_events(FALSE)");
    // One may have been prepared since the last look. None can be from here on.
    if (!this.#mariadb && (await this.#prepared()) > 0 && !(await this.#accountsLocked())) {
      await this.#session.rows("SET GLOBAL super_read_only = OFF");
      await this.#pushThrough(() => this.#stopCommits(true, semiSync));
    }
    if (semiSync) await this.#session.rows(`SET GLOBAL ${semiSync} = ON`);
    await this.#endClients();
  }

  async verify(): Promise<string> {
    const deadlineMs = performance.now() + READ_BACK_TIMEOUT_MS;
    let quiet = { sinceMs: performance.now(), commits: -1 };
    for (;;) {
      const ended = await this.sweep();
      const reading = await this.#read();
      const commits = countBy(gtidsOf(reading.history), reading.facts.author);
      const trouble =
        (!(await this.#inEffect(reading)) && "the fence's settings did not take effect") ||
        (ended > 0 && "sessions keep getting in") ||
        (commits !== quiet.commits && "transactions keep committing");
      if (trouble && performance.now() > deadlineMs) throw new Error(trouble);
      if (trouble) quiet = { sinceMs: performance.now(), commits };
      else if (performance.now() - quiet.sinceMs >= QUIET_MS) return this.#describeVerified(reading.facts);
      await sleep(20);
    }
  }

  /** While its accounts are not locked, a fenced MySQL lets administrators in. They cannot write, so they may stay. */
  async sweep(): Promise<number> {
    return (await this.#accountsLocked()) ? this.#endClients() : 0;
  }

  async lift(): Promise<void> {
    const reading = await readAfresh(this.#session);
    if (!reading.marker) return;
    for (const statement of undoStatements(this.#mariadb, reading.marker.previous, hasNewSource(reading))) {
      await this.#session.batch(statement);
    }
    if ((await this.#read()).marker) throw new Error("the marker is still on the server");
  }

  close(): void {
    this.#session.close();
  }

  #read(): Promise<Reading> {
    return this.#reading ? readServer(this.#session, this.#reading.facts) : readAfresh(this.#session);
  }

  async #settings({ readOnly, superReadOnly, offlineMode, channels, facts }: Reading): Promise<Settings> {
    const shared = { read_only: flag(readOnly), sources: channels.map(({ source }) => source).join(" ") };
    if (this.#mariadb)
      return { ...shared, ...(await this.#session.row("SELECT @@event_scheduler AS event_scheduler")) };
    const persisted = await this.#persisted();
    return {
      ...shared,
      super_read_only: flag(superReadOnly),
      offline_mode: flag(offlineMode),
      semi_sync: facts.semiSync?.variable ?? null,
      ...Object.fromEntries(PERSISTED.map((name) => [`persisted_${name}`, persisted[name] ?? null])),
    };
  }

  async #persisted(): Promise<Settings> {
    return byName(
      await this.#session.rows(`SELECT VARIABLE_NAME AS Variable_name, VARIABLE_VALUE AS Value
        FROM performance_schema.persisted_variables WHERE VARIABLE_NAME IN (${PERSISTED.map(literal).join()})`),
    );
  }

  /**
   * On MySQL, privileged clients get past offline_mode. They are locked out where they could block the fence again,
   * wait on semi-sync again, or commit a prepared XA transaction, which super_read_only allows.
   */
  async #stopCommits(blocked: boolean, semiSync: string | undefined): Promise<void> {
    if (this.#mariadb || blocked || semiSync || (await this.#prepared()) > 0) await this.#lockAccounts();
    await this.#endClients();
    // A killed session keeps waiting for its replica, and blocks the next step. Its client is gone and hears nothing.
    if (semiSync) await this.#session.rows(`SET GLOBAL ${semiSync} = OFF`);
    await this.#session.rows(this.#mariadb ? "SET GLOBAL read_only = ON" : "SET PERSIST super_read_only = ON");
  }

  /** Runs a step that others' locks can block, ending those others until it gets through. */
  async #pushThrough(step: (blocked: boolean) => Promise<void>): Promise<void> {
    const deadlineMs = performance.now() + BLOCKED_TIMEOUT_MS;
    for (let blocked = false; ; blocked = true) {
      try {
        return await step(blocked);
      } catch (error) {
        if (errorNumber(error) !== LOCK_WAIT_TIMEOUT) throw error;
        if (performance.now() > deadlineMs) throw new Error("sessions that were ended still hold their locks");
        await this.#endClients();
      }
    }
  }

  /** Resolves with how many were not locked before. */
  async #lockAccounts(): Promise<number> {
    const [[row] = []] = await this.#session.batch("CALL splitguard.lock_accounts()");
    return Number(row?.locked);
  }

  async #accountsLocked(): Promise<boolean> {
    return (await this.#session.rows("SELECT 1 FROM splitguard.locked_accounts LIMIT 1")).length > 0;
  }

  async #prepared(): Promise<number> {
    return (await this.#session.rows("XA RECOVER")).length;
  }

  async #endClients(): Promise<number> {
    const ids = await clientIds(this.#session, this.#context.spared);
    for (const id of ids) await this.#kill(id);
    return ids.length;
  }

  async #kill(id: number): Promise<void> {
    await this.#session.rows(`KILL CONNECTION ${id}`).catch((error) => {
      if (errorNumber(error) !== NO_SUCH_SESSION) throw error;
    });
  }

  async #inEffect({ marker, readOnly, superReadOnly, offlineMode }: Reading): Promise<boolean> {
    if (!marker || !readOnly) return false;
    if (this.#mariadb) return (await this.#lockAccounts()) === 0;
    const persisted = await this.#persisted();
    return Boolean(superReadOnly && offlineMode) && PERSISTED.every((name) => persisted[name] === "ON");
  }

  async #describeVerified({ gtids }: Facts): Promise<string> {
    const prepared = await this.#prepared();
    return [
      (await this.#accountsLocked())
        ? "logins are refused, no session is left and commits have stopped"
        : "sessions were ended, commits have stopped, and only administrators can log in, to read",
      ...(prepared > 0 ? [`${prepared} prepared XA transactions remain, and nobody can commit them`] : []),
      ...(gtids ? [] : ["without GTIDs, that commits have stopped rests on the settings alone"]),
    ].join("; ");
  }
}
