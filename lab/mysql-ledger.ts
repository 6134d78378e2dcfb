import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "mysql2/promise";
import { MYSQL_ADMIN, MYSQL_APP, type Mysql } from "./mysql.ts";
import { waitFor } from "./wait.ts";

export const CREATE_LEDGER = "CREATE TABLE IF NOT EXISTS shop.ledger (id BIGINT PRIMARY KEY, note VARCHAR(100))";
const INTERVAL_MS = 10;

// Shared by all ledgers, so that two sides of a split never write the same id.
let nextId = 1;

/** A client with a direct DSN that commits 100 numbered rows a second, reconnects at once, and notes each outcome. */
export class MysqlLedger {
  readonly acknowledged: number[] = [];
  /** Sent, with no answer: the server may or may not have committed them. */
  readonly inDoubt: number[] = [];
  /** Logins and commits that have failed since the last acknowledgement. */
  refusals = 0;
  private writing = true;
  private connection?: Connection;
  private readonly done: Promise<void>;

  /** A `privileged` client has every grant, as many applications do. */
  constructor(
    private readonly server: Mysql,
    private readonly privileged = false,
  ) {
    this.done = this.write();
    server.lab.defer(() => this.abandon());
  }

  async waitForAcks(count: number): Promise<void> {
    const wanted = this.acknowledged.length + count;
    await waitFor(`${count} more commits on ${this.server.name}`, () => this.acknowledged.length >= wanted);
  }

  async waitUntilRefused(): Promise<void> {
    this.refusals = 0;
    await waitFor(`${this.server.name} to refuse writes`, () => this.refusals >= 5);
  }

  /** Lets the commit in flight finish. */
  async stop(): Promise<void> {
    this.writing = false;
    await this.done;
  }

  private abandon(): void {
    this.writing = false;
    this.connection?.destroy();
  }

  private async write(): Promise<void> {
    for (let dueMs = performance.now(); this.writing; dueMs = Math.max(dueMs + INTERVAL_MS, performance.now())) {
      await sleep(Math.max(0, dueMs - performance.now()));
      await this.commitOne().catch(() => {
        this.refusals++;
        this.connection?.destroy();
        this.connection = undefined;
      });
    }
    this.connection?.destroy();
  }

  private async commitOne(): Promise<void> {
    this.connection ??= await this.server.connect(this.privileged ? MYSQL_ADMIN : MYSQL_APP);
    const id = nextId++;
    this.inDoubt.push(id);
    await this.connection
      .query(`INSERT INTO shop.ledger VALUES (${id}, 'written on ${this.server.name}')`)
      .catch((error) => {
        if (error.code === "ER_OPTION_PREVENTS_STATEMENT") this.inDoubt.pop();
        throw error;
      });
    this.inDoubt.pop();
    this.acknowledged.push(id);
    this.refusals = 0;
  }
}
