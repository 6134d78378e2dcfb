import { existsSync } from "node:fs";
import { type CondaEnvironment, condaEnvironments, findProgram, findSystemPostgres } from "./programs.ts";

export interface Requirement {
  /** What a person on another system must install. */
  what: string;
  /** Its names on Debian and Ubuntu. The first that the distribution has is installed. */
  packages: string[];
  isMet(): boolean;
}

export interface Needs {
  system: Requirement[];
  conda: CondaEnvironment[];
}

/** A program, under any of its names, from a package that by default has the same names. */
export function needsProgram(names: string | string[], ...packages: string[]): Requirement {
  const programs = [names].flat();
  return {
    what: programs.join(" or "),
    packages: packages.length > 0 ? packages : programs,
    isMet: () => programs.some((name) => findProgram(name)),
  };
}

/** Only Debian's own Patroni can be checked this way. Any other must bring its drivers. */
function patroniDriver(module: string): Requirement {
  const isForeign = () =>
    !existsSync("/etc/debian_version") || !/^(\/usr)?\/bin\//.test(findProgram("patroni") ?? "/bin/");
  return {
    what: `Patroni's ${module} driver`,
    packages: [`python3-${module}`],
    isMet: () => isForeign() || existsSync(`/usr/lib/python3/dist-packages/${module}`),
  };
}

const monitoring = [
  needsProgram("prometheus"),
  needsProgram(["prometheus-alertmanager", "alertmanager"], "prometheus-alertmanager"),
];

const demo = [
  { what: "PostgreSQL 15 or later", packages: ["postgresql"], isMet: () => findSystemPostgres() !== undefined },
  needsProgram("patroni"),
  patroniDriver("etcd"),
  needsProgram("etcd", "etcd-server"),
  needsProgram("etcdctl", "etcd-client"),
  ...monitoring,
];

const mariadb = [
  needsProgram("mariadbd", "mariadb-server-core"),
  needsProgram("mariadb-install-db", "mariadb-server-core"),
  needsProgram("mariadb-binlog", "mariadb-client"),
  { what: "Galera", packages: ["galera-4"], isMet: () => existsSync("/usr/lib/galera/libgalera_smm.so") },
];

const test = [
  ...demo,
  ...mariadb,
  patroniDriver("consul"),
  needsProgram("promtool", "promtool", "prometheus"),
  needsProgram("nft", "nftables"),
  needsProgram("ip", "iproute2"),
  needsProgram("haproxy"),
  needsProgram("pgbouncer"),
  needsProgram(["chromium", "chromium-browser"]),
  needsProgram("systemd-analyze", "systemd"),
  needsProgram("openssl"),
  needsProgram("curl"),
];

const peers = ["postgres", "sql", "mysqld"].map((name) => needsProgram(`prometheus-${name}-exporter`));

export const purposes = {
  demo: { system: demo, conda: [] },
  "demo-mysql": { system: monitoring, conda: ["mysql"] },
  test: { system: test, conda: Object.keys(condaEnvironments) as CondaEnvironment[] },
  bench: { system: [...test, ...peers], conda: ["mysql"] },
} satisfies Record<string, Needs>;

export type Purpose = keyof typeof purposes;
