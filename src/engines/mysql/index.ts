import { type Endpoint, endpointFor } from "../../config/logins.ts";
import type { EngineModule, Witness } from "../engine.ts";
import { type Settings, shellWord } from "../marker.ts";
import { clientIds } from "./clients.ts";
import { Session } from "./connect.ts";
import { MysqlFenceSession } from "./fence-session.ts";
import { follow } from "./follow.ts";
import { countGtids, gtidsOf } from "./gtid.ts";
import { MysqlProbe, PROBE_TIMEOUT_MS } from "./probe.ts";
import { mysqlProvisioner, sparedUsers } from "./provision.ts";
import { readAfresh } from "./reading.ts";
import { Topology } from "./topology.ts";
import { undoStatements } from "./undo.ts";

export const engineModule: EngineModule = {
  provisioner: mysqlProvisioner,
  engine(logins) {
    const { monitor, fencer } = logins;
    const topology = new Topology();
    const spared = sparedUsers(logins);
    const asMonitor = (address: string) => endpointFor(address, monitor, logins);
    const asFencer = (address: string) => endpointFor(address, fencer ?? monitor, logins);
    return {
      probe: (address, onLost) => new MysqlProbe(address, asMonitor(address), topology, onLost),
      openFenceSession:
        fencer &&
        ((address) =>
          MysqlFenceSession.open(asFencer(address), { spared, place: (reading) => topology.place(address, reading) })),
      follow: fencer && ((address, source) => follow(asFencer(address), asMonitor(source), logins.replication)),
      witness: (address) => openWitness(asMonitor(address), spared),
      undoInstructions: (address, previous) => undoInstructions(asFencer(address), previous),
    };
  },
};

async function openWitness(endpoint: Endpoint, spared: string[]): Promise<Witness> {
  const session = await Session.open(endpoint, PROBE_TIMEOUT_MS);
  return {
    read: async () => ({
      transactions: countGtids(gtidsOf((await readAfresh(session)).history)),
      otherSessions: (await clientIds(session, spared)).length,
    }),
    close: () => session.close(),
  };
}

function undoInstructions({ host, port, user }: Endpoint, previous: Settings): string {
  const mariadb = previous.offline_mode === undefined;
  const statements = ["SET SESSION sql_log_bin = 0", ...undoStatements(mariadb, previous, false)];
  const client = `${mariadb ? "mariadb" : "mysql"} --protocol=tcp -h ${shellWord(host)} -P ${port} -u ${shellWord(user)} -p`;
  return `${client} <<'SQL'\n${statements.join(";\n")};\nSQL`;
}
