import type { Lab } from "./lab.ts";
import { merge, type Tree } from "./merge.ts";
import { MYSQL_ADMIN, MYSQL_REPLICATION, type Mysql, pathWithMysqlTools } from "./mysql.ts";
import { prepareSplitguard, type Splitguard } from "./splitguard.ts";

/** An entry of the config's `clusters`. Nodes are named by address, as orchestrator names them. */
export function mysqlClusterOf(name: string, servers: Mysql[]): Tree {
  return { name, engine: "mysql", nodes: Object.fromEntries(servers.map(({ address }) => [address, address])) };
}

/** Writes an instance's files with the lab's logins under `mysql`, and provisions them on each of `primaries`. */
export async function prepareMysqlSplitguard(lab: Lab, primaries: Mysql[], config: Tree): Promise<Splitguard> {
  const splitguard = await prepareSplitguard(lab, { env: { PATH: pathWithMysqlTools() } });
  const { user, password } = MYSQL_REPLICATION;
  const replication = { user, password_file: splitguard.secret("replication.pw", password) };
  const mysql = { ...(splitguard.config.postgres as Tree), replication };
  splitguard.configure(merge({ mysql }, config));
  splitguard.configure({ postgres: undefined });
  for (const { address } of primaries) {
    const options = { env: { MYSQL_PWD: MYSQL_ADMIN.password }, reject: true };
    await splitguard.cliWith(options, "provision", "--admin-url", `mysql://${MYSQL_ADMIN.user}@${address}`);
  }
  return splitguard;
}
