import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type pg from "pg";
import {
  type Lab,
  type Postgres,
  type PostgresOptions,
  type PostgresServer,
  postgresBinDir,
  startPostgres,
  waitFor,
} from "../../lab/index.ts";
import { encodeMarker } from "../../src/engines/marker.ts";
import type { Gap, LostTransaction, PreserveJob } from "../../src/recovery/engine-recovery.ts";
import { postgresRecovery } from "../../src/recovery/postgres/index.ts";
import { TEXT_SETTINGS } from "../../src/recovery/postgres/replay-catalog.ts";

export const EVIDENCE = { user: "evidence", password: "evidence-password" };

const EVIDENCE_LOGIN = `
  CREATE ROLE evidence LOGIN REPLICATION PASSWORD '${EVIDENCE.password}' IN ROLE pg_read_all_data, pg_read_all_settings;
  
  GRANT EXECUTE ON FUNCTION pg_show_all_file_settings() TO evidence`;

/** The least that pg_rewind's manual asks for. */
const REWIND_LOGIN = `
  CREATE ROLE rewinder LOGIN PASSWORD 'rewinder-password';
  GRANT EXECUTE ON FUNCTION pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), pg_read_binary_file(text),
    pg_read_binary_file(text, bigint, bigint, boolean) TO rewinder`;

/** A primary, which will lose, and its standby. Small segments make every test cross several. */
export async function startPair(
  lab: Lab,
  options: PostgresOptions = {},
  setup?: (loser: Postgres) => Promise<unknown>,
) {
  process.env.SPLITGUARD_PG_BIN = postgresBinDir(options.version);
  const loser = await startPostgres(lab, {
    name: "loser",
    initdbArgs: ["--wal-segsize=1"],
    ...options,
    settings: { wal_keep_size: "1GB", max_prepared_transactions: 10, autovacuum: "off", ...options.settings },
  });
  await loser.query(EVIDENCE_LOGIN);
  await loser.query(REWIND_LOGIN);
  await setup?.(loser);
  const survivor = await loser.addStandby({ name: "survivor" });
  const bundleDir = join(lab.dir, lab.uniqueName("bundle"));
  return {
    loser,
    survivor,
    bundleDir,
    async split() {
      await flush(loser);
      await survivor.catchUp(loser);
      await survivor.promote();
    },
    preserve: (job: Partial<PreserveJob> = {}) => preserve(bundleDir, loser, survivor, job),
    extract: () => extract(bundleDir),
    stop: () => Promise.all([loser.crash(), survivor.crash()]),
  };
}

export type Pair = Awaited<ReturnType<typeof startPair>>;

/** Open transactions' records are written out only by someone's commit. */
export const flush = (server: PostgresServer) =>
  server.query("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'flush', '')");

export function preserve(
  bundleDir: string,
  loser: PostgresServer,
  survivor: PostgresServer,
  job: Partial<PreserveJob> = {},
  progress = () => {},
) {
  const at = ({ host, port }: PostgresServer, node: string) => ({ host, port, node, ...EVIDENCE });
  const nodes = { loser: at(loser, "loser"), survivor: at(survivor, "survivor") };
  return postgresRecovery.preserve(
    { bundleDir, incident: "1", cluster: "c", baseBackup: false, ...nodes, ...job },
    progress,
  );
}

export async function extract(bundleDir: string) {
  const transactions: LostTransaction[] = [];
  const gaps: Gap[] = [];
  const sink = {
    transaction: async (lost: LostTransaction) => void transactions.push(lost),
    gap: (gap: Gap) => void gaps.push(gap),
  };
  const extracted = await postgresRecovery.extract(bundleDir, sink, () => {});
  const rows = transactions.flatMap(({ changes }) =>
    changes.map(({ table, ...change }) => ({ table: table.name, ...change })),
  );
  return { ...extracted, transactions, gaps, rows, kinds: [...new Set(gaps.map(({ kind }) => kind))].sort() };
}

/** A session that returns each value as the server's output function printed it. */
export async function textSession(server: PostgresServer, database = "postgres"): Promise<pg.Client> {
  const client = await server.connect({ database, types: { getTypeParser: () => (text: string) => text } });
  await client.query(TEXT_SETTINGS);
  return client;
}

/** The part of the fence that a capture can see. */
export async function markFenced(server: PostgresServer, previous: Record<string, string> = {}) {
  const client = await server.connect();
  await client.query("SET splitguard.fence = ''");
  await client.query(
    `ALTER SYSTEM SET splitguard.fence = '${encodeMarker({ kind: "second-writer", incident: "1", node: "loser" }, previous)}'`,
  );
  await client.query("ALTER SYSTEM SET synchronous_standby_names = 'fenced_nobody'");
  await client.query("SELECT pg_reload_conf()");
  await client.end();
  await waitFor("the fence", () => server.value("SELECT current_setting('splitguard.fence', true)"));
}

/** Runs pg_rewind, or a program that stands in for it, on a stopped loser. */
export async function rewind({ loser, survivor }: Pair, program = join(loser.binDir, "pg_rewind"), env = {}) {
  await survivor.query("CHECKPOINT");
  const source = `host=${survivor.host} port=${survivor.port} user=rewinder dbname=postgres`;
  return loser.lab.run([program, "--no-sync", "-D", loser.dataDir, "--source-server", source], {
    unprivileged: true,
    reject: false,
    env: { PGPASSWORD: "rewinder-password", ...env },
  });
}

/** A rewind copies the survivor's configuration. */
export async function startAsStandby({ loser, survivor }: Pair) {
  loser.configure({ port: loser.port, unix_socket_directories: loser.socketDir, primary_conninfo: survivor.adminUrl });
  writeFileSync(join(loser.dataDir, "standby.signal"), "");
  await loser.start();
  await loser.catchUp(survivor);
}

/** A small seeded generator. */
export function seeded(seed: number) {
  let state = seed;
  const below = (limit: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
  return { below, pick: <Item>(items: readonly Item[]) => items[below(items.length)] as Item };
}
