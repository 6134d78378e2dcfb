import { createHash } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { join } from "node:path";
import { type Certificates, makeCertificates } from "./certificates.ts";
import type { Lab } from "./lab.ts";
import { ADMIN, INITDB_FLAGS, labSettings, type Place, PostgresServer, type Settings } from "./postgres-server.ts";
import { cacheDir, postgresBinDir } from "./programs.ts";
import type { Service } from "./service.ts";

export interface PostgresOptions {
  name?: string;
  /** The major version: see `postgresBinDir`. */
  version?: number;
  settings?: Settings;
  /** Such as `["--wal-segsize=1", "--data-checksums"]`. */
  initdbArgs?: string[];
  /** Lines that go before the lab's own in pg_hba.conf. */
  hba?: string[];
  /** Offer TLS with new certificates. To require it, add `hostnossl` lines to `hba`. */
  tls?: boolean;
  /** The listen address and command prefix, for a server in a network namespace. */
  host?: string;
  prefix?: string[];
}

/** A PostgreSQL server with no manager. */
export class Postgres extends PostgresServer {
  readonly service: Service;

  constructor(
    lab: Lab,
    place: Place,
    private readonly options: PostgresOptions,
    readonly certificates?: Certificates,
  ) {
    super(lab, place);
    this.service = lab.service(place.name, [join(place.binDir, "postgres"), "-D", this.dataDir], {
      unprivileged: true,
      prefix: options.prefix,
    });
  }

  /** Waits on the pid file and not on a login, so that a fenced server starts too. */
  async start(): Promise<void> {
    const { pid } = this.service.start();
    await this.service.waitUntil("to accept connections", () => {
      const lines = readFileSync(join(this.dataDir, "postmaster.pid"), "utf8").split("\n");
      return Number(lines[0]) === pid && lines[7]?.trim() === "ready";
    });
  }

  /** A fast shutdown, with a checkpoint. */
  async stop(): Promise<void> {
    this.thaw();
    await this.service.stop("SIGINT");
  }

  override async crash(): Promise<void> {
    await super.crash();
    await this.service.kill();
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  /** Makes a standby writable without a promotion, so that it stays on its primary's timeline. */
  async restartWithoutStandbySignal(): Promise<void> {
    await this.stop();
    rmSync(join(this.dataDir, "standby.signal"));
    await this.start();
  }

  /** Appends to postgresql.conf. It takes a reload or a restart to apply. */
  configure(settings: Settings): void {
    const lines = Object.entries(settings).map(([name, value]) => `${name} = '${`${value}`.replaceAll("'", "''")}'\n`);
    appendFileSync(join(this.dataDir, "postgresql.conf"), lines.join(""));
  }

  /** Clones this server, and returns once the clone streams from it. Its application_name is its name. */
  async addStandby(options: Pick<PostgresOptions, "name" | "settings" | "host" | "prefix"> = {}): Promise<Postgres> {
    const { lab } = this;
    const place = await findPlace(lab, { name: "standby", version: this.options.version, ...options });
    const standby = new Postgres(lab, place, { ...this.options, prefix: undefined, ...options }, this.certificates);
    await this.tool("pg_basebackup", "-D", standby.dataDir, "--checkpoint=fast", "--no-sync", "--no-manifest");
    writeFileSync(join(standby.dataDir, "standby.signal"), "");
    standby.configure({
      ...placeSettings(place),
      primary_conninfo: `${this.adminUrl}?application_name=${place.name}`,
      ...options.settings,
    });
    await standby.start();
    await standby.service.waitUntil("to stream", () =>
      standby.value("SELECT status = 'streaming' FROM pg_stat_wal_receiver"),
    );
    return standby;
  }

  log(): string {
    return this.service.log();
  }
}

async function findPlace(lab: Lab, options: PostgresOptions): Promise<Place> {
  const name = lab.uniqueName(options.name ?? "primary");
  return {
    name,
    host: options.host ?? "127.0.0.1",
    port: await lab.port(),
    dir: lab.mkdir(name, { unprivileged: true }),
    binDir: postgresBinDir(options.version),
  };
}

function placeSettings({ host, port, dir }: Place): Settings {
  return { listen_addresses: host, port, unix_socket_directories: dir };
}

/** Copies a cached data directory, but only once per lab, so that a lab's primaries differ in system identifier. */
async function initialise({ lab, binDir, dataDir }: Postgres, extraArgs: string[]): Promise<void> {
  const initdb = join(binDir, "initdb");
  const args = [...INITDB_FLAGS.map((flag) => `--${flag}`), "-U", ADMIN.user, ...extraArgs];
  const recipe = JSON.stringify([initdb, statSync(initdb).mtimeMs, args, ADMIN, process.getuid?.()]);
  const key = createHash("sha256").update(recipe).digest("hex").slice(0, 16);
  const template = join(cacheDir, "initdb", key);
  const isFirstUse = lab.uniqueName(key) === key;
  if (isFirstUse && existsSync(template)) {
    await lab.run(["cp", "-a", template, dataDir]);
    return;
  }
  const passwordFile = lab.write(lab.uniqueName("admin.pw"), ADMIN.password);
  await lab.run([initdb, ...args, "--pwfile", passwordFile, "-D", dataDir], { unprivileged: true });
  if (!isFirstUse) return;
  const draft = `${template}.${process.pid}.${Date.now()}`;
  mkdirSync(join(cacheDir, "initdb"), { recursive: true });
  await lab.run(["cp", "-a", dataDir, draft]);
  // The rename fails when another process has filled the cache meanwhile.
  await rename(draft, template).catch(() => rmSync(draft, { recursive: true }));
}

/** Starts a primary. Logins over TCP need a password; those over the Unix socket do not. */
export async function startPostgres(lab: Lab, options: PostgresOptions = {}): Promise<Postgres> {
  const place = await findPlace(lab, options);
  const tls = options.tls ? await makeCertificates(lab) : undefined;
  const server = new Postgres(lab, place, options, tls);
  await initialise(server, options.initdbArgs ?? []);
  const hba = [
    ...(options.hba ?? []),
    ...["all", "replication"].flatMap((database) => [
      `local ${database} all trust`,
      `host ${database} all all scram-sha-256`,
    ]),
  ];
  writeFileSync(join(server.dataDir, "pg_hba.conf"), `${hba.join("\n")}\n`);
  server.configure({
    ...labSettings(lab),
    ...placeSettings(place),
    ...(tls && { ssl: "on", ssl_ca_file: tls.caFile, ssl_cert_file: tls.certFile, ssl_key_file: tls.keyFile }),
    ...options.settings,
  });
  await server.start();
  return server;
}
