import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { rootCertificates } from "node:tls";
import { execa } from "execa";
import type { Endpoint } from "../../config/logins.ts";
import type { Flavor } from "../../engines/mysql/connect.ts";
import { UserError } from "../../support/errors.ts";
import { oneLine } from "../../support/run-command.ts";

/** Neither reads the other server's logs. */
const TOOLS = { mysql: "mysqlbinlog", mariadb: "mariadb-binlog" };
const FETCH_BASE_MS = 60_000;
const SLOWEST_BYTES_PER_MS = 500;

const found = new Map<Flavor, BinlogTool>();

/** The vendor's own binlog program, from the PATH or from SPLITGUARD_MYSQLBINLOG or SPLITGUARD_MARIADB_BINLOG. */
export class BinlogTool {
  private constructor(
    private readonly flavor: Flavor,
    private readonly program: string,
  ) {}

  static async find(flavor: Flavor): Promise<BinlogTool> {
    const tool = found.get(flavor) ?? (await BinlogTool.#locate(flavor));
    found.set(flavor, tool);
    return tool;
  }

  static async #locate(flavor: Flavor): Promise<BinlogTool> {
    const variable = `SPLITGUARD_${TOOLS[flavor].toUpperCase().replace("-", "_")}`;
    const program = process.env[variable] ?? TOOLS[flavor];
    const { failed, stdout } = await execa(program, ["--no-defaults", "--version"], { reject: false, timeout: 30_000 });
    // MariaDB's packages install theirs under both names.
    if (!failed && (flavor === "mariadb" || / Ver ([89]|\d\d)\.\d+\.\d+(?!.*MariaDB)/.test(stdout)))
      return new BinlogTool(flavor, program);
    const vendor = flavor === "mysql" ? "MySQL's own" : "MariaDB's";
    throw new UserError(`${vendor} ${TOOLS[flavor]} is needed; put it on the PATH, or name it in ${variable}`);
  }

  /** Copies one log as it is now into `dir`, which must be private. */
  async fetch(endpoint: Endpoint, file: { name: string; bytes: number }, dir: string): Promise<void> {
    const { host, port, user, password } = endpoint;
    const login = [
      "--protocol=tcp",
      `--host=${host}`,
      `--port=${port}`,
      `--user=${user}`,
      ...(await this.#tls(endpoint, dir)),
    ];
    const { failed, stderr, timedOut } = await execa(
      this.program,
      ["--no-defaults", "--read-from-remote-server", "--raw", `--result-file=${dir}/`, ...login, "--", file.name],
      {
        env: { MYSQL_PWD: password },
        stdin: "ignore",
        reject: false,
        timeout: FETCH_BASE_MS + Math.ceil(file.bytes / SLOWEST_BYTES_PER_MS),
      },
    );
    if (failed) throw new Error(`${file.name} could not be copied: ${timedOut ? "it took too long" : oneLine(stderr)}`);
  }

  /** One log as text, a byte to a character. Resolves with whether the program got to its end. */
  async print(file: string, withRows: boolean, onLine: (line: string) => Promise<void> | undefined): Promise<boolean> {
    const flags = [
      withRows ? "--verbose" : "--base64-output=DECODE-ROWS",
      "--verify-binlog-checksum",
      ...(this.flavor === "mariadb" ? ["--skip-annotate-row-events"] : []),
    ];
    const child = execa(this.program, ["--no-defaults", ...flags, "--", file], {
      env: { TZ: "UTC" },
      stdio: ["ignore", "pipe", "ignore"],
      buffer: false,
      reject: false,
    });
    try {
      for await (const line of createInterface({ input: child.stdout.setEncoding("latin1") })) {
        const work = onLine(line);
        if (work) await work;
      }
      return !(await child).failed;
    } finally {
      child.kill();
    }
  }

  async #tls({ tls }: Endpoint, dir: string): Promise<string[]> {
    if (!tls) return [];
    const verifies = tls.rejectUnauthorized !== false;
    const flags: string[] = [];
    const files = { ca: verifies && (tls.ca ?? rootCertificates.join("\n")), cert: tls.cert, key: tls.key };
    for (const [name, content] of Object.entries(files)) {
      if (!content) continue;
      await writeFile(join(dir, `${name}.pem`), String(content), { mode: 0o600 });
      flags.push(`--ssl-${name}=${join(dir, `${name}.pem`)}`);
    }
    // The programs can check only the name that they connect to.
    const byName = verifies && !tls.servername;
    if (this.flavor === "mariadb") return [...flags, "--ssl", `--ssl-verify-server-cert=${Number(byName)}`];
    return [...flags, `--ssl-mode=${byName ? "VERIFY_IDENTITY" : verifies ? "VERIFY_CA" : "REQUIRED"}`];
  }
}
