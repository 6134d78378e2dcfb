import { createHash, createHmac, pbkdf2Sync, randomBytes } from "node:crypto";
import pg from "pg";
import type { Endpoint, Logins } from "../../config/logins.ts";
import { UserError } from "../../support/errors.ts";
import type { Provisioner } from "../engine.ts";
import { decodeMarker } from "../marker.ts";
import { connectPostgres, dropPostgres } from "./connect.ts";
import { EXEMPTION, FENCE_SETTINGS, MARKER_SETTING } from "./fence-settings.ts";
import { serverFunctions } from "./functions.ts";

const PURPOSES = ["monitor", "fencer", "evidence", "replay"] as const;
type Purpose = (typeof PURPOSES)[number];
const { escapeIdentifier: identifier, escapeLiteral: literal } = pg;

/** Marks the logins that `provision` made, so that `deprovision` drops no others. */
const OWN_LOGIN = "made by splitguard provision";

/** A primary whose synchronous standby is away would never answer the commit. */
const BEGIN = "BEGIN READ WRITE; SET LOCAL synchronous_commit = local";

/** Default privileges, or an earlier config, may have granted the functions to others. They run as a superuser. */
const REVOKE_FROM_OTHERS = `DO $$ DECLARE holder text; BEGIN
  FOR holder IN SELECT DISTINCT grantee::regrole::text FROM pg_proc, aclexplode(proacl)
    WHERE pronamespace = 'splitguard'::regnamespace AND grantee NOT IN (0, proowner)
  LOOP EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA splitguard FROM %s CASCADE', holder); END LOOP;
END $$`;

/** On PostgreSQL 17 and later, a login trigger that writes would fail behind a fence, and lock these logins out too. */
const skipLoginTriggers = (user: string) =>
  `DO ${literal(`BEGIN IF current_setting('event_triggers', true) IS NOT NULL THEN ALTER ROLE ${identifier(user)} SET event_triggers = off; END IF; END`)}`;

/** PostgreSQL 16 and later can keep slots free for these, as `reserved_connections`. */
const mayUseReserve = (user: string) =>
  `DO ${literal(`BEGIN IF to_regrole('pg_use_reserved_connections') IS NOT NULL THEN GRANT pg_use_reserved_connections TO ${identifier(user)}; END IF; END`)}`;

function usersOf(logins: Logins, purposes: readonly Purpose[] = PURPOSES): string[] {
  return [...new Set(purposes.flatMap((purpose) => logins[purpose]?.user ?? []))];
}

function grantsFor(role: Purpose, user: string, isFencer: boolean): string[] {
  // The fencer asks for its exemption at login, so that the same login can also test the gate.
  const exempt = `ALTER ROLE ${user} ${isFencer ? "RESET session_preload_libraries" : `SET session_preload_libraries = ${literal(EXEMPTION)}`}`;
  switch (role) {
    case "monitor":
      return [`GRANT pg_monitor TO ${user}`, exempt];
    case "fencer":
      return [
        `GRANT ALTER SYSTEM ON PARAMETER ${[MARKER_SETTING, ...Object.keys(FENCE_SETTINGS)].join(", ")} TO ${user}`,
        `GRANT SET ON PARAMETER session_preload_libraries TO ${user}`,
        `GRANT EXECUTE ON FUNCTION pg_catalog.pg_reload_conf() TO ${user}`,
        exempt,
      ];
    case "evidence":
      return [
        `ALTER ROLE ${user} REPLICATION BYPASSRLS`,
        `GRANT pg_read_all_data, pg_monitor TO ${user}`,
        `GRANT EXECUTE ON FUNCTION pg_catalog.pg_show_all_file_settings() TO ${user}`,
        exempt,
      ];
    case "replay":
      return [
        `ALTER ROLE ${user} BYPASSRLS`,
        `GRANT pg_read_all_data, pg_write_all_data TO ${user}`,
        `GRANT SET ON PARAMETER session_replication_role TO ${user}`,
      ];
  }
}

/** What every client does to a password before it proves it (RFC 4013): odd spaces and invisible marks go. */
function saslPrepared(password: string): string {
  return password
    .replace(/[\p{Zs}\u200b]/gu, " ")
    .replace(/[\u00ad\u1806\u2060\ufeff]|\u034f|\u200c|\u200d|[\u180b-\u180d]|[\ufe00-\ufe0f]/g, "")
    .normalize("NFKC");
}

/** Hashed here, so that the password is in no statement, server log or printed script. */
function scramVerifier(password: string): string {
  const salt = randomBytes(16);
  const salted = pbkdf2Sync(saslPrepared(password), salt, 4096, 32, "sha256");
  const hmac = (label: string) => createHmac("sha256", salted).update(label).digest();
  const storedKey = createHash("sha256").update(hmac("Client Key")).digest("base64");
  return `SCRAM-SHA-256$4096:${salt.toString("base64")}$${storedKey}:${hmac("Server Key").toString("base64")}`;
}

function statements(logins: Logins): string[] {
  const roles = usersOf(logins).flatMap((user) => {
    const purposes = PURPOSES.filter((purpose) => logins[purpose]?.user === user);
    const password = purposes.map((purpose) => logins[purpose]?.password_file).find(Boolean);
    const create = `CREATE ROLE ${identifier(user)}; COMMENT ON ROLE ${identifier(user)} IS ${literal(OWN_LOGIN)}`;
    return [
      `DO ${literal(`BEGIN IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = ${literal(user)}) THEN ${create}; END IF; END`)}`,
      `ALTER ROLE ${identifier(user)} LOGIN${password ? ` PASSWORD ${literal(scramVerifier(password.reveal()))}` : ""}`,
      // A standby refuses every query under a default of serializable, and a pooler refuses a startup option.
      `ALTER ROLE ${identifier(user)} SET default_transaction_isolation = 'read committed'`,
      ...new Set(purposes.flatMap((purpose) => grantsFor(purpose, identifier(user), purposes.includes("fencer")))),
    ];
  });
  const users = (purposes: readonly Purpose[]) => usersOf(logins, purposes);
  roles.push(...users(["monitor", "fencer"]).map(mayUseReserve));
  if (!logins.fencer) return roles;
  const spared = users(["monitor", "fencer", "evidence"]);
  const functions = serverFunctions(spared);
  return [
    ...roles,
    ...spared.map(skipLoginTriggers),
    "CREATE SCHEMA IF NOT EXISTS splitguard",
    "ALTER SCHEMA splitguard OWNER TO CURRENT_USER",
    `GRANT USAGE ON SCHEMA splitguard TO ${users(["monitor", "fencer"]).map(identifier).join(", ")}`,
    ...functions.flatMap(({ signature, definition }) => [
      definition,
      `ALTER FUNCTION ${signature} OWNER TO CURRENT_USER`,
      `REVOKE ALL ON FUNCTION ${signature} FROM PUBLIC`,
    ]),
    REVOKE_FROM_OTHERS,
    ...functions.flatMap(({ signature, callers }) =>
      users(callers).map((user) => `GRANT EXECUTE ON FUNCTION ${signature} TO ${identifier(user)}`),
    ),
  ];
}

async function asAdministrator(
  admin: Endpoint,
  logins: Logins,
  work: (client: pg.Client) => Promise<void>,
): Promise<void> {
  const client = await connectPostgres({ ...admin, database: logins.database }, { query_timeout: 30_000 });
  try {
    const { rows } = await client.query(
      `SELECT pg_is_in_recovery() AS standby, current_setting('${MARKER_SETTING}', true) AS marker`,
    );
    if (rows[0].standby)
      throw new UserError("that server is a standby; name the primary, and its standbys will follow");
    if (decodeMarker(rows[0].marker)) throw new UserError("that server is fenced; lift the fence first");
    await client.query(BEGIN);
    await work(client);
    await client.query("COMMIT");
  } finally {
    dropPostgres(client);
  }
}

export const postgresProvisioner: Provisioner = {
  script: (logins) => `${BEGIN};\n${statements(logins).join(";\n")};\nCOMMIT;\n`,

  provision: (admin, logins) =>
    asAdministrator(admin, logins, async (client) => {
      const users = usersOf(logins);
      const { rows } = await client.query("SELECT rolname FROM pg_roles WHERE rolsuper AND rolname = ANY ($1)", [
        users,
      ]);
      if (rows[0]) {
        throw new UserError(
          `${rows[0].rolname} is a superuser; splitguard needs logins of its own, since a fence spares them`,
        );
      }
      for (const statement of statements(logins)) await client.query(statement);
    }),

  deprovision: (admin, logins) =>
    asAdministrator(admin, logins, async (client) => {
      for (const { signature } of serverFunctions([])) await client.query(`DROP FUNCTION IF EXISTS ${signature}`);
      await client.query("DROP SCHEMA IF EXISTS splitguard");
      const own = await client.query(
        "SELECT rolname FROM pg_roles WHERE rolname = ANY ($1) AND shobj_description(oid, 'pg_authid') = $2",
        [usersOf(logins), OWN_LOGIN],
      );
      const names: string[] = own.rows.map(({ rolname }) => rolname);
      if (names.length === 0) return;
      const dropOwned = `DROP OWNED BY ${names.map(identifier).join(", ")}`;
      // A replay leaves a receipt in each database that it wrote to.
      const elsewhere = await client.query(
        `SELECT DISTINCT datname FROM pg_shdepend JOIN pg_database d ON d.oid = dbid JOIN pg_roles r ON r.oid = refobjid
         WHERE rolname = ANY ($1) AND datname <> current_database()`,
        [names],
      );
      for (const { datname } of elsewhere.rows) {
        await asAdministrator(admin, { database: datname }, async (other) => void (await other.query(dropOwned)));
      }
      await client.query(`${dropOwned}; DROP ROLE ${names.map(identifier).join(", ")}`);
    }),
};
