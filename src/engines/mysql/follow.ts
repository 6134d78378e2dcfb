import { setTimeout as sleep } from "node:timers/promises";
import type { Login } from "../../config/fields.ts";
import type { Endpoint } from "../../config/logins.ts";
import { UserError } from "../../support/errors.ts";
import { type Flavor, isLocal, literal, withSession } from "./connect.ts";
import { missingFrom } from "./gtid.ts";
import { readAfresh, readServer } from "./reading.ts";

const STATEMENT_TIMEOUT_MS = 10_000;
const CONNECT_TIMEOUT_MS = 20_000;
/** A source refuses a position only after the receiver has shown as connected. */
const STEADY_MS = 500;

/** Has a fenced server follow `source` by auto-position, unless it has transactions that `source` lacks. */
export function follow(server: Endpoint, source: Endpoint, replication: Login | undefined): Promise<boolean> {
  return withSession(server, STATEMENT_TIMEOUT_MS, async (session) => {
    const { history, facts, readOnly } = await readAfresh(session);
    const theirs = await withSession(source, STATEMENT_TIMEOUT_MS, readAfresh);
    if (!readOnly) throw new UserError("it still accepts writes; fence it first");
    if (!facts.gtids) throw new UserError("without GTIDs there is no telling what it has that the primary lacks");
    if (missingFrom(theirs.history, history).size > 0) return false;
    if (!replication) throw new UserError("it has nothing errant, but needs the login mysql.replication to follow");

    const channel = facts.flavor === "mysql" ? " FOR CHANNEL ''" : "";
    await session.rows(changeSource(facts.flavor, source, replication) + channel);
    await session.rows(`START REPLICA${channel}`);
    const deadlineMs = performance.now() + CONNECT_TIMEOUT_MS;
    for (let sinceMs = performance.now(); performance.now() < deadlineMs; await sleep(50)) {
      const { channels } = await readServer(session, facts);
      if (!channels.some(({ name, io, sql }) => name === "" && io && sql)) sinceMs = performance.now();
      else if (performance.now() - sinceMs > STEADY_MS) return true;
    }
    // The applier's message could quote a row.
    const { Last_IO_Error, Last_SQL_Errno } = await session.row(`SHOW REPLICA STATUS${channel}`);
    await session.rows(`STOP REPLICA${channel}`);
    throw new UserError(`it does not follow the primary: ${Last_IO_Error || `applier error ${Last_SQL_Errno}`}`);
  });
}

function changeSource(flavor: Flavor, { host, port, tls }: Endpoint, { user, password_file }: Login): string {
  const settings = Object.entries({
    HOST: literal(host),
    PORT: port,
    USER: literal(user),
    PASSWORD: literal(password_file?.reveal() ?? ""),
    ...(tls && { SSL: 1 }),
  });
  const list = (prefix: string) => settings.map(([name, value]) => `${prefix}_${name} = ${value}`).join(", ");
  return flavor === "mysql"
    ? `CHANGE REPLICATION SOURCE TO ${list("SOURCE")}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = ${Number(isLocal(host))}`
    : `CHANGE MASTER TO ${list("MASTER")}, MASTER_USE_GTID = slave_pos, MASTER_DEMOTE_TO_SLAVE = 1`;
}
