import { readFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { clusterOf, Lab, type Postgres, Splitguard, startLedger, startPostgres, waitFor } from "../../lab/index.ts";
import { type NetHost, startNetwork } from "../../lab/netns.ts";
import { example, nftablesLayer, standIns } from "./support.ts";

const lab = new Lab();
let database: NetHost;
let watcher: NetHost;
let postgres: Postgres;
let splitguard: Splitguard;
const node = { cluster: "shard1", node: "node1" };

beforeAll(async () => {
  const network = await startNetwork(lab);
  [database, watcher] = [await network.addHost(), await network.addHost()];
  postgres = await startPostgres(lab, { ...database.place, name: "node1", settings: { max_connections: 12 } });
  const config = { mode: "approve", clusters: [clusterOf("shard1", [postgres])] };
  splitguard = new Splitguard(lab, `${watcher.host}:${await lab.port()}`, { prefix: watcher.prefix, config });
  await splitguard.provision(postgres);
  await splitguard.start();
});
afterEach(async () => {
  await database.heal();
  await order("unfence");
  await splitguard.waitForMetric("splitguard_node_writable", node, 1);
});
afterAll(() => lab.stop());

const order = (verb: string) =>
  splitguard.api(`/api/v1/clusters/shard1/nodes/node1/${verb}`, { json: {}, timeoutMs: 90_000 });
const use = (...layers) => splitguard.reload({ fence_layers: layers });
const quick = { verify_timeout: "1ms" };

async function expectFence(layer: string, ledger, observed: string) {
  const reply = await order("fence");
  const acknowledged = ledger.acks.length;
  expect(reply.json).toMatchObject({ state: "fenced", fence: { verified_by: layer } });
  expect(reply.json.events.at(-1).message).toContain(observed);
  await splitguard.waitForMetric("splitguard_node_fenced", node, 1);
  await ledger.waitUntilRefused();
  expect(ledger.acks.length).toBe(acknowledged);
  return reply.json;
}

async function expectUndo(ledger) {
  expect((await order("unfence")).json).toEqual({ lifted: true });
  await ledger.waitForAcks(5);
  await ledger.stop();
  expect(await database.nft("list tables")).not.toMatch(/splitguard|standin/);
}

test("nftables cuts established connections too, and its undo lets clients back in", async () => {
  const { verify: _, ...unconfirmed } = nftablesLayer(lab, [database]);
  await use(unconfirmed);
  const ledger = await startLedger(postgres, { stubborn: true, superuser: true });
  await expectFence("nftables", ledger, "no longer answers on established or new connections");
  await expectUndo(ledger);
});

test("a firewall that exempts splitguard is verified by stopped commits and no client left", async () => {
  await use(nftablesLayer(lab, [database], [watcher.host]));
  const ledger = await startLedger(postgres, { stubborn: true, superuser: true });
  await expectFence("nftables", ledger, "no client is left and commits have stopped");
  expect((await splitguard.metrics()).get("splitguard_node_up", node)).toBe(1);

  await database.nft(`delete table inet splitguard_${postgres.port}`);
  await waitFor("the fence to be set again", async () => {
    const { events, state } = (await splitguard.incidents()).find(({ outcome }) => !outcome);
    return events.some(({ kind }) => kind === "fence-breached") && state === "fenced";
  });
  await ledger.waitUntilRefused();
  await expectUndo(ledger);
});

test("a command that does nothing is no fence, even on an idle node, and a false verify command does not help", async () => {
  await use({ name: "idle", apply: ["true", "{host}"], undo: ["true"], ...quick });
  expect((await order("fence")).json.error).toContain("an idle node would look the same");
  await order("unfence");

  const flag = `${lab.dir}/flag`;
  await use({ name: "liar", apply: ["touch", flag], undo: ["rm", "-f", flag], verify: ["test", "-e", flag], ...quick });
  const ledger = await startLedger(postgres);
  expect((await order("fence")).json.error).toContain("commits go on");
  await ledger.stop();
});

test("AWS: a security group leaves established connections open, which fails loudly until they end", async () => {
  const log = lab.write("aws.log", "");
  const rules = `table inet standin { chain input { type filter hook input priority 0; tcp dport ${postgres.port} tcp flags == syn drop; }; }`;
  // modify-instance-attribute prints nothing. A group filters only new connections, as EC2's tracking does.
  const aws = `echo "$*" >> ${log}
    case $6 in *f) echo '${rules}' ;; *) printf 'table inet standin\\ndelete table inet standin\\n' ;; esac |
      ${database.rootPrefix.join(" ")} nft -f -`;
  await use({ ...example("aws-security-group"), env: { PATH: standIns(lab, { aws }) }, ...quick });
  const idle = await postgres.connect();
  const ledger = await startLedger(postgres);

  const reply = await order("fence");
  expect(reply.status).toBe(502);
  expect(reply.json.error).toContain("new connections are refused, but established ones stay open: commits go on");
  await ledger.waitForAcks(5);
  expect((await splitguard.metrics()).get("splitguard_node_fenced", node)).toBe(0);

  await ledger.stop();
  expect((await order("fence")).json.error).toContain("clients are still connected");
  await idle.end();
  await waitFor("the fence", async () => (await order("fence")).json.state === "fenced");

  await order("unfence");
  const calls = readFileSync(log, "utf8").trim().split("\n");
  const call = "ec2 modify-instance-attribute --instance-id i-00000000000000001 --groups";
  expect([calls[0], calls.at(-1)]).toEqual([
    `${call} sg-0000000000000000f`,
    `${call} sg-0000000000000000a sg-0000000000000000b`,
  ]);
});

test("S9: silence proves nothing of a node that could not be seen, so it takes a verify command", async () => {
  const layer = nftablesLayer(lab, [database]);
  const ledger = await startLedger(postgres);
  await database.drop(`ip saddr ${watcher.host} tcp dport ${postgres.port}`);
  await splitguard.waitForMetric("splitguard_node_up", node, 0);
  await use("sql", { ...layer, apply: ["true", "{host}"], verify: undefined, ...quick });
  expect((await order("fence")).json.error).toContain("its silence proves nothing");
  await use("sql", { ...layer, apply: ["true", "{host}"], ...quick });
  expect((await order("fence")).json.error).toContain("the verify command does not confirm it");
  await ledger.waitForAcks(5);

  await use("sql", layer);
  await expectFence("nftables", ledger, "the verify command confirms the fence");
  await expectUndo(ledger);
});

test("IPMI: power off is waited for, the password stays in the environment, and an undo that fails is reported", async () => {
  const power = lab.write("power", "on");
  const log = lab.write("ipmi.log", "");
  const ipmitool = `echo "$*" >> ${log}
    [ "$IPMI_PASSWORD" = 'p@ss word' ] || { echo 'Error: Unable to establish IPMI v2 / RMCP+ session' >&2; exit 1; }
    case \${10} in
      status) echo "Chassis Power is $(cat ${power})" ;;
      off) [ "$(cat ${power})" = on ] && echo 'Chassis Power Control: Down/Off' || {
        echo 'Set Chassis Power Control to Down/Off failed: Command not supported in present state' >&2; exit 1; } ;;
      on) echo 'Chassis Power Control: Up/On' ;;
    esac`;
  const layer = { ...example("ipmi"), env: { PATH: standIns(lab, { ipmitool }) } };
  splitguard.secret("ipmi.pw", "p@ss word");
  await use({ ...layer, nodes: { elsewhere: { bmc: "203.0.113.99" } } });
  await splitguard.waitForMetric("splitguard_fence_layer_ready", node, 0);
  await use(layer);
  await splitguard.waitForMetric("splitguard_fence_layer_ready", node, 1);
  const fencing = order("fence");
  await waitFor("a status call", () => readFileSync(log, "utf8").includes("status"));
  await postgres.crash();
  lab.write("power", "off");
  expect((await fencing).json).toMatchObject({ state: "fenced", fence: { verified_by: "ipmi" } });
  expect(readFileSync(log, "utf8")).toContain("-I lanplus -H 203.0.113.11 -U fence -E chassis power off\n");

  await use({ ...layer, ...quick });
  expect((await order("unfence")).json.error).toContain("still confirms the fence");
  lab.write("power", "on");
  await postgres.start();
  expect(readFileSync(log, "utf8") + splitguard.log()).not.toContain("p@ss");

  // Some BMCs refuse to power off a host that is off.
  await order("unfence");
  await postgres.crash();
  lab.write("power", "off");
  expect((await order("fence")).json).toMatchObject({ state: "fenced", fence: { verified_by: "ipmi" } });
  lab.write("power", "on");
  await postgres.start();
});

test("S14: with no free slot and no standing session, the next layer fences", async () => {
  await use("sql", nftablesLayer(lab, [database]));
  const ledger = await startLedger(postgres, { superuser: true });
  const admin = await postgres.connect();
  const hogs = [];
  const fill = async () => {
    for (;;) hogs.push(await postgres.connect());
  };
  await expect(fill()).rejects.toThrow("too many clients");
  await admin.query(
    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'splitguard_fencer'",
  );
  // The one slot that this frees is reserved for superusers.
  const incident = await expectFence("nftables", ledger, "no longer answers");
  expect(incident.events.at(-1).message).toMatch(/Tried before: sql: .*(slots|too many)/);
  await Promise.all([admin, ...hogs].map((client) => client.end()));
  await postgres.restart();
  await expectUndo(ledger);
});
