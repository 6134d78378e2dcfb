import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { ADMIN, Lab, startPostgres, waitFor } from "../../lab/index.ts";
import { engineModule } from "../../src/engines/postgres/index.ts";
import { withSession } from "../../src/recovery/postgres/capture/server.ts";
import { acceptsWrites, fenceableFiles } from "../support/fleet.ts";

/** The SQL fence on a server that is set up unlike the lab's usual one. */
const lab = new Lab();
const login = (user, password = "pw") => ({ user, password_file: { reveal: () => password } });
const logins = { monitor: login("mon"), fencer: login("fen", "pa\u0308ss\u00a0w\u00ado\u0308rd\u00b2") };
const engine = engineModule.engine(logins);
const marker = { kind: "manual", incident: "i", node: "узел 'a'" };
let server;
let session;
let clean;

const provision = () => engineModule.provisioner.provision({ host: server.host, port: server.port, ...ADMIN }, logins);
const file = (name) => join(server.dataDir, name);

async function fence() {
  await session.apply(marker, (await session.inspect()).previous);
  return session.verify();
}

/** Returns the repair. */
function breakFile(name) {
  const typo = "a typo that's here\n";
  appendFileSync(file(name), typo);
  return () => writeFileSync(file(name), readFileSync(file(name), "latin1").replace(typo, ""), "latin1");
}

beforeAll(async () => {
  server = await startPostgres(lab, {
    initdbArgs: ["--encoding=LATIN1"],
    hba: ["hostssl all nobody all scram-sha-256"],
    settings: { default_transaction_isolation: "serializable", standard_conforming_strings: "off" },
  });
  await server.query(`CREATE ROLE app LOGIN PASSWORD 'pw'; CREATE ROLE "rené" LOGIN;
    ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO app; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO app`);
  await server.query("ALTER SYSTEM SET wal_keep_size = '48MB'");
  await server.query(`ALTER SYSTEM SET session_preload_libraries = '$libdir/plpgsql', 'auto_explain'`);
  await provision();
  session = await engine.openFenceSession(server.address);
  clean = fenceableFiles(server);
});
afterAll(() => lab.stop());

afterEach(async () => {
  await session.lift();
  await acceptsWrites(server);
  expect(fenceableFiles(server)).toEqual(clean);
});

test("names outside ASCII, and outside the database's encoding, are fenced", async () => {
  expect(await fence()).toBe("logins are refused, no session is left and commits have stopped");
  expect((await session.inspect()).fence).toEqual(marker);
  expect(readFileSync(file("pg_hba.conf"), "latin1")).toContain('"rené"');
});

test("default privileges do not hand the fence's functions to an application", async () => {
  for (const call of ["sweep()", "rewrite_hba('{}')"]) {
    await expect(server.query(`SELECT splitguard.${call}`, [], { user: "app", password: "pw" })).rejects.toThrow(
      "permission denied for function",
    );
  }
});

test("a database with its own session_preload_libraries is verified by pg_hba.conf", async () => {
  await server.query("ALTER DATABASE postgres SET session_preload_libraries = 'auto_explain'");
  await fence();
  await expect(server.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");
  await session.lift();
  await server.query("ALTER DATABASE postgres RESET session_preload_libraries");
});

test("a lift while postgresql.conf has a syntax error leaves no unmarked fence behind", async () => {
  await fence();
  const repair = breakFile("postgresql.conf");
  const lifted = session.lift();
  await waitFor("the lines to go", () => fenceableFiles(server).hba === clean.hba);
  repair();
  process.kill(server.pids()[0], "SIGHUP");
  await lifted;
  expect(fenceableFiles(server)).toEqual(clean);
});

test("a lift is not done while the server cannot load pg_hba.conf", async () => {
  await fence();
  const repair = breakFile("pg_hba.conf");
  await expect(session.lift()).rejects.toThrow("pg_hba.conf has errors");
  await expect(server.query("SELECT 1")).rejects.toThrow("pg_hba.conf rejects");
  expect((await session.inspect()).fence).toEqual(marker);
  repair();
});

test("a pg_hba.conf that was broken before the fence is left out of it", async () => {
  const repair = breakFile("pg_hba.conf");
  expect(await fence()).toContain("pg_hba.conf is not part of the fence");
  await session.lift();
  await acceptsWrites(server);
  repair();
});

test("the undo script ends no session on a server that is not fenced", async () => {
  const client = await server.connect();
  const undo = engine.undoInstructions(server.address, (await session.inspect()).previous);
  const { stderr } = await lab.run(["sh", "-c", undo], {
    env: { PGPASSWORD: logins.fencer.password_file.reveal(), PATH: `${server.binDir}:${process.env.PATH}` },
  });
  expect(stderr).toBe("");
  await client.query("SELECT 1");
});

test("provisioning does not wait for a synchronous standby that is away", async () => {
  const admin = await server.connect();
  await admin.query("ALTER ROLE mon NOLOGIN");
  await admin.query("ALTER SYSTEM SET synchronous_standby_names = 'away'");
  await admin.query("SELECT pg_reload_conf()");
  await waitFor("the reload", async () => (await server.value("SHOW synchronous_standby_names")) === "away");
  await provision();
  expect(await server.value("SELECT rolcanlogin FROM pg_roles WHERE rolname = 'mon'")).toBe(true);
  await admin.query("ALTER SYSTEM RESET synchronous_standby_names");
  await admin.query("SELECT pg_reload_conf()");
});

test("a standby is seen though its default isolation is serializable", async () => {
  await server.query(`ALTER ROLE ${ADMIN.user} SET default_transaction_isolation = 'read committed'`);
  const standby = await server.addStandby();
  const probe = engine.probe(standby.address, () => {});
  expect(await probe.sample()).toMatchObject({ role: "standby" });
  probe.close();
  await standby.crash();
});

test("a full server is fenced through its reserved slots, and copied despite a transaction timeout", async () => {
  const settings = { max_connections: 7, superuser_reserved_connections: 2, reserved_connections: 4 };
  const full = await startPostgres(lab, { version: 18, settings });
  const admin = { host: full.host, port: full.port, ...ADMIN };
  await engineModule.provisioner.provision(admin, logins);
  await full.query("ALTER DATABASE postgres SET transaction_timeout = '1min'");
  const { rows } = await withSession(admin, undefined, (client) => client.query("SHOW transaction_timeout"));
  expect(rows).toEqual([{ transaction_timeout: "0" }]);
  await full.connect();
  const last = await waitFor("a reserved slot", () => engine.openFenceSession(full.address));
  await last.apply(marker, {});
  expect(await last.verify()).toContain("commits have stopped");
  await full.crash();
});

test("a login trigger that writes does not lock the fencer out of a fenced server", async () => {
  const modern = await startPostgres(lab, { version: 18 });
  await modern.query(`CREATE TABLE logins (who text);
    CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
      AS 'BEGIN INSERT INTO public.logins VALUES (session_user); END';
    CREATE EVENT TRIGGER note ON login EXECUTE FUNCTION note()`);
  await engineModule.provisioner.provision({ host: modern.host, port: modern.port, ...ADMIN }, logins);
  const first = await engine.openFenceSession(modern.address);
  await first.apply(marker, {});
  await first.verify();
  await (await engine.openFenceSession(modern.address)).lift();
  await acceptsWrites(modern);
});
