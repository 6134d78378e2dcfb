import { existsSync } from "node:fs";
import { chown, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import pRetry, { AbortError } from "p-retry";
import type pg from "pg";
import { connectPostgres, dropPostgres } from "../../../engines/postgres/connect.ts";
import { messageOf, UserError } from "../../../support/errors.ts";
import { TEXT_SETTINGS } from "../replay-catalog.ts";

const NOBODY = 65534;
const USER = "scratch";
const TIMEOUT_MS = 120_000;
const SETTINGS = ["listen_addresses=", "fsync=off", "autovacuum=off", "jit=off", "shared_buffers=16MB"];

async function findBinDir(major: number): Promise<string> {
  const candidates = [
    ...(process.env.SPLITGUARD_PG_BIN ?? "").split(delimiter),
    `/usr/lib/postgresql/${major}/bin`,
    `/usr/pgsql-${major}/bin`,
    `/usr/libexec/postgresql${major}`,
    `/usr/lib/postgresql${major}/bin`,
    `/opt/homebrew/opt/postgresql@${major}/bin`,
    ...(process.env.PATH ?? "").split(delimiter),
  ];
  for (const dir of candidates.filter((dir) => dir && existsSync(join(dir, "initdb")))) {
    const { stdout } = await execa(join(dir, "postgres"), ["--version"], { reject: false, timeout: TIMEOUT_MS });
    if (Number(/\(PostgreSQL\) (\d+)/.exec(stdout ?? "")?.[1]) === major) return dir;
  }
  throw new UserError(
    `Printing these rows needs the PostgreSQL ${major} server programs (initdb and postgres), which were not found. ` +
      "Install them, or set SPLITGUARD_PG_BIN to their folder. The bundle is unchanged.",
  );
}

/** An empty, private server that starts on first use. Stored bytes can crash a backend, so no real one sees them. */
export class ScratchServer {
  readonly #major: number;
  readonly #clients = new Map<string, pg.Client>();
  readonly #databases = new Set<string>();
  #dir?: string;
  #server?: { kill(signal: NodeJS.Signals): boolean; ended: Promise<{ stderr: string }> };
  #failure?: string;

  constructor(major: number) {
    this.#major = major;
  }

  /** A session in a database of that encoding. */
  async session(encoding: string): Promise<pg.Client> {
    const known = this.#clients.get(encoding);
    if (known) return known;
    if (!this.#server) await this.#start();
    if (encoding !== "UTF8" && !this.#databases.has(encoding)) {
      const client = await this.session("UTF8");
      const [name, literal] = [client.escapeIdentifier(encoding), client.escapeLiteral(encoding)];
      await client.query(`CREATE DATABASE ${name} TEMPLATE template0 ENCODING ${literal}`);
      this.#databases.add(encoding);
    }
    const client = await this.#connect(encoding === "UTF8" ? "postgres" : encoding);
    this.#clients.set(encoding, client);
    return client;
  }

  /** After an error, which may have been a crash. */
  dropSessions(): void {
    for (const client of this.#clients.values()) dropPostgres(client);
    this.#clients.clear();
  }

  async stop(): Promise<void> {
    this.dropSessions();
    this.#server?.kill("SIGQUIT");
    await this.#server?.ended;
    if (this.#dir) await rm(this.#dir, { recursive: true, force: true });
  }

  async #start(): Promise<void> {
    const bin = await findBinDir(this.#major);
    const dir = await mkdtemp(join(tmpdir(), "splitguard-"));
    this.#dir = dir;
    const owner = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
    if (owner) await chown(dir, owner.uid, owner.gid);
    const env = { LC_ALL: "C", LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH, PATH: "/usr/bin:/bin" };
    const options = { ...owner, cwd: dir, env, extendEnv: false, reject: false } as const;
    const data = ["-D", join(dir, "data")];
    const flags = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1", "-U", USER];
    const initdb = await execa(join(bin, "initdb"), [...data, ...flags], { ...options, timeout: TIMEOUT_MS });
    if (initdb.failed)
      throw new UserError(`The scratch server could not be set up: ${initdb.stderr || initdb.message}`);
    const settings = SETTINGS.flatMap((setting) => ["-c", setting]);
    const server = execa(join(bin, "postgres"), [...data, "-k", dir, "-p", "5432", ...settings], options);
    this.#server = { kill: (signal) => server.kill(signal), ended: server };
    void server.then(({ stderr }) => {
      this.#failure = stderr.split("\n").slice(-3).join(" ");
    });
  }

  async #connect(database: string): Promise<pg.Client> {
    const endpoint = { host: this.#dir ?? "", port: 5432, user: USER, database };
    const attempt = async () => {
      if (this.#failure !== undefined) throw new AbortError(this.#failure);
      const client = await connectPostgres(endpoint, {
        query_timeout: TIMEOUT_MS,
        options: "-c log_min_messages=panic",
      });
      await client.query(TEXT_SETTINGS);
      return client;
    };
    return pRetry(attempt, { forever: true, minTimeout: 20, maxTimeout: 100, maxRetryTime: TIMEOUT_MS }).catch(
      (error) => {
        throw new UserError(`The scratch server did not start: ${messageOf(error)}`);
      },
    );
  }
}
