import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ADMIN, Lab, type Postgres, postgresBinDir, startPostgres } from "../../lab/index.ts";
import { recoveryEngine } from "../../src/recovery/engines.ts";
import { recover } from "../../src/recovery/recover.ts";

process.env.SPLITGUARD_PG_BIN = postgresBinDir();

const quiet = () => {};
const REPLAY_LOGIN = { user: "replayer", password: "replay password" };

/** Two real primaries with a shared past, which `prepare` writes. */
export async function split(owner: Lab, prepare: (primary: Postgres) => Promise<unknown>) {
  // Only a lab's first server is copied from the cache, and the others wait for initdb.
  const lab = new Lab();
  owner.defer(() => lab.stop());
  const loser = await startPostgres(lab, { name: "loser", settings: { wal_keep_size: "1GB" } });
  await loser.query(`CREATE ROLE replayer LOGIN BYPASSRLS PASSWORD '${REPLAY_LOGIN.password}'
    IN ROLE pg_read_all_data, pg_write_all_data; GRANT SET ON PARAMETER session_replication_role TO replayer`);
  await prepare(loser);
  const survivor = await loser.addStandby({ name: "survivor" });
  await survivor.catchUp(loser);
  await survivor.promote();
  const engine = await recoveryEngine("postgres");
  const bundleDir = lab.mkdir(lab.uniqueName("bundle"));
  const endpoint = { host: survivor.host, port: survivor.port, ...REPLAY_LOGIN };
  const side = ({ host, port, name }: Postgres) => ({ host, port, node: name, ...ADMIN });

  return {
    loser,
    survivor,
    bundleDir,
    preserve() {
      const job = { bundleDir, incident: "test", cluster: "shop", baseBackup: false };
      return engine.recovery.preserve({ ...job, loser: side(loser), survivor: side(survivor) }, quiet);
    },
    async recover({ compare = true, rehearse = false } = {}) {
      const outDir = lab.mkdir(lab.uniqueName("out"));
      const summary = await recover(
        { bundleDir, outDir, rehearse, survivor: compare ? endpoint : undefined },
        engine,
        quiet,
      );
      const script = join(outDir, "replay.sql");
      const psql = [join(postgresBinDir(), "psql"), "-X", "-f", script, survivor.url(REPLAY_LOGIN)];
      return {
        summary,
        outDir,
        rows: readRows(outDir),
        apply: () => engine.dialect.run(script, endpoint, false, quiet),
        psql: (...args: string[]) => lab.run([...psql, ...args]),
      };
    },
  };
}

export function readRows(outDir: string) {
  const lines = readFileSync(join(outDir, "rows.jsonl"), "utf8").split("\n");
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

/** Every row of every table and every sequence's position, as text. */
export async function contents(server: Postgres, database = "postgres"): Promise<Record<string, string[]>> {
  const client = await server.connect({ database });
  const relations = await client.query(`SELECT oid::regclass::text AS name, relkind FROM pg_class
    WHERE relkind IN ('r', 'S') AND relnamespace = 'public'::regnamespace`);
  const found: Record<string, string[]> = {};
  for (const { name, relkind } of relations.rows) {
    const row = relkind === "S" ? "last_value || '/' || is_called" : "ROW(t.*)::text";
    const { rows } = await client.query(`SELECT ${row} AS row FROM ONLY ${name} t ORDER BY 1`);
    found[relkind === "S" ? `sequence ${name}` : name] = rows.map(({ row }) => row);
  }
  await client.end();
  return found;
}

export async function tables(server: Postgres, database?: string) {
  return Object.fromEntries(
    Object.entries(await contents(server, database)).filter(([name]) => !name.startsWith("sequence ")),
  );
}

/** Commits each entry as a transaction of its own. */
export async function commitEach(server: Postgres, transactions: string[], database = "postgres"): Promise<void> {
  const client = await server.connect({ database });
  for (const sql of transactions) await client.query(sql);
  await client.end();
}
