import type { Endpoint } from "../config/logins.ts";
import type { EngineName } from "../core/snapshot.ts";

export const TABLE = "splitguard_drill";
const TIMEOUT_MS = 2000;

/** A connection such as an application has. Every value is text. */
export interface ProbeSession {
  /** The rows of the last statement. */
  query(sql: string): Promise<Record<string, string | null>[]>;
  close(): void;
}

/** `server` tells one running server from another, also behind a router. */
export const DIALECTS = {
  postgres: {
    server: "extract(epoch FROM pg_postmaster_start_time())::text",
    standby: "pg_is_in_recovery()::int::text",
    hasTable: `SELECT 1 WHERE to_regclass('${TABLE}') IS NOT NULL`,
  },
  mysql: {
    server: "@@server_id",
    // A privileged login could write past read_only, and leave an errant transaction on a replica.
    standby: "CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')",
    hasTable: `SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '${TABLE}'`,
  },
} satisfies Record<EngineName, object>;

export async function openProbeSession(engine: EngineName, endpoint: Endpoint): Promise<ProbeSession> {
  if (engine === "postgres") {
    const { connectPostgres, dropPostgres } = await import("../engines/postgres/connect.ts");
    const settings = { query_timeout: TIMEOUT_MS, connectionTimeoutMillis: TIMEOUT_MS };
    const client = await connectPostgres(endpoint, { ...settings, application_name: TABLE });
    return {
      query: async (sql) => [await client.query(sql)].flat().at(-1)?.rows ?? [],
      close: () => dropPostgres(client),
    };
  }
  const { Session, identifier } = await import("../engines/mysql/connect.ts");
  if (!endpoint.database) throw new Error("drills.database is needed on MySQL");
  const session = await Session.open(endpoint, TIMEOUT_MS);
  await session.rows(`USE ${identifier(endpoint.database)}`).catch((error) => {
    session.close();
    throw error;
  });
  return {
    query: async (sql) => (sql.includes(";") ? ((await session.batch(sql)).at(-1) ?? []) : session.rows(sql)),
    close: () => session.close(),
  };
}

/** The server, or its host, said no. Silence is not a refusal. */
export function isRefusal(error: unknown): boolean {
  const { severity, sqlState, code } = error as { severity?: string; sqlState?: string; code?: string };
  return Boolean(severity ?? sqlState) || code === "ECONNREFUSED";
}
