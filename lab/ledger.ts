import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { messageOf } from "../src/support/errors.ts";
import type { PostgresServer } from "./postgres-server.ts";
import { waitFor } from "./wait.ts";

/** An ordinary role, which owns the ledger's table. */
export const APP = { user: "app", password: "lab-app-password" };

export interface LedgerOptions {
  /** Made if missing, as `(id bigint PRIMARY KEY, note text)`. By default `ledger`, which several ledgers may share. */
  table?: string;
  clients?: number;
  /** Commits a second for each client; 100 by default. */
  rate?: number;
  /** Override read-only defaults and `synchronous_commit`, which defeats the simple fences. */
  stubborn?: boolean;
  superuser?: boolean;
}

export interface Ack {
  id: number;
  /** When the client heard of the commit, in milliseconds since the epoch. */
  atMs: number;
}

// Shared by all ledgers, so that two sides of a split never write the same id.
let nextId = 1;

/** Clients with a direct DSN that commit numbered rows, reconnect at once, and remember each acknowledgement. */
export class Ledger {
  readonly acks: Ack[] = [];
  readonly table: string;
  /** How many logins and commits have failed. */
  failures = 0;
  lastError?: string;
  private writing = true;
  private readonly sessions = new Set<pg.Client>();
  private readonly clients: Promise<void>[];

  constructor(
    private readonly server: PostgresServer,
    private readonly options: LedgerOptions,
  ) {
    this.table = options.table ?? "ledger";
    this.clients = Array.from({ length: options.clients ?? 1 }, () => this.keepWriting());
    server.lab.defer(() => this.interrupt());
  }

  get lastAckMs(): number | undefined {
    return this.acks.at(-1)?.atMs;
  }

  /** Waits for `count` acknowledgements more than there are now. */
  async waitForAcks(count = 1, timeoutMs?: number): Promise<void> {
    const wanted = this.acks.length + count;
    await waitFor(`${count} more commits on ${this.server.name}`, () => this.acks.length >= wanted, timeoutMs).catch(
      (error: Error) => {
        throw new Error(`${error.message}; the client's last error: ${this.lastError}`);
      },
    );
  }

  /** Waits until `count` attempts in a row have failed. */
  async waitUntilRefused(count = 5, timeoutMs?: number): Promise<void> {
    let [acks, failures] = [this.acks.length, this.failures];
    const refused = () => {
      if (this.acks.length !== acks) [acks, failures] = [this.acks.length, this.failures];
      return this.failures - failures >= count;
    };
    await waitFor(`${this.server.name} to refuse writes`, refused, timeoutMs);
  }

  /** Lets commits in flight finish, unless they hang. */
  async stop(): Promise<void> {
    this.writing = false;
    await Promise.race([Promise.all(this.clients), sleep(2000, undefined, { ref: false })]);
    this.interrupt();
  }

  /** The acknowledged ids that `survivor` lacks. */
  async lost(survivor: PostgresServer): Promise<number[]> {
    const sql = `SELECT id FROM unnest($1::int[]) id EXCEPT SELECT id::int FROM ${this.table} ORDER BY 1`;
    const rows = await survivor.query<{ id: number }>(sql, [this.acks.map(({ id }) => id)]);
    return rows.map(({ id }) => id);
  }

  private interrupt(): void {
    this.writing = false;
    for (const session of this.sessions) void session.end();
  }

  private async keepWriting(): Promise<void> {
    const intervalMs = 1000 / (this.options.rate ?? 100);
    while (this.writing) {
      await this.writeUntilCut(intervalMs).catch((error) => {
        this.failures++;
        this.lastError = messageOf(error);
        return sleep(Math.min(intervalMs, 10));
      });
    }
  }

  private async writeUntilCut(intervalMs: number): Promise<void> {
    const { stubborn, superuser } = this.options;
    const session = await this.server.connect({ application_name: "ledger", ...(!superuser && APP) });
    this.sessions.add(session);
    try {
      if (stubborn) await session.query("SET default_transaction_read_only = off; SET synchronous_commit = local");
      for (let dueMs = performance.now(); this.writing; dueMs = Math.max(dueMs + intervalMs, performance.now())) {
        if (dueMs > performance.now()) await sleep(dueMs - performance.now());
        const id = nextId++;
        await session.query(`INSERT INTO ${this.table} VALUES (${id}, 'written on ${this.server.name}')`);
        this.acks.push({ id, atMs: Date.now() });
      }
    } finally {
      this.sessions.delete(session);
      void session.end();
    }
  }
}

/** Makes the role and the table on a primary, if they are missing. */
export async function createLedgerTable(primary: PostgresServer, table = "ledger"): Promise<void> {
  if (await primary.value("SELECT to_regclass($1)", [table])) return;
  if (!(await primary.value("SELECT to_regrole($1)", [APP.user]))) {
    await primary.query(`CREATE ROLE ${APP.user} LOGIN PASSWORD '${APP.password}'`);
  }
  await primary.query(
    `CREATE TABLE ${table} (id bigint PRIMARY KEY, note text); ALTER TABLE ${table} OWNER TO ${APP.user}`,
  );
}

/** Returns after the first commit. On a standby that has the table it returns at once, and writes once promoted. */
export async function startLedger(server: PostgresServer, options: LedgerOptions = {}): Promise<Ledger> {
  await createLedgerTable(server, options.table);
  const ledger = new Ledger(server, options);
  if (!(await server.inRecovery())) await ledger.waitForAcks();
  return ledger;
}
