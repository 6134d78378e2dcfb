import { createHash } from "node:crypto";
import { existsSync, mkdirSync, rmSync, statSync } from "node:fs";
import { rename } from "node:fs/promises";
import { join } from "node:path";
import mysql from "mysql2/promise";
import type { Flavor } from "../src/engines/mysql/connect.ts";
import type { Lab } from "./lab.ts";
import { cacheDir, program, programDir } from "./programs.ts";
import type { Service } from "./service.ts";

export const MYSQL_ADMIN = { user: "admin", password: "lab-admin-password" };
/** May do anything in the database `shop`, and nothing else. */
export const MYSQL_APP = { user: "app", password: "lab-app-password" };
export const MYSQL_REPLICATION = { user: "replication", password: "lab-replication-password" };

const GALERA_PROVIDER = "/usr/lib/galera/libgalera_smm.so";

export type MysqlSettings = Record<string, string | number>;
type Account = typeof MYSQL_ADMIN;

const account = ({ user, password }: Account, grant: string, more = "") =>
  `CREATE USER ${user}@'%' IDENTIFIED BY '${password}';\nGRANT ${grant} TO ${user}@'%' ${more};`;

const FIRST_STATEMENTS = [
  "CREATE DATABASE shop CHARACTER SET utf8mb4;",
  account(MYSQL_ADMIN, "ALL ON *.*", "WITH GRANT OPTION"),
  account(MYSQL_APP, "ALL ON shop.*"),
  account(MYSQL_REPLICATION, "REPLICATION SLAVE ON *.*"),
].join("\n");

const SMALL: Record<Flavor, MysqlSettings> = {
  mysql: { innodb_buffer_pool_size: "32M", innodb_redo_log_capacity: "8M", innodb_doublewrite: "OFF" },
  mariadb: { innodb_buffer_pool_size: "32M", innodb_log_file_size: "8M", innodb_doublewrite: 0 },
};

const REPLICATING: Record<Flavor, MysqlSettings> = {
  mysql: {
    mysqlx: "OFF",
    character_set_server: "utf8mb4",
    collation_server: "utf8mb4_0900_ai_ci",
    gtid_mode: "ON",
    enforce_gtid_consistency: "ON",
    performance_schema_digests_size: 100,
  },
  mariadb: { log_slave_updates: "ON", binlog_format: "ROW", character_set_server: "utf8mb4" },
};

const serverProgram = (flavor: Flavor) =>
  flavor === "mysql" ? join(programDir("mysql"), "mysqld") : program("mariadbd");

/** A PATH on which splitguard finds the servers' own binlog tools. */
export const pathWithMysqlTools = () => `${programDir("mysql")}:${process.env.PATH}`;

/** A MySQL 8.4 or MariaDB server with no manager. It boots writable. */
export class Mysql {
  readonly address: string;
  readonly dataDir: string;
  readonly service: Service;

  constructor(
    readonly lab: Lab,
    readonly flavor: Flavor,
    readonly name: string,
    readonly port: number,
    settings: MysqlSettings,
  ) {
    this.address = `127.0.0.1:${port}`;
    const dir = lab.mkdir(name, { unprivileged: true });
    this.dataDir = join(dir, "data");
    const all = {
      ...SMALL[flavor],
      ...REPLICATING[flavor],
      datadir: this.dataDir,
      tmpdir: dir,
      socket: join(dir, "socket"),
      bind_address: "127.0.0.1",
      port,
      server_id: port,
      skip_name_resolve: "ON",
      log_bin: "binlog",
      relay_log: "relay",
      sync_binlog: Number(lab.fsync),
      innodb_flush_log_at_trx_commit: lab.fsync ? 1 : 2,
      innodb_use_native_aio: 0,
      ...settings,
    };
    const lines = Object.entries(all).map(([key, value]) => `${key} = ${value}\n`);
    const file = lab.write(`${name}/my.cnf`, `[mysqld]\n${lines.join("")}`);
    this.service = lab.service(name, [serverProgram(flavor), `--defaults-file=${file}`], { unprivileged: true });
  }

  /** The caller closes it. */
  async connect(login: Account = MYSQL_ADMIN, options: mysql.ConnectionOptions = {}): Promise<mysql.Connection> {
    const place = {
      host: "127.0.0.1",
      port: this.port,
      multipleStatements: true,
      allowPublicKeyRetrieval: true,
      dateStrings: true,
    };
    const connection = await mysql.createConnection({ ...place, ...login, ...options });
    connection.on("error", () => {}); // fences end connections
    return connection;
  }

  /** On a connection of its own, as the administrator unless `login` is given. */
  async query<Row = Record<string, unknown>>(sql: string, login?: Account): Promise<Row[]> {
    const connection = await this.connect(login, { charset: "utf8mb4" });
    try {
      return (await connection.query(sql))[0] as Row[];
    } finally {
      await connection.end().catch(() => connection.destroy());
    }
  }

  async value(sql: string, login?: Account): Promise<unknown> {
    return Object.values((await this.query(sql, login))[0] ?? {})[0];
  }

  gtids(login?: Account): Promise<unknown> {
    return this.value(this.flavor === "mysql" ? "SELECT @@global.gtid_executed" : "SELECT @@gtid_binlog_state", login);
  }

  async start(): Promise<void> {
    // A refusal is an answer too: a fenced server lets nobody in.
    const answers = () => this.query("SELECT 1").catch((error) => (error.sqlState ? true : Promise.reject(error)));
    await this.service.start().waitUntil("to take logins", answers);
  }

  /** kill -9, then start. */
  async restart(): Promise<void> {
    await this.service.kill();
    await this.start();
  }

  /** Erases it, and has it copy `source` anew from its binlog. It comes up read-only. */
  async rebuildFrom(source: Mysql): Promise<void> {
    await this.service.kill();
    rmSync(this.dataDir, { recursive: true });
    await initialise(this);
    // Under its old id it would skip the transactions that it once wrote itself.
    this.service.spec.command.push("--read-only", `--server-id=${this.port + 65_536}`);
    await this.start();
    await this.follow(source);
    await this.catchUp(source);
  }

  /** Adds a channel from `source`, and starts it. */
  async addSource(source: Mysql, channel = ""): Promise<void> {
    const { user, password } = MYSQL_REPLICATION;
    const list = (to: string) =>
      `${to}_HOST = '127.0.0.1', ${to}_PORT = ${source.port}, ${to}_USER = '${user}', ${to}_PASSWORD = '${password}', ${to}_CONNECT_RETRY = 1`;
    await this.query(
      this.flavor === "mysql"
        ? `CHANGE REPLICATION SOURCE TO ${list("SOURCE")}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1 FOR CHANNEL '${channel}';
           START REPLICA FOR CHANNEL '${channel}'`
        : `CHANGE MASTER '${channel}' TO ${list("MASTER")}, MASTER_USE_GTID = slave_pos, MASTER_DEMOTE_TO_SLAVE = 1;
           START REPLICA '${channel}'`,
    );
  }

  async follow(source: Mysql): Promise<void> {
    await this.query("SET GLOBAL read_only = ON; STOP REPLICA");
    await this.addSource(source);
  }

  async promote(): Promise<void> {
    await this.query("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
  }

  /** Waits until it has applied all that `source` has now. */
  async catchUp(source: Mysql): Promise<void> {
    const [position, wait] =
      this.flavor === "mysql"
        ? ["gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET"]
        : ["gtid_binlog_pos", "MASTER_GTID_WAIT"];
    const wanted = await source.value(`SELECT @@global.${position}`);
    await this.service.waitUntil("to catch up", async () => (await this.value(`SELECT ${wait}('${wanted}', 1)`)) === 0);
  }
}

async function initialise({ lab, flavor, name, dataDir }: Mysql): Promise<void> {
  const server = serverProgram(flavor);
  const recipe = JSON.stringify([server, statSync(server).mtimeMs, FIRST_STATEMENTS, SMALL, process.getuid?.()]);
  const template = join(cacheDir, "mysql-data", createHash("sha256").update(recipe).digest("hex").slice(0, 16));
  if (existsSync(template)) return void (await lab.run(["cp", "-a", template, dataDir]));

  const flags = Object.entries(SMALL[flavor]).map(([key, value]) => `--${key}=${value}`);
  // Servers that share a folder for temporary files delete each other's.
  const place = ["--no-defaults", `--datadir=${dataDir}`, `--tmpdir=${join(dataDir, "..")}`, ...flags];
  const options = { unprivileged: true };
  if (flavor === "mysql") {
    const first = lab.write(`${name}/first.sql`, FIRST_STATEMENTS);
    await lab.run([server, ...place, "--initialize-insecure", `--init-file=${first}`], options);
    rmSync(join(dataDir, "auto.cnf")); // each copy then makes a UUID of its own
  } else {
    await lab.run([program("mariadb-install-db"), ...place, "--skip-test-db", "--skip-name-resolve"], options);
    await lab.run([server, ...place, "--bootstrap"], { ...options, input: `FLUSH PRIVILEGES;\n${FIRST_STATEMENTS}\n` });
  }
  const draft = `${template}.${process.pid}.${name}`;
  mkdirSync(join(cacheDir, "mysql-data"), { recursive: true });
  await lab.run(["cp", "-a", dataDir, draft]);
  // The rename fails when another process has filled the cache meanwhile.
  await rename(draft, template).catch(() => rmSync(draft, { recursive: true }));
}

export async function startMysql(lab: Lab, flavor: Flavor, settings: MysqlSettings = {}): Promise<Mysql> {
  const server = new Mysql(lab, flavor, lab.uniqueName(flavor), await lab.port(), settings);
  await initialise(server);
  await server.start();
  return server;
}

/** The first is the primary. The others follow it, read-only. */
export async function startMysqlShard(
  lab: Lab,
  flavor: Flavor,
  nodes: number,
  settings?: MysqlSettings,
): Promise<Mysql[]> {
  const servers = await Promise.all(Array.from({ length: nodes }, () => startMysql(lab, flavor, settings)));
  const [primary, ...replicas] = servers;
  for (const replica of replicas) await replica.follow(primary as Mysql);
  return servers;
}

/** A MariaDB server that is a Galera cluster of one. */
export async function startGalera(lab: Lab): Promise<Mysql> {
  const address = `127.0.0.1:${await lab.port()}`;
  return startMysql(lab, "mariadb", {
    wsrep_on: "ON",
    wsrep_provider: GALERA_PROVIDER,
    wsrep_cluster_address: "gcomm://",
    wsrep_node_address: address,
    wsrep_provider_options: `"gmcast.listen_addr=tcp://${address};gcache.size=4M"`,
  });
}
