import { MYSQL_ADMIN, MYSQL_REPLICATION, type Mysql } from "../../lab/mysql.ts";
import { loginFor } from "../../lab/splitguard.ts";
import { Secret } from "../../src/config/secret.ts";
import { engineModule } from "../../src/engines/mysql/index.ts";

export const FLAVORS = ["mysql", "mariadb"] as const;

export const MONITOR = loginFor("monitor");
const login = ({ user, password }: typeof MONITOR) => ({ user, password_file: new Secret(password) });

export const logins = {
  monitor: login(MONITOR),
  fencer: login(loginFor("fencer")),
  evidence: login(loginFor("evidence")),
  replay: login(loginFor("replay")),
  replication: login(MYSQL_REPLICATION),
};

export const endpointOf = ({ port }: Mysql, account = MYSQL_ADMIN) => ({ host: "127.0.0.1", port, ...account });

export const provision = (primary: Mysql) => engineModule.provisioner.provision(endpointOf(primary), logins);

/** One cluster's probes. Each call samples every server twice, so that each is placed knowing the others. */
export function watch(servers: Mysql[]) {
  const engine = engineModule.engine(logins);
  const probes = servers.map(({ address, lab }) => {
    const probe = engine.probe(address, () => {});
    lab.defer(() => probe.close());
    return probe;
  });
  const round = () => Promise.all(probes.map((probe) => probe.sample()));
  return { engine, probes, sample: () => round().then(round) };
}
