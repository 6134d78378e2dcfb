import { dump } from "js-yaml";
import pLimit from "p-limit";
import { answersOk } from "../../lab/http.ts";
import { type Lab, type Postgres, program, type Service } from "../../lab/index.ts";
import { loginFor } from "../../lab/splitguard.ts";

/** Processes that together serve metrics at `urls`. */
export interface Exporter {
  services: Service[];
  urls: string[];
  /** Matches one line for each node that was sampled. */
  sampled: RegExp;
}

const QUERY = `SELECT pg_is_in_recovery()::int::float8 AS in_recovery,
  (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::float8 AS lsn,
  coalesce(extract(epoch FROM now() - pg_last_xact_replay_timestamp()), 0)::float8 AS lag`;
const COLUMNS = ["in_recovery", "lsn", "lag"];

const urlOf = (server: Postgres) => `${server.url(loginFor("monitor"))}?sslmode=disable`;

async function serve(lab: Lab, name: string, flags: string[], env: NodeJS.ProcessEnv = {}) {
  const address = `127.0.0.1:${await lab.port()}`;
  const service = lab.spawn(name, [program(name), `--web.listen-address=${address}`, ...flags], { env });
  const url = `http://${address}/metrics`;
  await service.waitUntil("to answer", () => answersOk(url));
  return { service, url };
}

/** One for each node, with every built-in collector off. */
export async function startPostgresExporters(lab: Lab, servers: Postgres[]): Promise<Exporter> {
  const metrics = COLUMNS.map((column) => ({ [column]: { usage: "GAUGE", description: column } }));
  const queries = lab.write("queries.yml", dump({ node: { query: QUERY, master: true, metrics } }));
  const flags = [
    `--extend.query-path=${queries}`,
    "--disable-default-metrics",
    "--disable-settings-metrics",
    "--no-collector.database",
    "--no-collector.bgwriter",
    "--log.level=error",
  ];
  const started = await pLimit(4).map(servers, (server) =>
    serve(lab, "prometheus-postgres-exporter", flags, { DATA_SOURCE_NAME: urlOf(server) }),
  );
  return {
    services: started.map(({ service }) => service),
    urls: started.map(({ url }) => url),
    sampled: /^node_in_recovery/gm,
  };
}

/** One process. Each job opens its own connection to every server. */
export async function startSqlExporter(lab: Lab, servers: Postgres[], jobCount: number): Promise<Exporter> {
  const jobs = Array.from({ length: jobCount }, (_, index) => ({
    name: `job${index}`,
    interval: "1s",
    connections: servers.map(urlOf),
    queries: [{ name: "node", help: "node", values: COLUMNS, query: QUERY }],
  }));
  const config = lab.write("sql-exporter.yml", dump({ jobs }, { noRefs: true }));
  const { service, url } = await serve(lab, "prometheus-sql-exporter", [`--config.file=${config}`], {
    LOGLEVEL: "error",
  });
  return { services: [service], urls: [url], sampled: /^sql_node\{col="in_recovery"/gm };
}
