import pg from "pg";
import type { Endpoint } from "../../config/logins.ts";
import { EXEMPTION } from "./fence-settings.ts";

const CONNECT_TIMEOUT_MS = 3000;

/** Every setting is explicit, so that PG* variables in the environment cannot redirect a connection. */
export async function connectPostgres(
  endpoint: Endpoint,
  settings: pg.ClientConfig & { query_timeout: number; replication?: string },
): Promise<pg.Client> {
  // Physical replication is not gated, and cannot check the right to set a parameter.
  const asksExemption = endpoint.fencer && (settings.replication ?? "database") === "database";
  const client = new pg.Client({
    host: endpoint.host,
    port: endpoint.port,
    user: endpoint.user,
    password: () => {
      if (endpoint.password === undefined) throw new Error(`the server wants a password for ${endpoint.user}`);
      return endpoint.password;
    },
    database: endpoint.database ?? "postgres",
    ssl: endpoint.tls ?? false,
    application_name: "splitguard",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
    ...settings,
  });
  // pg fills these from the environment when they are empty, and a pooler refuses a login that has either.
  Object.assign((client as unknown as { connectionParameters: object }).connectionParameters, {
    options: [asksExemption && `-c session_preload_libraries=${EXEMPTION}`, settings.options].filter(Boolean).join(" "),
    replication: settings.replication,
  });
  // A dropped connection fails the call that is under way, or the next one.
  client.on("error", () => {});
  try {
    await client.connect();
  } catch (error) {
    dropPostgres(client);
    throw error;
  }
  return client;
}

/** Closes without waiting, since a hung server never answers a goodbye. */
export function dropPostgres(client: pg.Client): void {
  void client.end().catch(() => {});
  setImmediate(() => client.connection.stream.destroy());
}
