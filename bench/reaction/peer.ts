import { dump } from "js-yaml";
import { answersOk } from "../../lab/http.ts";
import {
  type Lab,
  type Pager,
  type PostgresServer,
  program,
  type Shard,
  startAlertmanager,
  startPager,
  startPrometheus,
  waitFor,
} from "../../lab/index.ts";

const QUERIES = {
  pg: {
    query: "SELECT pg_is_in_recovery()::int AS is_in_recovery",
    master: true,
    metrics: [{ is_in_recovery: { usage: "GAUGE", description: "1 on a standby" } }],
  },
};
const RULE = { alert: "MultiplePrimariesDetected", expr: "count by (cluster) (pg_is_in_recovery == 0) > 1" };

/** It runs only the one query that the rule needs, which is the peer at its quickest. */
async function startExporter(lab: Lab, server: PostgresServer, queriesFile: string): Promise<string> {
  const address = `127.0.0.1:${await lab.port()}`;
  const command = [
    program("prometheus-postgres-exporter"),
    `--web.listen-address=${address}`,
    `--extend.query-path=${queriesFile}`,
    "--disable-default-metrics",
    "--disable-settings-metrics",
  ];
  const exporter = lab.spawn("postgres-exporter", command, {
    env: { DATA_SOURCE_NAME: `${server.adminUrl}?sslmode=disable` },
  });
  await exporter.waitUntil("to answer", () => answersOk(`http://${address}/metrics`));
  return address;
}

/** postgres_exporter on every node, Prometheus at 1 s, and Alertmanager with no group_wait. Returns its webhook. */
export async function startPeer(lab: Lab, shards: Shard[]): Promise<Pager> {
  const webhook = await startPager(lab);
  const alertmanager = await startAlertmanager(lab, {
    route: { receiver: "webhook", group_by: ["alertname", "cluster"], group_wait: "0s" },
    receivers: [{ name: "webhook", webhook_configs: [{ url: webhook.url }] }],
  });
  const queriesFile = lab.write("peer/queries.yml", dump(QUERIES));
  const targets = await Promise.all(
    shards.map(async ({ scope, nodes }) => ({
      labels: { cluster: scope },
      targets: await Promise.all(nodes.map(({ postgres }) => startExporter(lab, postgres, queriesFile))),
    })),
  );
  const prometheus = await startPrometheus(lab, {
    alertmanager,
    ruleFiles: [lab.write("peer/rules.yml", dump({ groups: [{ name: "peer", rules: [RULE] }] }))],
    config: { scrape_configs: [{ job_name: "postgres", static_configs: targets }] },
  });
  const nodeCount = shards.flatMap(({ nodes }) => nodes).length;
  await waitFor(
    "the peer to see every node",
    async () => (await prometheus.query("pg_is_in_recovery")).length === nodeCount,
  );
  return webhook;
}

/** When the peer's webhook for this shard arrived, in milliseconds since the epoch. */
export async function peerWebhookMs(webhook: Pager, { scope }: Shard): Promise<number> {
  return (await waitFor(`the peer's webhook for ${scope}`, () => webhook.firing({ cluster: scope })[0])).atMs;
}
