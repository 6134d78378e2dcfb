import { join } from "node:path";
import pg from "pg";
import type { Lab } from "./lab.ts";
import { isAlive, postmasterOf, signal, withDescendants } from "./process-table.mjs";
import { waitFor } from "./wait.ts";

export const ADMIN = { user: "postgres", password: "lab-admin-password" };

export type Settings = Record<string, string | number | boolean>;

/** Small and quick to start. */
export const labSettings = (lab: Lab): Settings => ({
  fsync: lab.fsync ? "on" : "off",
  shared_buffers: "16MB",
  // Files in the data directory, which go with the lab even after a crash.
  dynamic_shared_memory_type: "mmap",
  wal_log_hints: "on",
  wal_retrieve_retry_interval: "500ms",
  jit: "off",
});

export const INITDB_FLAGS = ["no-sync", "encoding=UTF8", "locale=C", "auth-local=trust", "auth-host=scram-sha-256"];

export interface Place {
  name: string;
  host: string;
  port: number;
  /** Holds the data directory and the Unix socket. */
  dir: string;
  binDir: string;
}

/** A PostgreSQL server, whoever starts it: the lab or Patroni. */
export class PostgresServer {
  readonly name: string;
  readonly host: string;
  readonly port: number;
  /** host:port */
  readonly address: string;
  readonly socketDir: string;
  readonly dataDir: string;
  readonly binDir: string;
  /** The superuser's URL, with its password. */
  readonly adminUrl: string;

  constructor(
    readonly lab: Lab,
    { name, host, port, dir, binDir }: Place,
  ) {
    this.name = name;
    this.host = host;
    this.port = port;
    this.address = `${host}:${port}`;
    this.socketDir = dir;
    this.dataDir = join(dir, "data");
    this.binDir = binDir;
    this.adminUrl = this.url();
    lab.adoptPostmaster(this.dataDir);
  }

  url({ user = ADMIN.user, password = ADMIN.password, database = "postgres" } = {}): string {
    const [name, secret, path] = [user, password, database].map(encodeURIComponent);
    return `postgres://${name}:${secret}@${this.address}/${path}`;
  }

  /** A session, as the superuser unless `config` says otherwise. It needs no closing. */
  async connect(config: pg.ClientConfig = {}): Promise<pg.Client> {
    const { host, port } = this;
    const client = new pg.Client({
      host,
      port,
      ...ADMIN,
      database: "postgres",
      connectionTimeoutMillis: 15_000,
      ...config,
    });
    // Labs cut sessions on purpose. The session's next query reports it.
    client.on("error", () => {});
    await client.connect();
    return client;
  }

  /** Runs SQL on a session of its own, and returns the rows of the last statement. */
  async query<Row = Record<string, unknown>>(
    sql: string,
    values?: unknown[],
    config?: pg.ClientConfig,
  ): Promise<Row[]> {
    const client = await this.connect(config);
    try {
      return [await client.query(sql, values)].flat().at(-1)?.rows ?? [];
    } finally {
      await client.end();
    }
  }

  /** The first column of the first row. */
  async value<Value = unknown>(sql: string, values?: unknown[], config?: pg.ClientConfig): Promise<Value> {
    const [row = {}] = await this.query<Record<string, Value>>(sql, values, config);
    return Object.values(row)[0] as Value;
  }

  inRecovery(): Promise<boolean> {
    return this.value("SELECT pg_is_in_recovery()");
  }

  /** Promotes a standby by hand, behind the back of any manager. */
  async promote(): Promise<void> {
    if (!(await this.value("SELECT pg_promote()"))) throw new Error(`${this.name} was not promoted within a minute`);
  }

  /** Waits until this standby has replayed all that `primary` has written so far. */
  async catchUp(primary: PostgresServer): Promise<void> {
    const lsn = await primary.value("SELECT pg_current_wal_lsn()");
    await waitFor(`${this.name} to replay ${lsn}`, () => this.value("SELECT pg_last_wal_replay_lsn() >= $1", [lsn]));
  }

  /** Runs one of PostgreSQL's programs, such as pgbench or psql, against this server as the superuser. */
  tool(name: string, ...args: string[]): ReturnType<Lab["run"]> {
    const env = { PGHOST: this.host, PGPORT: `${this.port}`, PGUSER: ADMIN.user, PGPASSWORD: ADMIN.password };
    return this.lab.run([join(this.binDir, name), ...args], { env, unprivileged: true });
  }

  /** The postmaster, then its children. Empty while the server is down. */
  pids(): number[] {
    const postmaster = postmasterOf(this.dataDir);
    return postmaster ? withDescendants([postmaster]) : [];
  }

  /** Hangs the whole server: connections are accepted by the kernel and never answered. */
  freeze(): void {
    for (const pid of this.pids()) signal(pid, "SIGSTOP");
  }

  thaw(): void {
    for (const pid of this.pids()) signal(pid, "SIGCONT");
  }

  /** Ends the server at once with no checkpoint, so that its next start runs crash recovery. */
  async crash(): Promise<void> {
    const pids = this.pids();
    if (pids[0]) signal(pids[0], "SIGQUIT");
    this.thaw();
    await waitFor(`${this.name} to end`, () => !pids.some(isAlive));
  }
}
