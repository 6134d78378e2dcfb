import { dirname, join } from "node:path";
import pg from "pg";
import type { HostPort } from "../src/support/address.ts";
import type { Lab } from "./lab.ts";
import { ADMIN } from "./postgres-server.ts";
import { program } from "./programs.ts";
import type { Service } from "./service.ts";

/** Pools by session, unless told otherwise. The lab's superuser may log in, also to the admin console. */
export class Pgbouncer {
  readonly address: string;

  constructor(
    readonly service: Service,
    readonly port: number,
    /** The included file with one line for each database. */
    readonly databasesFile: string,
    /** Reaches this very process, also when others share its port. */
    readonly socket: string,
  ) {
    this.address = `127.0.0.1:${port}`;
  }

  async connect(database: string, host = "127.0.0.1"): Promise<pg.Client> {
    const client = new pg.Client({ host, port: this.port, ...ADMIN, database });
    await client.on("error", () => {}).connect();
    return client;
  }

  async admin(command: string): Promise<Record<string, unknown>[]> {
    const client = await this.connect("pgbouncer", dirname(this.socket));
    try {
      return (await client.query(command)).rows;
    } finally {
      await client.end();
    }
  }

  /** A row of SHOW DATABASES. */
  async database(name: string): Promise<Record<string, unknown> | undefined> {
    return (await this.admin("SHOW DATABASES")).find((row) => row.name === name);
  }
}

export async function startPgbouncer(
  lab: Lab,
  databases: Record<string, HostPort>,
  settings: string[] = [],
  /** Another PgBouncer's, with `so_reuseport` in both. */
  sharedPort?: number,
): Promise<Pgbouncer> {
  const name = lab.uniqueName("pgbouncer");
  const dir = lab.mkdir(name, { unprivileged: true });
  const write = (file: string, lines: string[]) =>
    lab.write(`${name}/${file}`, `${lines.join("\n")}\n`, { unprivileged: true });
  const port = sharedPort ?? (await lab.port());
  const databasesFile = write(
    "databases.ini",
    Object.entries(databases).map(([database, at]) => `${database} = host=${at.host} port=${at.port} dbname=postgres`),
  );
  const configFile = write("pgbouncer.ini", [
    "[databases]",
    `%include ${databasesFile}`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    `unix_socket_dir = ${dir}`,
    "auth_type = scram-sha-256",
    `auth_file = ${write("users.txt", [`"${ADMIN.user}" "${ADMIN.password}"`])}`,
    `admin_users = ${ADMIN.user}`,
    ...settings,
  ]);
  const service = lab.spawn(name, [program("pgbouncer"), configFile], { unprivileged: true });
  const pgbouncer = new Pgbouncer(service, port, databasesFile, join(dir, `.s.PGSQL.${port}`));
  await service.waitUntil("to answer", () => pgbouncer.admin("SHOW VERSION"));
  return pgbouncer;
}
