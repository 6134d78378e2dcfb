import { createHash, createHmac, pbkdf2Sync, randomBytes } from "node:crypto";
import pg from "pg";
import type { Login } from "../../config/fields.ts";
import type { Endpoint, Logins } from "../../config/logins.ts";
import { UserError } from "../../support/errors.ts";
import type { Provisioner } from "../engine.ts";
import { connectPostgres, dropPostgres } from "./connect.ts";
import { decodeMarker, EXEMPTION, FENCE_SETTINGS, MARKER_SETTING } from "./fence-settings.ts";
import { serverFunctions } from "./functions.ts";

const ROLES = ["monitor", "fencer", "evidence", "replay"] as const;
const { escapeIdentifier: identifier, escapeLiteral: literal } = pg;

/** Marks the logins that `provision` made, so that `deprovision` drops no others. */
const OWN_LOGIN = "made by splitguard provision";

function configured(logins: Logins): [(typeof ROLES)[number], Login][] {
  return ROLES.flatMap((role) => (logins[role] ? [[role, logins[role]] as const] : [])).map(([role, login]) => [
    role,
    login,
  ]);
}

function grantsFor(role: (typeof ROLES)[number], user: string): string[] {
  const exempt = `ALTER ROLE ${user} SET session_preload_libraries = ${literal(EXEMPTION)}`;
  switch (role) {
    case "monitor":
      return [`GRANT pg_monitor TO ${user}`, exempt];
    case "fencer":
      return [
        `GRANT ALTER SYSTEM ON PARAMETER ${[MARKER_SETTING, ...Object.keys(FENCE_SETTINGS)].join(", ")} TO ${user}`,
        `GRANT SET ON PARAMETER session_preload_libraries TO ${user}`,
        `GRANT EXECUTE ON FUNCTION pg_catalog.pg_reload_conf() TO ${user}`,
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

/** Hashed here, so that the password is in no statement, server log or printed script. */
function scramVerifier(password: string): string {
  const salt = randomBytes(16);
  const salted = pbkdf2Sync(password.normalize("NFKC"), salt, 4096, 32, "sha256");
  const hmac = (label: string) => createHmac("sha256", salted).update(label).digest();
  const storedKey = createHash("sha256").update(hmac("Client Key")).digest("base64");
  return `SCRAM-SHA-256$4096:${salt.toString("base64")}$${storedKey}:${hmac("Server Key").toString("base64")}`;
}

function statements(logins: Logins): string[] {
  const roles = configured(logins).flatMap(([role, { user, password_file }]) => {
    const create = `CREATE ROLE ${identifier(user)}; COMMENT ON ROLE ${identifier(user)} IS ${literal(OWN_LOGIN)}`;
    return [
      `DO ${literal(`BEGIN IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = ${literal(user)}) THEN ${create}; END IF; END`)}`,
      `ALTER ROLE ${identifier(user)} LOGIN${password_file ? ` PASSWORD ${literal(scramVerifier(password_file.reveal()))}` : ""}`,
      ...grantsFor(role, identifier(user)),
    ];
  });
  if (!logins.fencer) return roles;
  const users = (names: readonly (typeof ROLES)[number][]) => names.flatMap((name) => logins[name]?.user ?? []);
  const functions = serverFunctions(users(["monitor", "fencer", "evidence"])).flatMap(
    ({ signature, callers, definition }) => [
      definition,
      `ALTER FUNCTION ${signature} OWNER TO CURRENT_USER`,
      `REVOKE ALL ON FUNCTION ${signature} FROM PUBLIC`,
      ...users(callers).map((user) => `GRANT EXECUTE ON FUNCTION ${signature} TO ${identifier(user)}`),
    ],
  );
  return [
    ...roles,
    "CREATE SCHEMA IF NOT EXISTS splitguard",
    "ALTER SCHEMA splitguard OWNER TO CURRENT_USER",
    `GRANT USAGE ON SCHEMA splitguard TO ${users(["monitor", "fencer"]).map(identifier).join(", ")}`,
    ...functions,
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
    await client.query("BEGIN");
    await work(client);
    await client.query("COMMIT");
  } finally {
    dropPostgres(client);
  }
}

export const postgresProvisioner: Provisioner = {
  script: (logins) => `BEGIN;\n${statements(logins).join(";\n")};\nCOMMIT;\n`,

  provision: (admin, logins) =>
    asAdministrator(admin, logins, async (client) => {
      const users = configured(logins).map(([, { user }]) => user);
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
      const { rows } = await client.query(
        "SELECT rolname FROM pg_roles WHERE rolname = ANY ($1) AND shobj_description(oid, 'pg_authid') = $2",
        [configured(logins).map(([, { user }]) => user), OWN_LOGIN],
      );
      for (const { rolname } of rows)
        await client.query(`DROP OWNED BY ${identifier(rolname)}; DROP ROLE ${identifier(rolname)}`);
    }),
};
