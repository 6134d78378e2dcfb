import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import pg from "pg";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { ADMIN, Lab, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { loginFor } from "../../lab/splitguard.ts";
import { acceptsWrites, fenceableFiles, fenceIn, listed } from "../support/fleet.ts";

const lab = new Lab();
let server;
let relay;
let splitguard;
let clean;

const OVERRIDES = "SET default_transaction_read_only = off; SET synchronous_commit = local;";
const login = (user, more = {}) => ({ user, password: "pw", ...more });
const fence = () => splitguard.cli("fence", "c", "a", "--yes");
const unfence = (...flags) => splitguard.cli("unfence", "c", "a", "--yes", ...flags);
const rows = (table = "t") => server.value(`SELECT count(*)::int FROM ${table}`, [], loginFor("evidence"));

beforeAll(async () => {
  const settings = {
    max_prepared_transactions: 2,
    wal_level: "logical",
    max_connections: 30,
    wal_retrieve_retry_interval: "100ms",
  };
  server = await startPostgres(lab, { settings });
  await server.query(`CREATE TABLE t (who text); GRANT ALL ON t TO PUBLIC;
    CREATE ROLE plain LOGIN PASSWORD 'pw'; CREATE ROLE "odd "",name" LOGIN PASSWORD 'pw';
    CREATE ROLE preloader LOGIN PASSWORD 'pw'; ALTER ROLE preloader SET session_preload_libraries = 'plpgsql';
    ALTER ROLE "odd "",name" SET session_preload_libraries = 'plpgsql';
    CREATE ROLE streamer LOGIN REPLICATION PASSWORD 'pw'`);
  await server.query("ALTER SYSTEM SET session_preload_libraries = 'plpgsql', 'auto_explain'");
  await server.query("ALTER SYSTEM SET wal_keep_size = '48MB'");
  clean = fenceableFiles(server);
  relay = await startRelay(lab, server);
  splitguard = await startSplitguard(lab, { provision: [server], config: { clusters: [listed("c", { a: relay })] } });
});
afterAll(() => lab.stop());

afterEach(async () => {
  expect((await unfence()).exitCode).toBe(0);
  await acceptsWrites(server);
  expect(fenceableFiles(server)).toEqual(clean);
});

/** Commits as fast as it can, and logs in again whenever it is cut off. */
function hammer(config, sql) {
  const client = { acks: 0, refusals: 0, running: true };
  client.done = (async () => {
    while (client.running) {
      try {
        const session = await server.connect(config);
        while (client.running) {
          for (const statement of sql) await session.query(statement);
          client.acks++;
        }
        await session.end();
      } catch {
        client.refusals++;
      }
    }
  })();
  return client;
}

test("stops every kind of writer, also those that can skip the gate", async () => {
  const insert = "INSERT INTO t VALUES (current_user)";
  const clients = [
    hammer(login("plain"), [insert]),
    hammer(login("plain"), ["BEGIN READ WRITE", "SET LOCAL synchronous_commit = off", insert, "COMMIT"]),
    hammer({}, [OVERRIDES, insert]),
    hammer({ host: server.socketDir }, [OVERRIDES, insert]),
    hammer({ options: "-c session_preload_libraries=plpgsql" }, [OVERRIDES, insert]),
    hammer({ host: server.socketDir, options: "-c session_preload_libraries=plpgsql" }, [OVERRIDES, insert]),
    hammer(login("preloader"), [OVERRIDES, insert]),
    hammer(login('odd ",name'), [OVERRIDES, insert]),
    hammer(login("streamer", { replication: "database" }), [OVERRIDES, insert]),
  ];
  await waitFor("every client to commit", () => clients.every(({ acks }) => acks > 0));
  const open = await server.connect(login("plain"));
  await open.query(`BEGIN; ${insert}`);
  await server.query(`BEGIN; ${insert}; PREPARE TRANSACTION 'p'`, [], login("plain"));

  const result = await fence();
  expect(result.stdout).toMatch(/commits have stopped; 1 prepared transactions remain/);
  const atFence = {
    rows: await rows(),
    acks: clients.map(({ acks }) => acks),
    refusals: clients.map(({ refusals }) => refusals),
  };
  await waitFor("every client to try again", () =>
    clients.every(({ refusals }, index) => refusals > atFence.refusals[index] + 10),
  );
  await expect(open.query("COMMIT")).rejects.toThrow();
  await expect(server.query("COMMIT PREPARED 'p'", [], login("plain"))).rejects.toThrow();
  expect(clients.map(({ acks }) => acks)).toEqual(atFence.acks);
  expect(await rows()).toBe(atFence.rows);
  await splitguard.waitForMetric("splitguard_node_fenced", { node: "a" }, 1);

  for (const client of clients) client.running = false;
  await Promise.all(clients.map(({ done }) => done));
  await unfence();
  await server.query("ROLLBACK PREPARED 'p'");
});

test("ends a login that began before the fence and finished after it", async () => {
  const socket = connect(server.port, server.host);
  await once(socket, "connect");
  await server.query("SELECT 'by now the server has accepted the earlier connection'");
  await fence();
  const straggler = new pg.Client({ ...ADMIN, database: "postgres", stream: () => socket });
  straggler.on("error", () => {});
  const session = async () => {
    setImmediate(() => socket.emit("connect"));
    socket.connect = () => {};
    await straggler.connect();
    await straggler.query("SELECT pg_sleep(60)");
  };
  await expect(session()).rejects.toThrow(/terminat/);
});

test("stops a logical subscription, which goes on after the lift", async () => {
  const publisher = await startPostgres(lab, { settings: { wal_level: "logical" } });
  await publisher.query("CREATE TABLE feed (n int); CREATE PUBLICATION p FOR TABLE feed");
  await server.query("CREATE TABLE feed (n int)");
  await server.query(`CREATE SUBSCRIPTION s CONNECTION '${publisher.adminUrl}' PUBLICATION p`);
  await publisher.query("INSERT INTO feed VALUES (1)");
  await waitFor("the first row", async () => (await rows("feed")) === 1);

  expect((await fence()).exitCode).toBe(0);
  for (let count = 0; count < 30; count++) await publisher.query("INSERT INTO feed VALUES (2)");
  expect(await publisher.value("SELECT active FROM pg_replication_slots WHERE slot_name = 's'")).toBe(false);
  expect(await rows("feed")).toBe(1);
  await unfence();
  await waitFor("the rest of the rows", async () => (await rows("feed")) === 31);
  await server.query("DROP SUBSCRIPTION s");
  await publisher.stop();
});

test("outlasts a restart of the server, and is set again when a part is removed", async () => {
  await fence();
  await server.restart();
  await expect(server.query("SELECT 1")).rejects.toThrow();
  await server.query("ALTER SYSTEM RESET synchronous_standby_names", [], {
    ...loginFor("fencer"),
    options: "-c session_preload_libraries=plpgsql",
  });
  process.kill(server.pids()[0], "SIGHUP");
  await waitFor("the fence to be set again", () =>
    fenceableFiles(server).settings.some((line) => line.startsWith("synchronous_standby_names")),
  );
  expect((await fenceIn(splitguard, "a", "verified")).events.map(({ kind }) => kind)).toContain("fence-breached");
});

test("the undo instructions work with psql alone", async () => {
  await fence();
  const { undo } = (await fenceIn(splitguard, "a", "verified")).fence;
  await splitguard.stop();
  await lab.run(["sh", "-c", undo], {
    env: { PGPASSWORD: loginFor("fencer").password, PATH: `${server.binDir}:${process.env.PATH}` },
  });
  await acceptsWrites(server);
  expect(fenceableFiles(server)).toEqual(clean);
  await splitguard.start();
  await fenceIn(splitguard, "a", "lifted");
});

test("S15: unfence --direct needs no server and no journal", async () => {
  await fence();
  await splitguard.kill();
  splitguard.configure({ data_dir: "another" });
  expect((await unfence("--direct")).stdout).toContain("Lifted the fence on a.");
  await acceptsWrites(server);
  await splitguard.start();
});

test("S14: with no free connection slot, the open session fences", async () => {
  await fence();
  await unfence();
  await expect(async () => {
    for (;;) await server.connect();
  }).rejects.toThrow("too many clients");
  expect((await fence()).stdout).toContain("a is fenced by sql");
});

test("S14: a fence that cannot be written fails loudly", async () => {
  // ALTER SYSTEM writes this file first. /dev/full answers as a full disk does.
  const full = () => lab.run(["ln", "-sfn", "/dev/full", join(server.dataDir, "postgresql.auto.conf.tmp")]);
  await full();
  const result = await fence();
  expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("No space left on device") });
  expect(splitguard.log()).toMatch(/"level":"error".*a may still accept writes/);
});

test("a pg_hba.conf with no last line end comes back byte for byte", async () => {
  clean.hba = clean.hba.trimEnd();
  writeFileSync(join(server.dataDir, "pg_hba.conf"), clean.hba);
  await fence();
  expect(fenceableFiles(server).hba).toContain("reject");
});

const FENCE_STEPS = [
  "SET splitguard.fence = '{",
  "SET synchronous_standby_names",
  "pg_reload_conf",
  "close_logins",
  "SET autovacuum",
  "pg_prepared_xacts",
];
const LIFT_STEPS = [
  "RESET synchronous_standby_names",
  "open_logins",
  "SYSTEM RESET splitguard.fence",
  "pg_reload_conf",
];

async function killAt(statement, command) {
  let killed;
  relay.onSend = (chunk) => {
    if (!killed && chunk.includes(statement)) killed = splitguard.kill();
    return !killed;
  };
  expect((await command()).exitCode).toBe(1);
  await killed;
  relay.onSend = () => true;
  await splitguard.start();
}

test.each(FENCE_STEPS)("resumes a fence after kill -9 just before %s", async (statement) => {
  await killAt(statement, fence);
  await fenceIn(splitguard, "a", "verified");
  await expect(server.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");
});

test.each(LIFT_STEPS)("a lift cut short by kill -9 just before %s can be finished", async (statement) => {
  await fence();
  await killAt(statement, unfence);
  expect((await unfence()).exitCode).toBe(0);
  await fenceIn(splitguard, "a", "lifted");
});
