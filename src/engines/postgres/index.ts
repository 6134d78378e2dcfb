import { type Endpoint, endpointFor } from "../../config/logins.ts";
import type { EngineModule, Witness } from "../engine.ts";
import { type Settings, shellWord } from "../marker.ts";
import { connectPostgres, dropPostgres } from "./connect.ts";
import { PostgresFenceSession } from "./fence-session.ts";
import {
  alterSystem,
  EXEMPTION,
  FENCE_SETTINGS,
  IN_EFFECT,
  INTRODUCE_MARKER,
  MARKER_SETTING,
} from "./fence-settings.ts";
import { PostgresProbe, PROBE_TIMEOUT_MS } from "./probe.ts";
import { postgresProvisioner } from "./provision.ts";

export const engineModule: EngineModule = {
  provisioner: postgresProvisioner,
  engine(logins) {
    const { monitor, fencer } = logins;
    return {
      probe: (address, onLost) => new PostgresProbe(endpointFor(address, monitor, logins), onLost),
      openFenceSession: fencer && ((address) => PostgresFenceSession.open(endpointFor(address, fencer, logins))),
      witness: (address) => openWitness(endpointFor(address, monitor, logins)),
      undoInstructions: (address, previous) =>
        undoInstructions(endpointFor(address, fencer ?? monitor, logins), previous),
    };
  },
};

async function openWitness(endpoint: Endpoint): Promise<Witness> {
  const client = await connectPostgres(endpoint, { query_timeout: PROBE_TIMEOUT_MS });
  return {
    async read() {
      const { rows } = await client.query(
        `SELECT txid_snapshot_xmax(txid_current_snapshot()) AS transactions,
           (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name !~ '^(splitguard$|Patroni)') AS sessions`,
      );
      return { transactions: Number(rows[0].transactions), otherSessions: Number(rows[0].sessions) };
    },
    close: () => dropPostgres(client),
  };
}

function undoInstructions({ host, port, user, database = "postgres" }: Endpoint, previous: Settings): string {
  const statements = [
    // The script stays in pages and chats, and may be pasted when the node serves again.
    `SELECT splitguard.sweep() WHERE ${IN_EFFECT}`,
    INTRODUCE_MARKER,
    ...Object.keys(FENCE_SETTINGS).map((name) => alterSystem(name, previous[name])),
    "SELECT splitguard.open_logins()",
    alterSystem(MARKER_SETTING, null),
    "SELECT pg_reload_conf()",
  ];
  const psql = `psql -h ${shellWord(host)} -p ${port} -U ${shellWord(user)} -d ${shellWord(database)}`;
  return `PGOPTIONS='-c session_preload_libraries=${EXEMPTION}' ${psql} <<'SQL'\n${statements.join(";\n")};\nSQL`;
}
