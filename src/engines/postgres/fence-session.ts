import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import pg from "pg";
import type { Endpoint } from "../../config/logins.ts";
import type { FenceMarker } from "../../core/snapshot.ts";
import { messageOf } from "../../support/errors.ts";
import type { FenceSession, Inspection } from "../engine.ts";
import { decodeMarker, encodeMarker, type Settings } from "../marker.ts";
import { connectPostgres, dropPostgres } from "./connect.ts";
import {
  alterSystem,
  FENCE_SETTINGS,
  type FenceState,
  GATE_SETTINGS,
  IN_EFFECT,
  INTRODUCE_MARKER,
  MARKER_SETTING,
  QUIET_SETTINGS,
  SENTINEL,
  SUBSCRIPTION_SETTINGS,
} from "./fence-settings.ts";
import { SERVER_ID, SYSTEM_ID } from "./identity.ts";

const STATEMENT_TIMEOUT_MS = 5000;
const READ_BACK_TIMEOUT_MS = 5000;
/** Commits must have stopped for this long. */
const QUIET_MS = 200;
/** Logins that were under way at the reload arrive in its first moments, so the first sweeps come close together. */
const FIRST_SWEEPS_MS = [0, 0, 1, 2, 4];
const UNDEFINED_FILE = "58P01";
const TOO_MANY_CONNECTIONS = "53300";
const TERMINATED = "57P01";
const NOT_AUTHORIZED = "28000";

/** A server's own defaults may cancel a step, or be unusable on a standby, as serializable is. */
const SESSION_OPTIONS = [
  "idle_session_timeout=0",
  `statement_timeout=${STATEMENT_TIMEOUT_MS}`,
  "default_transaction_isolation=read\\ committed",
  "search_path=pg_catalog",
];

/** The database's encoding may lack the letters of a node's name. */
const asciiJson = (json: string) =>
  json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export class PostgresFenceSession implements FenceSession {
  alive = true;
  readonly #client: pg.Client;
  readonly #endpoint: Endpoint;
  /** Why pg_hba.conf could not be changed, when it could not. */
  #hbaError?: string;

  static async open(endpoint: Endpoint): Promise<PostgresFenceSession> {
    const client = await connectPostgres(endpoint, {
      query_timeout: STATEMENT_TIMEOUT_MS,
      options: SESSION_OPTIONS.map((option) => `-c ${option}`).join(" "),
    });
    const session = new PostgresFenceSession(client, endpoint);
    try {
      await client.query(INTRODUCE_MARKER);
      // Warms the server's caches.
      await session.inspect();
    } catch (error) {
      session.close();
      throw error;
    }
    return session;
  }

  private constructor(client: pg.Client, endpoint: Endpoint) {
    this.#client = client;
    this.#endpoint = endpoint;
    client.on("error", () => this.close());
  }

  async lock(): Promise<void> {
    await this.#query("SELECT splitguard.take_lock()");
  }

  async unlock(): Promise<void> {
    await this.#query("SELECT pg_advisory_unlock_all()");
  }

  async inspect(): Promise<Inspection> {
    const { stored, server_id, system_id, standby, state } = await this.#state();
    const marker = stored ?? decodeMarker(state.hba);
    const unfenced = (name: string) => (state.written[name] === SENTINEL ? null : (state.written[name] ?? null));
    return {
      serverId: server_id,
      lineage: system_id,
      role: standby ? "standby" : "primary",
      fence: marker && { kind: marker.kind, incident: marker.incident, node: marker.node },
      previous:
        stored?.previous ?? Object.fromEntries(Object.keys(FENCE_SETTINGS).map((name) => [name, unfenced(name)])),
    };
  }

  async apply(marker: FenceMarker, previous: Settings): Promise<void> {
    // The marker goes first, so that no part of a fence is ever there without it. Each ALTER SYSTEM waits for the
    // disk, so the gate, which alone stops every ordinary client, takes effect before the rest is written.
    const { session_preload_libraries, ...forStragglers } = GATE_SETTINGS;
    await this.#alter({ [MARKER_SETTING]: asciiJson(encodeMarker(marker, previous)), session_preload_libraries });
    await this.#query("SELECT pg_reload_conf(), splitguard.sweep()");
    for (const pause of FIRST_SWEEPS_MS) {
      if (pause > 0) await sleep(pause);
      await this.#query("SELECT splitguard.sweep()");
    }
    for (const [name, value] of Object.entries(forStragglers)) {
      await this.#query(alterSystem(name, value));
      await this.#query("SELECT pg_reload_conf(), splitguard.sweep()");
    }
    // pg_hba.conf also stops the logins that can skip the gate. Where it is read-only, the sweeps deal with them.
    this.#hbaError = await this.#query("SELECT splitguard.close_logins($1), pg_reload_conf(), splitguard.sweep()", [
      asciiJson(encodeMarker(marker, {})),
    ]).then(() => undefined, messageOf);
    const { state } = await this.#state();
    await this.#alter({ ...QUIET_SETTINGS, ...(state.subscriptions && SUBSCRIPTION_SETTINGS) });
    await this.#query("SELECT pg_reload_conf(), splitguard.sweep()");
  }

  async verify(): Promise<string> {
    const deadlineMs = performance.now() + READ_BACK_TIMEOUT_MS;
    let quiet = { sinceMs: performance.now(), transactions: "" };
    for (;;) {
      const now = await this.#query<{
        ended: number;
        transactions: string;
        in_effect: boolean;
        standby: boolean;
        prepared: number;
      }>(
        `SELECT splitguard.sweep() AS ended, pg_snapshot_xmax(pg_current_snapshot())::text AS transactions,
           ${IN_EFFECT} AND current_setting('synchronous_standby_names') = '${SENTINEL}' AS in_effect,
           pg_is_in_recovery() AS standby, (SELECT count(*)::int FROM pg_prepared_xacts) AS prepared`,
      );
      const committing = !now.standby && now.transactions !== quiet.transactions;
      const trouble =
        (!now.in_effect && "the fence's settings did not take effect") ||
        (now.ended > 0 && "sessions keep getting in") ||
        (committing && "transactions keep ending");
      if (trouble && performance.now() > deadlineMs) throw new Error(trouble);
      if (trouble) quiet = { sinceMs: performance.now(), transactions: now.transactions };
      else if (performance.now() - quiet.sinceMs >= QUIET_MS) {
        // A test login can time out on a busy server, which says nothing against the fence.
        await pRetry(() => this.#expectRefusal(), { retries: 2, minTimeout: 50 });
        return this.#describeVerified(now.prepared);
      }
      await sleep(10);
    }
  }

  async sweep(): Promise<number> {
    const { ended } = await this.#query<{ ended: number }>(
      `SELECT CASE WHEN ${IN_EFFECT} THEN splitguard.sweep() ELSE 0 END AS ended`,
    );
    return ended;
  }

  async lift(): Promise<void> {
    const { stored, state, in_effect } = await this.#state();
    // Restoring synchronous_standby_names would acknowledge any commit that waits on it.
    await this.sweep();
    // A setting that someone changed since is theirs now.
    const ours = Object.entries(FENCE_SETTINGS).filter(
      ([name, value]) => state.written[name] === value && (stored !== undefined || value === SENTINEL),
    );
    if (ours.length === 0 && !stored && !state.hba) return;
    await this.#alter(Object.fromEntries(ours.map(([name]) => [name, stored?.previous[name] ?? null])));
    // The marker goes after the settings and stays loaded until the reload, so a lift that is cut short can be finished.
    if (stored || in_effect) await this.#alter({ [MARKER_SETTING]: null });
    // One statement, since lines that are gone from the file but still loaded would show nowhere.
    const opensLogins = state.hba && state.hba_valid;
    await this.#query(`SELECT ${opensLogins ? "splitguard.open_logins(), " : ""}pg_reload_conf()`);
    if (!state.hba_valid)
      throw new Error("pg_hba.conf has errors, so the server keeps the rules that it has; see pg_hba_file_rules");
    const deadlineMs = performance.now() + READ_BACK_TIMEOUT_MS;
    while ((await this.inspect()).fence) {
      if (performance.now() > deadlineMs)
        throw new Error("the server did not reload its settings; look for an error in its log");
      await sleep(5);
    }
  }

  close(): void {
    if (this.alive) dropPostgres(this.#client);
    this.alive = false;
  }

  async #state() {
    const row = await this.#query<{
      server_id: string;
      system_id: string;
      standby: boolean;
      in_effect: string | null;
      state: FenceState;
    }>(
      `SELECT ${SERVER_ID} AS server_id, ${SYSTEM_ID} AS system_id, pg_is_in_recovery() AS standby,
         current_setting('${MARKER_SETTING}', true) AS in_effect, splitguard.fence_state() AS state`,
    );
    return { ...row, stored: decodeMarker(row.state.written[MARKER_SETTING] ?? row.in_effect) };
  }

  async #alter(settings: Settings): Promise<void> {
    for (const [name, value] of Object.entries(settings)) await this.#query(alterSystem(name, value));
  }

  async #expectRefusal(): Promise<void> {
    // The fencer's own login, without asking for its exemption.
    if (await this.#refuses({}, [UNDEFINED_FILE, TOO_MANY_CONNECTIONS])) return;
    // A database's own session_preload_libraries lets everyone past the gate. Then pg_hba.conf must hold alone.
    const { state } = await this.#state();
    const { user } = await this.#query<{ user: string }>(
      "SELECT min(rolname::text) AS user FROM pg_roles WHERE rolsuper AND rolcanlogin",
    );
    const closed = state.hba && state.hba_valid;
    if (!closed || !(await this.#refuses({ user, password: undefined }, [NOT_AUTHORIZED])))
      throw new Error("a test login was accepted");
  }

  async #refuses(login: Partial<Endpoint>, codes: string[]): Promise<boolean> {
    try {
      const endpoint = { ...this.#endpoint, ...login, fencer: false };
      dropPostgres(await connectPostgres(endpoint, { query_timeout: STATEMENT_TIMEOUT_MS }));
      return false;
    } catch (error) {
      if (error instanceof pg.DatabaseError && codes.includes(error.code ?? "")) return true;
      throw new Error(`a test login failed, but not at the fence: ${messageOf(error)}`);
    }
  }

  async #describeVerified(prepared: number): Promise<string> {
    const { state } = await this.#state();
    const hbaProblem = this.#hbaError ?? (state.hba_valid ? undefined : "it has errors, so the server ignores it");
    return [
      "logins are refused, no session is left and commits have stopped",
      ...(prepared > 0 ? [`${prepared} prepared transactions remain, and nobody can commit them`] : []),
      ...(hbaProblem ? [`pg_hba.conf is not part of the fence (${hbaProblem})`] : []),
    ].join("; ");
  }

  /** After anything but the server's own refusal, the state of the connection and of its lock is unknown. */
  async #query<Row extends pg.QueryResultRow>(sql: string, values?: string[]): Promise<Row> {
    try {
      return (await this.#client.query<Row>(sql, values)).rows[0] as Row;
    } catch (error) {
      // The severity is in the server's language.
      if (!(error instanceof pg.DatabaseError) || error.severity === "FATAL" || error.code === TERMINATED) this.close();
      throw error;
    }
  }
}
