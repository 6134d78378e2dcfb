import { type Flavor, literal } from "./connect.ts";

const ACCOUNT_COLUMNS = "user VARBINARY(512) NOT NULL, host VARBINARY(512) NOT NULL, PRIMARY KEY (user, host)";

export const TABLES = [
  "CREATE DATABASE IF NOT EXISTS splitguard CHARACTER SET utf8mb4",
  // Only these two are written without logging, so each server has rows of its own.
  "CREATE TABLE IF NOT EXISTS splitguard.fence (id TINYINT PRIMARY KEY CHECK (id = 1), marker TEXT NOT NULL) ENGINE = InnoDB",
  `CREATE TABLE IF NOT EXISTS splitguard.locked_accounts (${ACCOUNT_COLUMNS}) ENGINE = InnoDB`,
  `CREATE TABLE IF NOT EXISTS splitguard.own_accounts (${ACCOUNT_COLUMNS}) ENGINE = InnoDB`,
  "CREATE TABLE IF NOT EXISTS splitguard.replayed (receipt VARBINARY(255) PRIMARY KEY, replayed_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP) ENGINE = InnoDB",
];

const OPEN_ACCOUNTS = {
  mysql: "mysql.user WHERE account_locked = 'N'",
  mariadb: `mysql.global_priv WHERE NOT JSON_CONTAINS(Priv, '{"account_locked": true}') AND NOT JSON_CONTAINS(Priv, '{"is_role": true}')`,
};

function alterAccounts(accounts: string, change: string): string {
  return `SELECT CONCAT('ALTER USER IF EXISTS ', GROUP_CONCAT(QUOTE(user), '@', QUOTE(host)), ' ACCOUNT ${change}')
    INTO @splitguard_statement FROM ${accounts};
  IF @splitguard_statement IS NOT NULL THEN
    PREPARE splitguard_statement FROM @splitguard_statement;
    EXECUTE splitguard_statement;
    DEALLOCATE PREPARE splitguard_statement;
  END IF;`;
}

/**
 * What the fencer could otherwise do only with the right to change any account. Each runs as the administrator who
 * made it, and does one narrow thing. `spared` are the users that a fence leaves alone.
 */
export function procedures(flavor: Flavor, spared: readonly string[]): string[] {
  const open = `${OPEN_ACCOUNTS[flavor]} AND user NOT IN (${spared.map(literal).join(", ")})`;
  const define = (name: string, parameters: string, body: string) => [
    `DROP PROCEDURE IF EXISTS splitguard.${name}`,
    `CREATE PROCEDURE splitguard.${name}(${parameters}) SQL SECURITY DEFINER BEGIN
  SET SESSION sql_log_bin = 0, group_concat_max_len = 16777216;
  ${body}
END`,
  ];
  return [
    ...define(
      "lock_accounts",
      "",
      `SELECT COUNT(*) AS locked FROM ${open};
  INSERT IGNORE INTO splitguard.locked_accounts SELECT user, host FROM ${open};
  ${alterAccounts(open, "LOCK")}`,
    ),
    ...define(
      "unlock_accounts",
      "",
      `${alterAccounts("(SELECT CONVERT(user USING utf8mb4) AS user, CONVERT(host USING utf8mb4) AS host FROM splitguard.locked_accounts) AS locked", "UNLOCK")}
  DELETE FROM splitguard.locked_accounts;`,
    ),
    // An event whose definer is privileged writes under MariaDB's read_only.
    ...(flavor === "mariadb"
      ? define("run_events", "running BOOLEAN", "SET GLOBAL event_scheduler = IF(running, 'ON', 'OFF');")
      : []),
  ];
}
