import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab, program, programDir, waitFor } from "../../lab/index.ts";
import { MYSQL_ADMIN, MYSQL_APP, type Mysql, startMysql } from "../../lab/mysql.ts";
import { CREATE_LEDGER, MysqlLedger } from "../../lab/mysql-ledger.ts";
import { Secret } from "../../src/config/secret.ts";
import { engineModule } from "../../src/engines/mysql/index.ts";
import { endpointOf, FLAVORS, logins, MONITOR, provision, watch } from "./support.ts";

const MARKER = { kind: "second-writer", incident: "i-1", node: "it's \\ a" } as const;

describe.each(FLAVORS)("the fence on %s", (flavor) => {
  const lab = new Lab();
  const side = flavor === "mysql" ? "source" : "master";
  let server: Mysql;
  let watched: ReturnType<typeof watch>;

  beforeAll(async () => {
    server = await startMysql(lab, flavor, flavor === "mysql" ? { plugin_load_add: "semisync_source.so" } : {});
    await server.query(`${CREATE_LEDGER}; CREATE USER idle ACCOUNT LOCK`);
    await provision(server);
    watched = watch([server]);
  });
  afterAll(() => lab.stop());

  const sample = async () => (await waitFor("a sample", watched.sample))[0];

  async function open() {
    const session = await watched.engine.openFenceSession(server.address);
    lab.defer(() => session.close());
    await session.lock();
    return session;
  }

  async function fence() {
    const session = await open();
    const { previous } = await session.inspect();
    await session.apply(MARKER, previous);
    return { previous, observed: await session.verify() };
  }

  /** From a new session, which knows only what is on the node. */
  async function lift() {
    await (await open()).lift();
    await expectUnfenced();
  }

  async function expectUnfenced() {
    expect(await sample()).toMatchObject({ writable: true, fence: undefined });
    await server.query("DELETE FROM shop.ledger WHERE id < 0", MYSQL_APP);
    await expect(server.query("SELECT 1", { user: "idle", password: "" })).rejects.toThrow(/locked/);
  }

  function client(args: string[], input: string, password: string) {
    const path = flavor === "mysql" ? join(programDir("mysql"), "mysql") : program("mariadb");
    return lab.run([path, "--no-defaults", ...args], { input, env: { MYSQL_PWD: password } });
  }

  test("stops ordinary and privileged clients, and neither it nor its lift takes a GTID", async () => {
    const ledgers = [new MysqlLedger(server), new MysqlLedger(server, true)];
    for (const ledger of ledgers) await ledger.waitForAcks(5);
    await fence();
    const fenced = await sample();
    const gtids = await server.gtids(MONITOR);
    expect(fenced).toMatchObject({ role: "primary", writable: false, fence: MARKER });
    for (const ledger of ledgers) await ledger.waitUntilRefused();
    for (const ledger of ledgers) await ledger.stop();
    await expect(server.query("SELECT 1", MYSQL_APP)).rejects.toThrow(/offline|locked/);
    expect((await sample()).transactions).toBe(fenced.transactions);
    await fence();
    await lift();
    expect(await server.gtids()).toBe(gtids);
  });

  test.each(["LOCK TABLES shop.ledger WRITE", "FLUSH TABLES WITH READ LOCK"])("S11: gets past %s", async (sql) => {
    const holder = await server.connect();
    await holder.query(sql);
    await fence();
    await expect(holder.query("SELECT 1")).rejects.toThrow();
    await lift();
  });

  test("S11: frees semi-sync waiters without acknowledging them", async () => {
    await server.query(`SET GLOBAL rpl_semi_sync_${side}_timeout = 600000, GLOBAL rpl_semi_sync_${side}_enabled = ON`);
    const ledgers = [new MysqlLedger(server), new MysqlLedger(server, true)];
    await waitFor("commits to wait", async () => {
      const sessions = await server.query("SHOW PROCESSLIST");
      return sessions.filter(({ Info }) => `${Info}`.startsWith("INSERT")).length === 2;
    });
    expect((await watch([server]).sample())[0].detail.facts.semiSync).toMatchObject({ active: true, replicas: 0 });
    await fence();
    for (const ledger of ledgers) await ledger.waitUntilRefused();
    for (const ledger of ledgers) await ledger.stop();
    await lift();
    expect(ledgers.flatMap(({ acknowledged }) => acknowledged)).toEqual([]);
    expect(await server.value(`SELECT @@rpl_semi_sync_${side}_enabled`)).toBe(1);
    await server.query(`SET GLOBAL rpl_semi_sync_${side}_enabled = OFF`);
  });

  test("keeps a privileged client from committing a prepared XA transaction", async () => {
    await server.query("XA START 'x'; INSERT INTO shop.ledger VALUES (0, 'xa'); XA END 'x'; XA PREPARE 'x'");
    expect((await fence()).observed).toContain("1 prepared XA");
    await expect(server.query("XA COMMIT 'x'")).rejects.toThrow(/locked/);
    await (await open()).lift();
    await server.query("XA ROLLBACK 'x'");
  });

  test("S11: keeps clients out and keeps its marker through a crash", async () => {
    await fence();
    await server.restart();
    expect(await sample()).toMatchObject({ role: "primary", fence: MARKER, writable: flavor === "mariadb" });
    for (const login of [MYSQL_APP, MYSQL_ADMIN])
      await expect(server.query("DELETE FROM shop.ledger", login)).rejects.toThrow(/offline|locked|read-only/);
    await lift();
    if (flavor === "mysql")
      expect(await server.query("SELECT * FROM performance_schema.persisted_variables")).toEqual([]);
  });

  test("is lifted by the printed instructions", async () => {
    const instructions = watched.engine.undoInstructions(server.address, (await fence()).previous);
    const [, command, sql] = /^\w+ (.*) -p <<'SQL'\n(.*)\nSQL$/s.exec(instructions);
    await client(command.split(" "), sql, logins.fencer.password_file.reveal());
    await expectUnfenced();
  });

  test("leaves a read-only server read-only", async () => {
    const flag = flavor === "mysql" ? "super_read_only" : "read_only";
    await server.query(`SET GLOBAL ${flag} = ON`);
    await fence();
    expect(await sample()).toMatchObject({ role: "standby", fence: MARKER });
    await (await open()).lift();
    expect(await server.value(`SELECT @@${flag}`)).toBe(1);
    await server.query("SET GLOBAL read_only = OFF");
  });

  test("a second session takes the lock and ends the first", async () => {
    const first = await open();
    await open();
    await expect(first.inspect()).rejects.toThrow();
    expect(first.alive).toBe(false);
  });

  test("the fencer can neither read the application's data nor change an account", async () => {
    const fencer = { user: logins.fencer.user, password: logins.fencer.password_file.reveal() };
    for (const sql of [
      "SELECT * FROM shop.ledger",
      "ALTER USER app ACCOUNT LOCK",
      "DELETE FROM splitguard.locked_accounts",
    ])
      await expect(server.query(sql, fencer)).rejects.toThrow(/denied/);
  });

  test("E5: the printed script provisions, with no password in it, and deprovision undoes it", async () => {
    const password = `p@ss: /%=#'"\\ é */ ${"long".repeat(10)}`;
    const odd = { ...logins, replay: { user: "odd", password_file: new Secret(password) } };
    const script = engineModule.provisioner.script(odd);
    expect(script).not.toMatch(/p@ss|lab-\w+-password/);
    await engineModule.provisioner.deprovision(endpointOf(server), logins);
    // MySQL answers an unknown user as if it had a plugin picked at random, which may be one that is not loaded.
    await expect(server.query("SELECT 1", MONITOR)).rejects.toThrow(/denied|is not loaded/);
    await client(["-h127.0.0.1", `-P${server.port}`, `-u${MYSQL_ADMIN.user}`], script, MYSQL_ADMIN.password);
    expect(await server.value("SELECT 1", { user: "odd", password })).toBe(1);
    await fence();
    await lift();
  });
});
