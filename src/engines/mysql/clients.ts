import type { Session } from "./connect.ts";

const SERVER_USERS = ["system user", "event_scheduler", "unauthenticated user"];
/** Replicas cannot write, a login under way may yet be refused, and one that was killed is on its way out. */
const NOT_A_CLIENT = /^(Binlog Dump|Daemon|Connect$|Killed|Slave_)/;

/** The ids of the sessions that could write, apart from those of `spared` users. */
export async function clientIds(session: Session, spared: readonly string[]): Promise<number[]> {
  const ignored = new Set([...SERVER_USERS, ...spared]);
  return (await session.rows("SHOW PROCESSLIST"))
    .filter(({ User, Command }) => !ignored.has(User ?? "") && !NOT_A_CLIENT.test(Command ?? ""))
    .map(({ Id }) => Number(Id));
}
