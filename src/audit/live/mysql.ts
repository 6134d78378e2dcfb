import type { Login } from "../../config/fields.ts";
import { endpointFor } from "../../config/logins.ts";
import type { NodeView } from "../../core/snapshot.ts";
import { bootsWritable } from "../../engines/mysql/boot.ts";
import { withSession } from "../../engines/mysql/connect.ts";
import { detailOf } from "../../engines/mysql/detail.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import { BinlogTool } from "../../recovery/mysql/tool.ts";
import { splitAddress } from "../../support/address.ts";
import { type NodeInspection, problemOf, tryFenceSession } from "./inspection.ts";

const TIMEOUT_MS = 5000;
/** Replicas and local sockets are no way round a proxy. */
const CLIENTS = `SELECT user AS user, host AS host FROM information_schema.processlist
  WHERE host LIKE '%:%' AND command NOT LIKE 'Binlog Dump%'`;

export async function inspect(cluster: ObservedCluster, node: NodeView): Promise<NodeInspection> {
  const { logins } = cluster.settings;
  const { monitor, fencer, evidence, replay } = logins;
  const at = (login: Login) => endpointFor(node.address, login, logins);
  const rows = (login: Login, sql: string) => withSession(at(login), TIMEOUT_MS, (session) => session.rows(sql));
  const facts = node.server && detailOf(node.server).facts;
  const own = [monitor, fencer, evidence, replay].map((login) => login?.user);
  const sessions = monitor && (await rows(monitor, CLIENTS).catch(() => undefined));
  const clients = sessions
    ?.filter(({ user }) => !own.includes(user ?? ""))
    .map(({ user, host }) => ({
      user: user ?? "",
      address: splitAddress(host ?? "").host.replace(/^localhost$/, "127.0.0.1"),
    }));
  const whole = facts?.binlogFormat === "ROW" && facts.binlogRowImage === "FULL";
  return {
    clients,
    mysql: {
      bootsWritable: monitor && (await bootsWritable(at(monitor)).catch(() => undefined)),
      gtids: facts?.gtids,
      semiSync: facts && facts.semiSync !== undefined,
    },
    problems: {
      fencer: await problemOf(fencer, () => tryFenceSession(cluster, node)),
      evidence: await problemOf(evidence, async (login) => {
        await rows(login, "SHOW BINARY LOGS");
        if (facts) await BinlogTool.find(facts.flavor);
        return whole ? undefined : "rows are logged whole only with binlog_format ROW and binlog_row_image FULL";
      }),
      replay: await problemOf(replay, async (login) => void (node.server?.fence ?? (await rows(login, "SELECT 1")))),
    },
  };
}
