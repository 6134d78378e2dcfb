import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab, repositoryDir, type Splitguard, waitFor } from "../../lab/index.ts";
import { MYSQL_APP, type Mysql, startMysqlShard } from "../../lab/mysql.ts";
import { type ManagedShard, startManagedShard } from "../../lab/mysql-failover.ts";
import { CREATE_LEDGER, MysqlLedger } from "../../lab/mysql-ledger.ts";
import { mysqlClusterOf, prepareMysqlSplitguard } from "../../lab/mysql-splitguard.ts";
import { ALIAS } from "../../lab/orchestrator.ts";
import { FLAVORS, MONITOR } from "./support.ts";

function incidentWhen(splitguard: Splitguard, what: string, holds: (incident) => unknown) {
  return waitFor(what, async () => {
    const [summary] = await splitguard.incidents();
    const { json } = await splitguard.api(`/api/v1/incidents/${summary?.id}`);
    if (summary && holds(json)) return json;
    throw new Error(JSON.stringify(json.events?.map(({ message }) => message)));
  });
}

const waiting = (kind: string) => (incident) => incident.plan?.kind === kind && incident.plan.status === "waiting";
const idsOn = async (server: Mysql) => (await server.query("SELECT id FROM shop.ledger")).map(({ id }) => id);

describe.each(FLAVORS)("a returning primary on %s", (flavor) => {
  const lab = new Lab();
  const rebuildMark = join(lab.dir, "rebuild");
  let shard: ManagedShard;
  let splitguard: Splitguard;
  let ledgers: MysqlLedger[];

  beforeAll(async () => {
    shard = await startManagedShard(lab, flavor, { recovery: { rebuild_command: ["touch", rebuildMark] } });
    splitguard = shard.splitguard;
    await shard.startWatching();
  });
  afterAll(() => lab.stop());

  test("a healthy shard is found by its alias, and a writable replica is only a metric (N8)", async () => {
    expect(await splitguard.cli("status")).toMatchObject({ exitCode: 0, stdout: expect.stringContaining(ALIAS) });
    const labels = shard.labelsOf(shard.replica);
    await shard.replica.query("SET GLOBAL read_only = OFF");
    await splitguard.waitForMetric("splitguard_mysql_replica_writable", labels, 1);
    await splitguard.waitForMetric("splitguard_mysql_errant_transactions", labels, 0);
    const metrics = await splitguard.metrics();
    expect(metrics.get("splitguard_cluster_primaries")).toBe(1);
    expect(metrics.sum("splitguard_mysql_replication_thread_running", labels)).toBe(2);
    expect(await splitguard.incidents()).toEqual([]);
  });

  test("the audit finds every node ready, unless the binlog program is missing", async () => {
    const audit = async (options) => {
      const { findings } = JSON.parse((await splitguard.cliWith(options, "audit", "--json")).stdout);
      const own = findings.filter(({ subject }) => subject === `${ALIAS}/${shard.old.address}`);
      return Object.fromEntries(own.map(({ check, severity }) => [check, severity]));
    };
    expect(await audit({})).toMatchObject({
      "fence-ready": "ok",
      "capture-ready": "ok",
      "replay-ready": "ok",
      "mysql-gtid": "ok",
      "mysql-semi-sync": "warning",
      "mysql-boots-writable": "critical",
    });
    expect((await audit({ env: { PATH: lab.dir } }))["capture-ready"]).toMatch(/warning|critical/);
  });

  const preFailover = () =>
    lab.run(
      [
        join(repositoryDir, "deploy/hooks/pre-failover"),
        "--url",
        splitguard.url,
        "--token-file",
        join(splitguard.dir, "hook.token"),
      ],
      { env: { ORC_FAILURE_TYPE: "DeadMaster", ORC_FAILURE_CLUSTER_ALIAS: ALIAS }, reject: false },
    );

  test("the pre-failover hook vetoes a failover while the primary accepts writes, and not once it hangs", async () => {
    shard.orchestrator.replay("recovery-in-progress");
    expect((await preFailover()).exitCode).toBe(1);
    shard.old.service.freeze();
    await splitguard.waitForMetric("splitguard_node_up", shard.labelsOf(shard.old), 0);
    expect((await preFailover()).exitCode).toBe(0);
    shard.old.service.thaw();
  });

  test("S17: while the alias is back on the old primary, a person is asked", async () => {
    await shard.failOver();
    await shard.successor.query("INSERT INTO shop.ledger VALUES (-1, 'a'); INSERT INTO shop.ledger VALUES (-2, 'b')");
    shard.wakeOldPrimary("alias-back-on-old-primary");
    ledgers = [new MysqlLedger(shard.old), new MysqlLedger(shard.old, true)];
    const incident = await incidentWhen(splitguard, "a proposal", waiting("fence"));
    expect(incident).toMatchObject({ node: shard.old.address, state: "awaiting_approval" });
    expect(incident.plan.reason).toMatch(/alias points at/);
    for (const ledger of ledgers) await ledger.waitForAcks(20);
  });

  test("S13: listed as a cluster of its own, it is fenced and verified with no one asked", async () => {
    shard.orchestrator.replay("old-primary-back-writable");
    await splitguard.waitForMetric("splitguard_node_fenced", shard.labelsOf(shard.old), 1);
    for (const ledger of ledgers) await ledger.waitUntilRefused();
    for (const ledger of ledgers) await ledger.stop();
    const { fence } = await incidentWhen(splitguard, "the fence", Boolean);
    expect(fence).toMatchObject({ status: "verified", automatic: true });
    const metrics = await splitguard.metrics();
    expect(metrics.get("splitguard_cluster_primaries")).toBe(2);
    expect(metrics.get("splitguard_node_writable", shard.labelsOf(shard.successor))).toBe(1);
  });

  test("S10: both logs are saved, both counts are shown, and the errant rows match the clients' ledger", async () => {
    const { evidence_dir, reconciliation } = await incidentWhen(splitguard, "a replay plan", waiting("replay"));
    const out = join(lab.dir, "recovered");
    expect(await splitguard.cli("recover", evidence_dir, "--out", out)).toMatchObject({ exitCode: 0 });
    expect(readdirSync(out).sort()).toEqual(["replay.sql", "report.html", "rows.jsonl", "summary.json"]);
    const rows = readFileSync(join(out, "rows.jsonl"), "utf8")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    const inDoubt = ledgers.flatMap((ledger) => ledger.inDoubt);
    const byId = (a, b) => a.id - b.id;
    expect(
      rows
        .map(({ after }) => after)
        .filter(({ id }) => !inDoubt.includes(Number(id)))
        .sort(byId),
    ).toEqual(
      ledgers
        .flatMap(({ acknowledged }) =>
          acknowledged.map((id) => ({ id: `${id}`, note: `written on ${shard.old.name}` })),
        )
        .sort(byId),
    );
    expect(reconciliation.commits).toEqual({ [shard.old.address]: rows.length, [shard.successor.address]: 2 });
    for (const side of ["loser", "survivor"]) expect(readdirSync(join(evidence_dir, side))).toEqual(["binlog.000001"]);
    await splitguard.waitForMetric("splitguard_mysql_errant_transactions", shard.labelsOf(shard.old), rows.length);
  });

  test("S11: the fence is back after a restart", async () => {
    await shard.old.restart();
    await waitFor("read_only", () => shard.old.value("SELECT @@read_only", MONITOR));
    await splitguard.waitForMetric("splitguard_node_fenced", shard.labelsOf(shard.old), 1);
    await expect(shard.old.query("SELECT 1", MYSQL_APP)).rejects.toThrow(/offline|locked/);
  });

  test("on approval the rows are replayed and the node is rebuilt, which ends the incident", async () => {
    // The restart has the log copied again, which may void the first plan.
    const { id } = await waitFor("the replay", async () => {
      const incident = await incidentWhen(splitguard, "the incident", Boolean);
      if (waiting("replay")(incident)) await splitguard.cli("approve", incident.id, "--yes");
      return incident.reconciliation.replayed_at && incident;
    });
    expect(await idsOn(shard.successor)).toEqual(
      expect.arrayContaining(ledgers.flatMap(({ acknowledged }) => acknowledged)),
    );
    expect(existsSync(rebuildMark)).toBe(false);
    expect(await splitguard.cli("rejoin", id, "--yes")).toMatchObject({ exitCode: 0 });
    await waitFor("the rebuild command", () => existsSync(rebuildMark));
    await shard.old.rebuildFrom(shard.successor);
    await incidentWhen(splitguard, "the end", ({ outcome }) => outcome);
    expect(await splitguard.incidents()).toHaveLength(1);
  });

  test("E7: after a switchover by hand, which orchestrator's cache does not show yet, the only writer is left alone", async () => {
    const { old, successor } = shard;
    await successor.query("SET GLOBAL read_only = ON");
    await old.catchUp(successor);
    await old.promote();
    await splitguard.waitForMetric("splitguard_node_writable", shard.labelsOf(old), 1);
    await new MysqlLedger(old).waitForAcks(100);
    expect(await splitguard.incidents()).toHaveLength(1);
  });
});

test.for(FLAVORS)(
  "without orchestrator on %s, a fence waits for approval, and a node with nothing errant rejoins by auto-position",
  async (flavor, { onTestFinished }) => {
    const lab = new Lab();
    onTestFinished(() => lab.stop());
    const [old, successor] = await startMysqlShard(lab, flavor, 2);
    await old.query(CREATE_LEDGER);
    const splitguard = await prepareMysqlSplitguard(lab, [old], {
      clusters: [mysqlClusterOf("billing", [old, successor])],
    });
    await successor.catchUp(old);
    await successor.promote();
    await successor.query("INSERT INTO shop.ledger VALUES (1, 'new')");
    await splitguard.start();
    const { id, node } = await incidentWhen(splitguard, "a proposal", waiting("fence"));
    expect(node).toBe(old.address);
    expect(await old.value("SELECT @@read_only")).toBe(0);
    expect(await splitguard.cli("approve", id, "--yes")).toMatchObject({ exitCode: 0 });
    await incidentWhen(splitguard, "the end", ({ outcome }) => outcome);
    await old.catchUp(successor);
    expect(await old.query("SELECT id, @@read_only AS read_only FROM shop.ledger", MYSQL_APP)).toEqual([
      { id: 1, read_only: 1 },
    ]);
  },
);
