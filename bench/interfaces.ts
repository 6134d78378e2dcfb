import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fetchText } from "../lab/http.ts";
import { Lab, prepareSplitguard, repositoryDir, type Splitguard, waitFor } from "../lab/index.ts";
import { Scopes, startTrios } from "./fleet/fleet.ts";
import { isQuick, median, printTable } from "./support/index.ts";

const SIZES = isQuick
  ? [{ shards: 16, incidents: 100 }]
  : [
      { shards: 16, incidents: 10_000 },
      { shards: 1000, incidents: 10_000 },
    ];
const PAGES = ["/metrics", "/api/v1/clusters", "/api/v1/incidents", "/api/v1/console/feed"];

/** How long people wait for each command and page, on a small fleet and a large one. */
export async function run(): Promise<void> {
  const lab = new Lab();
  try {
    const [scopes, trios] = await Promise.all([Scopes.start(lab), startTrios(lab, isQuick ? 2 : 16, 100)]);
    const columns: Map<string, number>[] = [];
    for (const [index, { shards, incidents }] of SIZES.entries()) {
      const namespace = `fleet${index}`;
      await scopes.publish(namespace, trios, shards);
      const config = { mode: "observe", probe_interval: "1s", patroni: { namespace } };
      const splitguard = await prepareSplitguard(lab, { etcd: scopes.etcd, config });
      writePastIncidents(splitguard, incidents);
      columns.push(await timeAll(splitguard, 3 * shards));
    }
    printTable(
      ["median, ms", ...SIZES.map(({ shards, incidents }) => `${shards} shards, ${incidents} incidents`)],
      [...(columns[0]?.keys() ?? [])].map((name) => [
        name,
        ...columns.map((times) => Math.round(times.get(name) ?? Number.NaN)),
      ]),
    );
  } finally {
    await lab.stop();
  }
}

/** Copies of a recorded incident, each resolved. */
function writePastIncidents({ dataDir }: Splitguard, count: number): void {
  const stored = JSON.parse(
    readFileSync(join(repositoryDir, "test/fixtures/journal-1/incidents/incident.json"), "utf8"),
  );
  const folder = join(dataDir, "journal/incidents");
  mkdirSync(folder, { recursive: true });
  for (let index = 0; index < count; index++) {
    const id = `past-${index}`;
    const at = new Date(Date.now() - 3600_000 - index * 60_000).toISOString();
    const events = stored.value.events.map((event: object) => ({ ...event, at }));
    const fence = { ...stored.value.fence, status: "lifted" };
    const value = { ...stored.value, id, opened_at: at, closed_at: at, outcome: "resolved", events, fence };
    writeFileSync(join(folder, `${id}.json`), JSON.stringify({ ...stored, key: id, value }));
  }
}

async function timeAll(splitguard: Splitguard, nodes: number): Promise<Map<string, number>> {
  const times = new Map<string, number>();
  const time = async (name: string, runs: number, work: () => Promise<unknown>) => {
    const taken: number[] = [];
    for (let count = 0; count < runs; count++) {
      const startMs = performance.now();
      await work();
      taken.push(performance.now() - startMs);
    }
    times.set(name, median(taken));
  };
  const cli = async (expected: RegExp, ...args: string[]) => {
    const { stdout, stderr } = await splitguard.cli(...args);
    if (!expected.test(stdout)) throw new Error(`${args[0]} printed something else: ${stderr}${stdout.slice(-500)}`);
  };
  const runs = nodes > 100 ? 1 : 5;
  await time("splitguard status --help", 5, () => cli(/Usage/, "status", "--help"));
  await time("splitguard status", runs, () => cli(new RegExp(`Clusters: ${nodes / 3} healthy`), "status"));
  await time("splitguard audit", runs, () => cli(/lease-timing/, "audit", "--json"));
  await time("serve, until ready", 1, () => splitguard.start());
  await time("then until every node is seen", 1, () =>
    waitFor("every node", async () => (await splitguard.metrics()).sum("splitguard_node_up") === nodes, 180_000),
  );
  await time("splitguard incidents", 5, () => cli(/incidents|STATE/, "incidents"));
  const headers = { authorization: `Bearer ${splitguard.token}` };
  for (const page of PAGES) await time(`GET ${page}`, 9, () => fetchText(splitguard.url + page, { headers }));
  await splitguard.stop();
  return times;
}
