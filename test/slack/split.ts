import {
  APP,
  createLedgerTable,
  type Lab,
  type Postgres,
  prepareSplitguard,
  type Splitguard,
  startPostgres,
  waitFor,
} from "../../lab/index.ts";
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

export function waitForIncident(splitguard: Splitguard, state: string, also = (_: IncidentView): unknown => true) {
  return waitFor(`an incident to be ${state}`, async () => {
    const incidents = await splitguard.incidents<IncidentView>();
    return incidents.find((incident) => incident.state === state && also(incident));
  });
}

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
