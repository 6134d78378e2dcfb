import { connect, type Socket } from "node:net";
import mysql from "mysql2/promise";
import type { Endpoint } from "../../config/logins.ts";
import { withDeadline } from "../../support/deadline.ts";

export const CONNECT_TIMEOUT_MS = 3000;

export type Flavor = "mysql" | "mariadb";
export type TextRow = Record<string, string | null>;

const flavorOf = (version: string): Flavor => (/mariadb/i.test(version) ? "mariadb" : "mysql");

/** Right under the sql_mode that `Session.open` sets. */
export const literal = (value: string): string => mysql.escape(value);
export const identifier = (name: string): string => mysql.escapeId(name, true);

/** Only here is it safe to encrypt a password with a key that the server sent in the clear. */
export const isLocal = (host: string) => /^(\/|localhost$|::1$|127(\.\d+){3}$)/.test(host);

/** The server's own error number. Undefined for a failure of the connection. */
export function errorNumber(error: unknown): number | undefined {
  const { errno, sqlState } = error as { errno?: number; sqlState?: string };
  return sqlState ? errno : undefined;
}

export interface SessionOptions {
  /** Called when the connection drops between statements. */
  onLost?(error: Error): void;
  /** How long to wait for the login once the server's host has taken the connection. */
  loginTimeoutMs?: number;
  signal?: AbortSignal;
}

/** One connection whose values are all text. It ends for good when a statement outlasts its deadline. */
export class Session {
  alive = true;
  version = "";
  flavor: Flavor = "mysql";
  readonly #socket: Socket;
  readonly #connection: mysql.Connection;
  readonly #timeoutMs: number;

  static async open(endpoint: Endpoint, timeoutMs: number, options: SessionOptions = {}): Promise<Session> {
    const { onLost, loginTimeoutMs = CONNECT_TIMEOUT_MS, signal } = options;
    const { host, port, user, password, tls } = endpoint;
    const socket = connect(host.startsWith("/") ? { path: host, signal } : { host, port, noDelay: true, signal });
    socket.setTimeout(CONNECT_TIMEOUT_MS, () => socket.destroy(new Error("the host does not answer")));
    socket.once("connect", () => socket.setTimeout(0));
    // mysql2 passes no name on for an IP address, and Node would then check the certificate against "localhost".
    Object.assign(socket.setKeepAlive(true, 10_000), { _host: host });
    try {
      const connection = await mysql.createConnection({
        stream: socket,
        // With a stream of our own, this is only the name that the certificate must have.
        host: tls?.servername ?? host,
        user,
        password,
        ssl: tls && ({ ...tls, verifyIdentity: tls.rejectUnauthorized } as mysql.SslOptions),
        connectTimeout: loginTimeoutMs,
        connectAttributes: { program_name: "splitguard" },
        charset: "utf8mb4_general_ci",
        flags: ["-LOCAL_FILES"],
        multipleStatements: true,
        typeCast: (field) => field.string("utf8"),
        trace: false,
        allowPublicKeyRetrieval: isLocal(host),
      });
      const session = new Session(socket, connection, timeoutMs, onLost);
      const [, [row] = []] = await session.batch(
        "SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', wait_timeout = 2147483; SELECT @@version AS version",
      );
      session.version = row?.version ?? "";
      session.flavor = flavorOf(session.version);
      return session;
    } catch (error) {
      socket.destroy();
      if ((error as NodeJS.ErrnoException).code !== "PUBLIC_KEY_RETRIEVAL_NOT_ALLOWED") throw error;
      throw new Error("MySQL takes a password over the network only under TLS; set mysql.tls");
    }
  }

  private constructor(
    socket: Socket,
    connection: mysql.Connection,
    timeoutMs: number,
    onLost?: (error: Error) => void,
  ) {
    this.#socket = socket;
    this.#connection = connection;
    this.#timeoutMs = timeoutMs;
    connection.on("error", (error) => {
      if (!this.alive) return;
      this.close();
      onLost?.(error);
    });
  }

  /** The rows of one statement. */
  async rows(sql: string): Promise<TextRow[]> {
    const result = await this.#send(sql);
    return Array.isArray(result) ? (result as TextRow[]) : [];
  }

  async row(sql: string): Promise<TextRow> {
    return (await this.rows(sql))[0] ?? {};
  }

  /** The rows of each of several statements, or of a procedure, in one round trip. */
  async batch(sql: string): Promise<TextRow[][]> {
    const results = await this.#send(sql);
    return (Array.isArray(results) ? results : [results]).map((rows) => (Array.isArray(rows) ? rows : []));
  }

  /** Does not wait, since a hung server never answers a goodbye. */
  close(): void {
    if (!this.alive) return;
    this.alive = false;
    void this.#connection.end().catch(() => {});
    setImmediate(() => this.#socket.destroy());
  }

  async #send(sql: string): Promise<unknown> {
    try {
      return (await withDeadline(this.#connection.query(sql), this.#timeoutMs, "the server"))[0];
    } catch (error) {
      if (errorNumber(error) === undefined) this.close();
      throw error;
    }
  }
}

export async function withSession<T>(
  endpoint: Endpoint,
  timeoutMs: number,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const session = await Session.open(endpoint, timeoutMs);
  try {
    return await work(session);
  } finally {
    session.close();
  }
}

/** Reads a switch however the server spells it. MariaDB 12 has further values of read_only, which are all on. */
export function isOn(value: string | null | undefined): boolean {
  return value != null && !/^(0|OFF|DISABLED|)$/i.test(value);
}

/** Rows of SHOW VARIABLES or SHOW STATUS, by lower-case name. */
export function byName(rows: TextRow[] = []): TextRow {
  return Object.fromEntries(rows.map((row) => [row.Variable_name?.toLowerCase(), row.Value ?? null]));
}
