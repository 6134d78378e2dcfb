import { readFileSync } from "node:fs";
import { join } from "node:path";
import { waitFor } from "../../lab/index.ts";

/** Waits for the newest incident on a node to reach a state. */
export function incidentIn(splitguard, node, state) {
  return waitFor(`an incident on ${node} to be ${state}`, async () => {
    const incident = (await splitguard.incidents()).find((each) => each.node === node);
    if (incident?.state !== state) throw new Error(`it is ${incident?.state}\n${splitguard.service.logTail()}`);
    return incident;
  });
}

/** Waits for the newest incident on a node to have its fence in a state, whatever else the incident waits for. */
export function fenceIn(splitguard, node, status) {
  return waitFor(`the fence on ${node} to be ${status}`, async () => {
    const incident = (await splitguard.incidents()).find((each) => each.node === node);
    if (incident?.fence?.status !== status)
      throw new Error(`it is ${incident?.fence?.status}\n${splitguard.service.logTail()}`);
    return incident;
  });
}

export function verdictIs(splitguard, cluster, row) {
  return splitguard.waitForMetric("splitguard_cluster_verdict", { cluster, row }, 1);
}

/** Waits for more rounds of probes, so that what splitguard was going to do by itself it has done. */
export async function moreProbes(splitguard, count = 30) {
  const probes = async () => (await splitguard.metrics()).sum("splitguard_probes_total");
  const from = await probes();
  await waitFor("more probes", async () => (await probes()) >= from + count);
}

export function acceptsWrites(server) {
  return waitFor(`${server.name} to accept writes`, () => server.query("SELECT txid_current()"));
}

/** All that a fence changes on a PostgreSQL server's disk. */
export function fenceableFiles({ dataDir }) {
  const read = (name) => readFileSync(join(dataDir, name), "utf8");
  return { hba: read("pg_hba.conf"), settings: read("postgresql.auto.conf").split("\n").sort() };
}

/** Writes Patroni's keys for servers that have no agent, with no leases. */
export async function publishScope(etcd, scope, leader, servers, config = {}) {
  const put = (key, value) =>
    etcd.put(`/service/${scope}/${key}`, typeof value === "string" ? value : JSON.stringify(value));
  await put("initialize", await leader.value("SELECT system_identifier::text FROM pg_control_system()"));
  await put("config", config);
  await put("leader", leader.name);
  for (const { name, address } of servers)
    await put(`members/${name}`, { conn_url: `postgres://${address}/postgres`, state: "running" });
}

/** An entry of the config's `clusters`. */
export function listed(name, nodes) {
  return {
    name,
    engine: "postgres",
    nodes: Object.fromEntries(Object.entries(nodes).map(([node, { address }]) => [node, address])),
  };
}
