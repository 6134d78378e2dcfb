import { existsSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";

export const isRoot = process.getuid?.() === 0;
export const repositoryDir = join(import.meta.dirname, "..");

/** Root's servers run as another user, who cannot read root's home. */
export const cacheDir =
  process.env.LAB_CACHE ?? (isRoot ? "/var/cache/splitguard-lab" : join(homedir(), ".cache", "splitguard-lab"));

/** Each has a conda environment of its own in the cache. */
export const condaEnvironments = {
  "postgresql-16": ["postgresql=16"],
  "postgresql-17": ["postgresql=17"],
  "postgresql-18": ["postgresql=18"],
  mysql: ["mysql-server=8.4", "mysql-client=8.4"],
  consul: ["consul"],
  helm: ["kubernetes-helm"],
};
export type CondaEnvironment = keyof typeof condaEnvironments;

/** LAB_PATRONI=4 chooses Debian 13's Patroni 4 and etcd 3.5 over the system's. */
export const usesDebian13 = process.env.LAB_PATRONI === "4";
const debian13Dir = join(cacheDir, "debian-13", "bin");

const DISTRIBUTION_POSTGRES = "/usr/lib/postgresql";
const INSTALL_HINT = "run `npx tsx lab/install.ts test`";

/** The folder with the programs of one conda environment, such as `programDir("mysql")`. */
export function programDir(environment: CondaEnvironment): string {
  const dir = join(cacheDir, environment, "bin");
  if (!existsSync(dir)) throw new Error(`${environment} is not installed in ${cacheDir}: ${INSTALL_HINT}`);
  return dir;
}

export function findProgram(name: string): string | undefined {
  const dirs = [
    ...(usesDebian13 ? [debian13Dir] : []),
    ...(process.env.PATH ?? "").split(delimiter),
    "/usr/sbin",
    "/sbin",
    join(cacheDir, name, "bin"), // consul and helm
  ];
  return dirs.map((dir) => join(dir, name)).find((path) => existsSync(path));
}

/** The full path of a program. For PostgreSQL's use `postgresBinDir`, and for MySQL's `programDir`. */
export function program(name: string): string {
  if (usesDebian13 && !existsSync(debian13Dir)) throw new Error(`Patroni 4 is not installed: ${INSTALL_HINT}`);
  const path = findProgram(name);
  if (!path) throw new Error(`${name} is not installed: ${INSTALL_HINT}`);
  return path;
}

/** The folder of the distribution's newest PostgreSQL server, or of the one on the PATH. */
export function findSystemPostgres(): string | undefined {
  const versions = existsSync(DISTRIBUTION_POSTGRES) ? readdirSync(DISTRIBUTION_POSTGRES) : [];
  const packaged = versions
    .sort((a, b) => Number(b) - Number(a))
    .map((version) => join(DISTRIBUTION_POSTGRES, version, "bin", "initdb"))
    .find((path) => existsSync(path));
  const initdb = packaged ?? findProgram("initdb");
  return initdb && join(initdb, "..");
}

/** 16, 17 and 18 come from conda-forge. 15, the default unless LAB_POSTGRES is set, stands for the system's own. */
export function postgresBinDir(major = Number(process.env.LAB_POSTGRES ?? 15)): string {
  if (major === 16 || major === 17 || major === 18) return programDir(`postgresql-${major}`);
  if (major !== 15) throw new Error(`The lab has PostgreSQL 15 to 18, not ${major}`);
  const dir = findSystemPostgres();
  if (!dir) throw new Error(`PostgreSQL is not installed: ${INSTALL_HINT}`);
  return dir;
}
