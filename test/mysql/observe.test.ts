import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab, makeCertificates, waitFor } from "../../lab/index.ts";
import { MYSQL_REPLICATION, type Mysql, startGalera, startMysql, startMysqlShard } from "../../lab/mysql.ts";
import { CREATE_LEDGER, MysqlLedger } from "../../lab/mysql-ledger.ts";
import { diagnose } from "../../src/core/verdict.ts";
import { bootsWritable } from "../../src/engines/mysql/boot.ts";
import { Session } from "../../src/engines/mysql/connect.ts";
import { detailOf, errantTransactions } from "../../src/engines/mysql/detail.ts";
import { endpointOf, FLAVORS, MONITOR, provision, watch } from "./support.ts";

function verdictOn(samples) {
  const nodes = samples.map((server, index) => ({ name: `n${index}`, member: `n${index}`, address: "", server }));
  return diagnose({ cluster: "c", engine: "mysql", atMs: 0, nodes }).row;
}

describe.each(FLAVORS)("observing %s", (flavor) => {
  const lab = new Lab();
  let primary: Mysql;
  let replica: Mysql;
  let outsider: Mysql;
  let watched: ReturnType<typeof watch>;
  let certificates: Awaited<ReturnType<typeof makeCertificates>>;

  beforeAll(async () => {
    certificates = await makeCertificates(lab);
    [[primary, replica], outsider] = await Promise.all([
      startMysqlShard(lab, flavor, 2, flavor === "mysql" ? { plugin_load_add: "group_replication.so" } : {}),
      startMysql(lab, flavor, {
        ssl_cert: certificates.certFile,
        ssl_key: certificates.keyFile,
        ssl_ca: certificates.caFile,
        ...(flavor === "mariadb" && { gtid_domain_id: 7 }),
      }),
    ]);
    await primary.query(CREATE_LEDGER);
    await provision(primary);
    await replica.catchUp(primary);
    watched = watch([primary, replica]);
  });
  afterAll(() => lab.stop());

  const errant = async () => {
    const [source, follower] = await watched.sample();
    return errantTransactions(follower, source);
  };

  test("E7: a replica that lags, or is sampled after its primary, has no errant transactions", async () => {
    const ledger = new MysqlLedger(primary);
    const [sourceProbe, followerProbe] = watched.probes;
    await followerProbe.sample();
    for (let round = 0; round < 5; round++) {
      const source = await sourceProbe.sample();
      await ledger.waitForAcks(2);
      await replica.catchUp(primary);
      expect(errantTransactions(await followerProbe.sample(), source)).toBe(0);
    }
    await replica.query("STOP REPLICA SQL_THREAD");
    await ledger.waitForAcks(5);
    expect(await errant()).toBe(0);
    expect((await watched.sample())[1]).toMatchObject({
      streaming: false,
      detail: { channels: [{ io: true, sql: false }] },
    });
    await ledger.stop();
    await replica.query("START REPLICA");
  });

  test("E7: no step of a graceful takeover shows two writers or errant transactions", async () => {
    const takeOver = (from: Mysql, to: Mysql) => [
      () => from.query("SET GLOBAL read_only = ON"),
      () => to.catchUp(from),
      () => to.query("STOP REPLICA; RESET REPLICA ALL"),
      () => to.query("SET GLOBAL read_only = OFF"),
      () => from.follow(to),
    ];
    const ledgers = [new MysqlLedger(primary), new MysqlLedger(replica)];
    for (const step of [...takeOver(primary, replica), ...takeOver(replica, primary)]) {
      await step();
      const samples = await watched.sample();
      const [writer, ...more] = samples.filter(({ writable }) => writable);
      expect(more).toEqual([]);
      if (writer)
        expect(
          errantTransactions(
            samples.find((other) => other !== writer),
            writer,
          ),
        ).toBe(0);
    }
    for (const ledger of ledgers) await ledger.stop();
    await replica.catchUp(primary);
  });

  test("N8: a replica with read_only off is no second writer, even stopped, and cannot be provisioned", async () => {
    await replica.query("SET GLOBAL read_only = OFF");
    expect(verdictOn(await watched.sample())).toBe("one-writer");
    await expect(provision(replica)).rejects.toThrow(/replica/);
    await replica.query("STOP REPLICA");
    expect(verdictOn(await watched.sample())).toBe("one-writer");
    await replica.query("START REPLICA");
  });

  test("N8: in a pair that follow each other, the one with read_only off is the primary", async () => {
    await primary.addSource(replica);
    await waitFor("a ring", async () => verdictOn(await watched.sample()) === "multi-primary");
    await replica.query("SET GLOBAL read_only = ON");
    expect((await watched.sample()).map(({ role }) => role)).toEqual(["primary", "standby"]);
    await primary.query("STOP REPLICA; RESET REPLICA ALL");
  });

  if (flavor === "mysql")
    test("N8: multi-primary Group Replication is never a split-brain", async () => {
      await replica.catchUp(primary);
      await replica.query("STOP REPLICA; RESET REPLICA ALL");
      const [name, seed, second] = [randomUUID(), await lab.port(), await lab.port()];
      const join = (server: Mysql, port: number) =>
        server.query(`SET GLOBAL group_replication_group_name = '${name}', GLOBAL group_replication_single_primary_mode = OFF,
        GLOBAL group_replication_local_address = '127.0.0.1:${port}', GLOBAL group_replication_group_seeds = '127.0.0.1:${seed}',
        GLOBAL group_replication_ip_allowlist = '127.0.0.1', GLOBAL group_replication_recovery_get_public_key = ON,
        GLOBAL group_replication_bootstrap_group = ${Number(port === seed)};
        START GROUP_REPLICATION USER = '${MYSQL_REPLICATION.user}', PASSWORD = '${MYSQL_REPLICATION.password}'`);
      await join(primary, seed);
      await join(replica, second);
      const samples = await waitFor("two writers", async () => {
        const seen = await watched.sample();
        return seen.every(({ writable }) => writable) && seen;
      });
      expect(verdictOn(samples)).toBe("multi-primary");
      expect(samples[1].observeOnly).toMatch(/Group Replication/);
      await Promise.all([replica, primary].map((server) => server.query("STOP GROUP_REPLICATION")));
      await primary.query("SET GLOBAL read_only = OFF");
      await replica.query("SET GLOBAL super_read_only = OFF");
      await replica.follow(primary);
      watched = watch([primary, replica]);
    });

  test("E6: several channels are each read, and another source's transactions are not errant", async () => {
    await outsider.query("CREATE DATABASE elsewhere");
    await replica.addSource(outsider, "extra");
    await replica.catchUp(outsider);
    const [, follower] = await watched.sample();
    expect(detailOf(follower).channels).toMatchObject([
      { name: "", io: true, sql: true },
      { name: "extra", io: true, sql: true, source: outsider.address },
    ]);
    expect(await errant()).toBe(0);
  });

  test("E6: a write on the replica is errant, also under a tag", async () => {
    const tag = flavor === "mysql" ? "SET gtid_next = 'AUTOMATIC:repair';" : "";
    await replica.catchUp(primary);
    await replica.query(`INSERT INTO shop.ledger VALUES (-1, ''); ${tag} INSERT INTO shop.ledger VALUES (-2, '')`);
    expect(await errant()).toBe(2);
    expect(verdictOn(await watched.sample())).toBe("one-writer");
  });

  if (flavor === "mysql")
    test("N3: a server with no history in common is not a member", async () => {
      const stranger = await startMysql(lab, flavor);
      await provision(stranger);
      const samples = await watch([stranger, primary, replica]).sample();
      expect(samples.map(({ lineage }) => lineage !== undefined)).toEqual([true, false, false]);
      expect(samples[0].observeOnly).toMatch(/shares no transaction/);
    });

  test("a replica that is cut off and keeps committing is a second writer", async () => {
    await replica.query(`${flavor === "mysql" ? "STOP REPLICA" : "STOP ALL SLAVES"}; SET GLOBAL read_only = OFF`);
    const ledger = new MysqlLedger(replica);
    await waitFor("two writers", async () => verdictOn(await watched.sample()) === "no-authority");
    await ledger.stop();
  });

  test("E3: a server that hangs gets one login, and is seen again through it", async () => {
    const connections = async () => Number((await primary.query("SHOW GLOBAL STATUS LIKE 'Connections'"))[0].Value);
    const [probe] = watch([primary]).probes;
    const before = await connections();
    primary.service.freeze();
    for (let round = 0; round < 2; round++) await expect(probe.sample()).rejects.toThrow(/did not answer/);
    primary.service.thaw();
    await waitFor("a sample", () => probe.sample());
    expect(await connections()).toBe(before + 2);
  });

  test("tells whether a server boots writable, as long as the server does", async () => {
    expect(await bootsWritable(endpointOf(outsider))).toBe(true);
    expect(await bootsWritable(endpointOf(replica, MONITOR))).toBeUndefined();
    if (flavor !== "mysql") return;
    await replica.query("SET PERSIST super_read_only = ON");
    expect(await bootsWritable(endpointOf(replica, MONITOR))).toBe(false);
  });

  test("TLS checks the certificate's name", async () => {
    const tls = { ca: readFileSync(certificates.caFile), rejectUnauthorized: true };
    const session = await Session.open({ ...endpointOf(outsider), tls }, 10_000);
    expect((await session.row("SHOW STATUS LIKE 'Ssl_cipher'")).Value).not.toBe("");
    session.close();
    await expect(
      Session.open({ ...endpointOf(outsider), tls: { ...tls, servername: "other" } }, 10_000),
    ).rejects.toThrow(/altnames/);
  });
});

test("N8: two writable Galera nodes are no split-brain, and are never fenced", async ({ onTestFinished }) => {
  const lab = new Lab();
  onTestFinished(() => lab.stop());
  const servers = await Promise.all([startGalera(lab), startGalera(lab)]);
  for (const server of servers) await provision(server);
  const samples = await watch(servers).sample();
  expect(samples).toMatchObject(servers.map(() => ({ writable: true, observeOnly: "it is part of Galera" })));
  expect(verdictOn(samples)).toBe("multi-primary");
});
