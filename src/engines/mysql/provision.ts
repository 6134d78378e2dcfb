import type { Endpoint, Logins } from "../../config/logins.ts";
import { UserError } from "../../support/errors.ts";
import type { Provisioner } from "../engine.ts";
import { type Flavor, literal, type Session, withSession } from "./connect.ts";
import { cachingSha2Hash, nativeHash } from "./password-hash.ts";
import { readAfresh } from "./reading.ts";
import { procedures, TABLES } from "./schema.ts";

const ROLES = ["monitor", "fencer", "evidence", "replay"] as const;
type Role = (typeof ROLES)[number];

/** On MySQL only CONNECTION_ADMIN gets past offline_mode. REFERENCES shows a table's layout and none of its rows. */
const GLOBAL_GRANTS: Record<Flavor, Record<Role, string>> = {
  mysql: {
    monitor: "REPLICATION CLIENT, PROCESS, CONNECTION_ADMIN",
    fencer: "REPLICATION CLIENT, PROCESS, CONNECTION_ADMIN, SYSTEM_USER, SYSTEM_VARIABLES_ADMIN, XA_RECOVER_ADMIN",
    evidence: "REPLICATION CLIENT, REPLICATION SLAVE, CONNECTION_ADMIN, REFERENCES",
    replay: "SELECT, INSERT, UPDATE, DELETE, TRIGGER",
  },
  mariadb: {
    monitor: "SLAVE MONITOR, PROCESS",
    fencer: "SLAVE MONITOR, PROCESS, CONNECTION ADMIN, READ_ONLY ADMIN, BINLOG ADMIN",
    evidence: "SLAVE MONITOR, BINLOG MONITOR, REPLICATION SLAVE, REFERENCES",
    replay: "SELECT, INSERT, UPDATE, DELETE, TRIGGER",
  },
};

const accountOf = (user: string) => `${literal(user)}@'%'`;

export function sparedUsers({ monitor, fencer, evidence }: Logins): string[] {
  return [...new Set([monitor, fencer, evidence].flatMap((login) => login?.user ?? []))];
}

function usersOf(logins: Logins): string[] {
  return [...new Set(ROLES.flatMap((role) => logins[role]?.user ?? []))];
}

function grantsFor(role: Role, flavor: Flavor, logins: Logins): string[] {
  const mysql = flavor === "mysql";
  const grants = [`${GLOBAL_GRANTS[flavor][role]} ON *.*`];
  if (role === "replay") return grants;
  grants.push("SELECT ON splitguard.fence");
  if (mysql) grants.push("SELECT ON performance_schema.replication_group_members");
  if (mysql && role !== "evidence") grants.push("SELECT ON performance_schema.persisted_variables");
  if (role !== "fencer") return grants;
  if (logins.replication) grants.push(`${mysql ? "REPLICATION_SLAVE_ADMIN" : "REPLICATION SLAVE ADMIN"} ON *.*`);
  return [...grants, "INSERT, DELETE ON splitguard.fence", "SELECT, EXECUTE ON splitguard.*"];
}

/** Hashed here, so that the password is in no statement, server log or printed script. */
function identified(flavor: Flavor, password: string): string {
  return flavor === "mysql"
    ? `IDENTIFIED WITH caching_sha2_password AS ${literal(cachingSha2Hash(password))}`
    : `IDENTIFIED BY PASSWORD ${literal(nativeHash(password))}`;
}

function statements(flavor: Flavor, logins: Logins): string[] {
  const accounts = usersOf(logins).flatMap((user) => {
    const roles = ROLES.filter((role) => logins[role]?.user === user);
    const password = roles.map((role) => logins[role]?.password_file?.reveal()).find(Boolean);
    if (!/^[\w.@$-]+$/.test(user)) throw new UserError(`a MySQL user's name may hold only letters, digits and _.@$-`);
    // An account without a password would let anyone in from anywhere.
    const login = password ? identified(flavor, password) : "REQUIRE X509";
    return [
      `INSERT IGNORE INTO splitguard.own_accounts SELECT ${literal(user)}, '%' FROM DUAL
  WHERE NOT EXISTS (SELECT 1 FROM mysql.user WHERE user = ${literal(user)} AND host = '%')`,
      `CREATE USER IF NOT EXISTS ${accountOf(user)} ${login}`,
      ...(password ? [`ALTER USER ${accountOf(user)} ${login}`] : []),
      ...roles
        .flatMap((role) => grantsFor(role, flavor, logins))
        .map((grant) => `GRANT ${grant} TO ${accountOf(user)}`),
    ];
  });
  return [...TABLES, ...(logins.fencer ? procedures(flavor, sparedUsers(logins)) : []), ...accounts];
}

function asAdministrator(admin: Endpoint, work: (session: Session) => Promise<void>): Promise<void> {
  return withSession(admin, 30_000, async (session) => {
    const { marker, readOnly, channels } = await readAfresh(session);
    if (marker) throw new UserError("that server is fenced; lift the fence first");
    // A replica with read_only off would take the statements, as errant transactions.
    if (readOnly || channels.length > 0) {
      throw new UserError(
        "that server is read-only or a replica; name the primary, or for a primary that has a source, use --print",
      );
    }
    await work(session);
  });
}

export const mysqlProvisioner: Provisioner = {
  /** One script for both servers: each reads the other's statements as comments. */
  script(logins) {
    const only = (opening: string, flavor: Flavor) =>
      statements(flavor, logins).map((statement) => `${opening} ${statement} */ //`);
    return [
      "SET SESSION sql_mode = 'STRICT_ALL_TABLES';",
      "DELIMITER //",
      "-- MySQL",
      ...only("/*!80000", "mysql"),
      "-- MariaDB",
      ...only("/*M!", "mariadb"),
      "DELIMITER ;\n",
    ].join("\n");
  },

  provision: (admin, logins) =>
    asAdministrator(admin, async (session) => {
      const { name } = await session.row(
        `SELECT user AS name FROM mysql.user WHERE Super_priv = 'Y' AND user IN (${usersOf(logins).map(literal).join()})`,
      );
      if (name) throw new UserError(`${name} has SUPER; splitguard needs logins of its own, since a fence spares them`);
      for (const statement of statements(session.flavor, logins)) await session.rows(statement);
    }),

  deprovision: (admin, logins) =>
    asAdministrator(admin, async (session) => {
      if ((await session.rows("SHOW DATABASES LIKE 'splitguard'")).length === 0) return;
      const own = (await session.rows("SELECT user FROM splitguard.own_accounts")).map(({ user }) => user);
      for (const user of usersOf(logins).filter((name) => own.includes(name)))
        await session.rows(`DROP USER IF EXISTS ${accountOf(user)}`);
      await session.rows("DROP DATABASE splitguard");
    }),
};
