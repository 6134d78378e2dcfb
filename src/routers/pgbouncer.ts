import { dirname } from "node:path";
import type pg from "pg";
import { endpointFor } from "../config/logins.ts";
import { connectPostgres, dropPostgres } from "../engines/postgres/connect.ts";
import { joinAddress } from "../support/address.ts";
import { messageOf } from "../support/errors.ts";
import { PGBOUNCER_SOCKET, type RouterSettings } from "./config.ts";
import { fileDocument, type Revision } from "./documents.ts";
import { eachMove } from "./each-move.ts";
import { withDatabaseAt } from "./pgbouncer-file.ts";
import type { Destination, Move, Reading, Router } from "./router.ts";

type Settings = NonNullable<RouterSettings["pgbouncer"]>;
type Database = {
  name: string;
  host: string | null;
  port: number;
  paused: number;
  disabled: number;
  current_connections: number;
};
type Server = { database: string; addr: string; port: number; close_needed: number };
type Setting = { key: string; value: string };

const ADMIN_DATABASE = "pgbouncer";

/** PgBouncer through its admin console, which takes simple queries only. */
export class Pgbouncer implements Router {
  readonly #settings: Settings;
  readonly #timeoutMs: number;
  #client?: pg.Client;

  constructor(settings: Settings, timeoutMs: number) {
    this.#settings = settings;
    this.#timeoutMs = timeoutMs;
  }

  async read(): Promise<Reading> {
    const { databases: path } = this.#settings;
    const file = path ? await fileDocument(path, this.#timeoutMs).load() : undefined;
    const routes = await this.#routes();
    return {
      routes,
      point: (moves) => this.#point(moves, file),
      cut: async (route, destinations) => {
        await this.#order("KILL", route);
        const onlyLeftovers = destinations.every(({ state }) => state === "down");
        if (onlyLeftovers && routes.get(route)?.some(({ state }) => state === "open")) await this.#resume(route);
      },
      restore: (route) => this.#resume(route),
    };
  }

  close(): void {
    if (this.#client) dropPostgres(this.#client);
    this.#client = undefined;
  }

  async #routes(): Promise<Map<string, Destination[]>> {
    const routes = new Map<string, Destination[]>();
    for (const database of await this.#query<Database>("SHOW DATABASES")) {
      const { name, host, port, paused, current_connections: sessions } = database;
      if (name === ADMIN_DATABASE) continue;
      const addresses = (host ?? "localhost").split(",").map((each) => joinAddress({ host: each.trim(), port }));
      const state = paused ? "closed" : "open";
      const disabled = Boolean(database.disabled);
      routes.set(
        name,
        addresses.map((address) => ({ id: address, address, state, sessions, disabled })),
      );
    }
    // After a reload, transactions and sessions stay on the server where they began.
    for (const { database, addr, port, close_needed } of await this.#query<Server>("SHOW SERVERS")) {
      const address = joinAddress({ host: addr, port });
      if (close_needed) routes.get(database)?.push({ id: `left ${address}`, address, state: "down", sessions: 1 });
    }
    return routes;
  }

  async #point(moves: readonly Move[], file: Revision | undefined): Promise<Map<string, string>> {
    let text = file?.text;
    if (!file || text === undefined) throw new Error("the file under pgbouncer.databases does not exist");
    const isElsewhere = ({ right, wrong }: Move) =>
      right.every(({ state }) => state === "down") || wrong.some(({ state }) => state !== "down");
    const failures = await eachMove(moves.filter(isElsewhere), ({ route, address }) => {
      text = withDatabaseAt(text ?? "", route, address);
    });
    const possible = moves.filter(({ route }) => !failures.has(route));
    if (text !== file.text) await file.replace(text);
    if (possible.some(isElsewhere)) await this.#query("RELOAD");
    const routes = await this.#routes();
    const later = await eachMove(possible, async (move) => {
      const { route, address, wrong } = move;
      // RELOAD reports success for a file that it could not use, and resuming would then reopen the wrong node.
      if (isElsewhere(move) && routes.get(route)?.[0]?.address !== address)
        throw new Error("RELOAD did not change the host; see PgBouncer's log, and check that it reads that file");
      if (wrong.length > 0) await this.#order("KILL", route);
      await this.#resume(route);
    });
    return new Map([...failures, ...later]);
  }

  async #resume(database: string): Promise<void> {
    await this.#order("RESUME", database).catch((error) => {
      if (!/is not paused|no such database/.test(messageOf(error))) throw error;
    });
  }

  /** Always with a name: without one, KILL ends every database. */
  async #order(verb: "KILL" | "RESUME", database: string): Promise<void> {
    if (database === "") throw new Error("a database has no name");
    await this.#query(`${verb} "${database.replaceAll('"', '""')}"`);
  }

  async #query<Row>(sql: string): Promise<Row[]> {
    try {
      this.#client ??= await this.#connect();
      return (await this.#client.query(sql)).rows;
    } catch (error) {
      this.close();
      throw error;
    }
  }

  async #connect(): Promise<pg.Client> {
    const { socket, address = "", login, tls } = this.#settings;
    const place = socket ? `${dirname(socket)}:${PGBOUNCER_SOCKET.exec(socket)?.[1]}` : address;
    const client = await connectPostgres(endpointFor(place, login, { database: ADMIN_DATABASE, tls }), {
      query_timeout: this.#timeoutMs,
      connectionTimeoutMillis: this.#timeoutMs,
    });
    try {
      if (!socket) await refuseSharedPort(client);
      return client;
    } catch (error) {
      dropPostgres(client);
      throw error;
    }
  }
}

/** A connection to a shared port reaches any one process, and the others would go on routing through a cut. */
async function refuseSharedPort(client: pg.Client): Promise<void> {
  const { rows } = await client.query<Setting>("SHOW CONFIG");
  if (rows.some(({ key, value }) => key === "so_reuseport" && value !== "0"))
    throw new Error(
      "PgBouncer has so_reuseport on, so its address reaches only one of its processes; " +
        "list one router for each process, with pgbouncer.socket in place of address",
    );
}
