import type pg from "pg";
import type { Login } from "../../config/fields.ts";
import { endpointFor } from "../../config/logins.ts";
import type { NodeView } from "../../core/snapshot.ts";
import { connectPostgres, dropPostgres } from "../../engines/postgres/connect.ts";
import { FENCE_SETTINGS, MARKER_SETTING } from "../../engines/postgres/fence-settings.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import { type NodeInspection, problemOf, tryFenceSession } from "./inspection.ts";

const TIMEOUT_MS = 5000;

const setting = (name: string) => `(SELECT setting FROM pg_settings WHERE name = '${name}')`;
const FACTS = `SELECT ${setting("max_connections")}::int - ${setting("superuser_reserved_connections")}::int AS connections,
  coalesce(${setting("wal_keep_size")}::int, 0) AS "walKeepMb", ${setting("max_wal_size")}::int AS "maxWalMb",
  current_setting('full_page_writes')::bool AS "fullPageWrites"`;
const CLIENTS = `SELECT DISTINCT host(client_addr) AS address, usename AS user FROM pg_stat_activity
  WHERE backend_type = 'client backend' AND client_addr IS NOT NULL AND application_name !~ '^(splitguard|Patroni)'`;
const FENCER = `SELECT CASE WHEN current_setting('allow_alter_system', true) = 'off' THEN 'allow_alter_system is off'
  ELSE 'it may not alter ' || string_agg(name, ', ') END AS problem
  FROM unnest('{${[MARKER_SETTING, ...Object.keys(FENCE_SETTINGS)]}}'::text[]) name WHERE NOT has_parameter_privilege(name, 'ALTER SYSTEM')`;
const CLOSED_DATABASES = `SELECT 'it may not connect to ' || string_agg(datname, ', ') AS problem FROM pg_database
  WHERE datallowconn AND NOT datistemplate AND NOT has_database_privilege(oid, 'CONNECT')`;
const REPLAY = `SELECT CASE WHEN NOT (has_parameter_privilege('session_replication_role', 'SET') AND pg_has_role('pg_write_all_data', 'USAGE'))
  THEN 'it may not write all tables with triggers off' ELSE (${CLOSED_DATABASES}) END AS problem`;

export async function inspect(cluster: ObservedCluster, node: NodeView): Promise<NodeInspection> {
  const { logins } = cluster.settings;
  async function as<T>(login: Login, work: (client: pg.Client) => Promise<T>, replication?: string): Promise<T> {
    const client = await connectPostgres(endpointFor(node.address, login, logins), {
      query_timeout: TIMEOUT_MS,
      replication,
    });
    return work(client).finally(() => dropPostgres(client));
  }
  const ask = (login: Login, sql: string) =>
    as(login, async (client) => (await client.query(sql)).rows[0]?.problem ?? undefined);
  const seen =
    logins.monitor &&
    (await as(logins.monitor, async (client) => ({
      postgres: (await client.query(FACTS)).rows[0],
      clients: (await client.query(CLIENTS)).rows,
    })).catch(() => undefined));
  const problems = {
    fencer: await problemOf(
      logins.fencer,
      async (login) => (await tryFenceSession(cluster, node)) ?? ask(login, FENCER),
    ),
    evidence: await problemOf(logins.evidence, async (login) => {
      await as(login, (client) => client.query("IDENTIFY_SYSTEM"), "true");
      return ask(login, CLOSED_DATABASES);
    }),
    // A fence shuts this login out, and nothing is replayed onto a fenced node.
    replay: await problemOf(logins.replay, async (login) => (node.server?.fence ? undefined : ask(login, REPLAY))),
  };
  return { problems, ...seen };
}
