import {
  APP,
  createLedgerTable,
  type Lab,
  type Postgres,
  prepareSplitguard,
  type Splitguard,
  startEtcd,
  startPostgres,
  waitFor,
} from "../../lab/index.ts";
import type { Plan } from "../../src/core/incident.ts";
import type { IncidentView } from "../../src/http/views.ts";

export const ROW_VALUE = "card-4111-1111";

/** Two writable servers of one lineage. `old` has rows that `promoted` lacks, and `promoted` has more commits. */
export async function startSplitBrain(lab: Lab): Promise<{ old: Postgres; promoted: Postgres }> {
  const old = await startPostgres(lab);
  await (await prepareSplitguard(lab, { config: clusterConfig("setup", { old }) })).provision(old);
  await createLedgerTable(old, "ledger");
  const promoted = await old.addStandby();
  await promoted.catchUp(old);
  await promoted.promote();
  for (let id = 1; id <= 3; id++) await old.query("INSERT INTO ledger VALUES ($1, $2)", [id, ROW_VALUE]);
  for (let id = 3; id <= 20; id++) await promoted.query("INSERT INTO ledger VALUES ($1, 'kept')", [id]);
  return { old, promoted };
}

export function clusterConfig(name: string, nodes: Record<string, { address: string }>) {
  const addresses = Object.fromEntries(Object.entries(nodes).map(([node, { address }]) => [node, address]));
  return { mode: "approve", clusters: [{ name, engine: "postgres", nodes: addresses }] };
}

export function waitForIncident(splitguard: Splitguard, what: string, test: (incident: IncidentView) => unknown) {
  return waitFor(what, async () => (await splitguard.incidents<IncidentView>()).find(test));
}

export const waitForPlan = (splitguard: Splitguard, also = (_: Plan): unknown => true) =>
  waitForIncident(splitguard, "a waiting plan", ({ plan }) => plan?.status === "waiting" && also(plan));

export const waitForFence = (splitguard: Splitguard) =>
  waitForIncident(splitguard, "a verified fence", ({ fence }) => fence?.status === "verified");

/** Whether an application can commit there now. */
export function acceptsWrites(server: Postgres): Promise<boolean> {
  return server.query("SELECT txid_current()", [], APP).then(
    () => true,
    () => false,
  );
}

/** Leaves the servers split and unfenced, for the next test. */
export async function retire(splitguard: Splitguard): Promise<void> {
  for (const { cluster, node, fence } of await splitguard.incidents<IncidentView>()) {
    const path = `/api/v1/clusters/${encodeURIComponent(cluster)}/nodes/${encodeURIComponent(node)}/unfence`;
    if (fence) await splitguard.api(path, { json: {} });
  }
  await splitguard.stop();
}

/** Patroni's keys for the cluster `shop` in a real etcd, with no agents, so that the test decides when a term ends. */
export async function manageByHand(lab: Lab, nodes: Record<string, Postgres>, leader: string) {
  const etcd = await startEtcd(lab, { members: 1 });
  for (const [name, { address }] of Object.entries(nodes)) {
    const member = { conn_url: `postgres://${address}/postgres`, state: "running" };
    await etcd.put(`/service/shop/members/${name}`, JSON.stringify(member));
  }
  const systemId = await nodes[leader]?.value<string>("SELECT system_identifier::text FROM pg_control_system()");
  await etcd.put("/service/shop/initialize", `${systemId}`);
  const lease = /lease (\w+) granted/.exec(await etcd.ctl(["lease", "grant", "600"]))?.[1];
  const newTerm = async () => {
    await etcd.delete("/service/shop/leader");
    await etcd.ctl(["put", "/service/shop/leader", leader, `--lease=${lease}`]);
  };
  await newTerm();
  return { etcd, newTerm };
}
