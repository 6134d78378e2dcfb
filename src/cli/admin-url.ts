import type { Endpoint } from "../config/logins.ts";
import type { EngineName } from "../core/snapshot.ts";
import { UserError } from "../support/errors.ts";

export const DEFAULTS = {
  postgres: { port: 5432, user: "postgres", passwordVariable: "PGPASSWORD" },
  mysql: { port: 3306, user: "root", passwordVariable: "MYSQL_PWD" },
};
const ENGINES: Record<string, EngineName> = {
  "postgres:": "postgres",
  "postgresql:": "postgres",
  "mysql:": "mysql",
  "mariadb:": "mysql",
};

/** Reads postgres://user@host:port or mysql://user@host:port. No error repeats it, as it may hold a password. */
export function parseDatabaseUrl(flag: string, text: string): { engine: EngineName; endpoint: Endpoint } {
  const malformed = new UserError(
    `${flag}: expected postgres://user@host:port or mysql://user@host:port, with any password in the environment or percent-encoded`,
  );
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const engine = ENGINES[url?.protocol ?? ""];
  if (!url || !engine || /@/.test(url.pathname + url.search + url.hash)) throw malformed;
  const { port, user, passwordVariable } = DEFAULTS[engine];
  try {
    const endpoint = {
      host: url.searchParams.get("host") ?? (decodeURIComponent(url.hostname).replace(/^\[|\]$/g, "") || "127.0.0.1"),
      port: Number(url.port || url.searchParams.get("port") || port),
      user: decodeURIComponent(url.username) || user,
      password:
        decodeURIComponent(url.password) || (process.env.SPLITGUARD_ADMIN_PASSWORD ?? process.env[passwordVariable]),
      database: decodeURIComponent(url.pathname.slice(1)) || undefined,
      // As libpq: `require` encrypts without checking the certificate.
      tls: /^(require|verify-)/.test(url.searchParams.get("sslmode") ?? "")
        ? { rejectUnauthorized: url.searchParams.get("sslmode") !== "require" }
        : undefined,
    };
    return { engine, endpoint };
  } catch {
    throw malformed;
  }
}
