import { existsSync, mkdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { messageOf, UserError } from "../src/support/errors.ts";
import { unpackDebian13 } from "./debian-13.ts";
import { type CondaEnvironment, cacheDir, condaEnvironments, findProgram, isRoot, usesDebian13 } from "./programs.ts";
import { type Purpose, purposes, type Requirement } from "./requirements.ts";

const shown = execa({ stdio: "inherit" });

function asRoot(program: string, ...args: string[]) {
  return isRoot ? shown(program, args) : shown("sudo", [program, ...args]);
}

async function availableName({ what, packages }: Requirement): Promise<string> {
  for (const name of packages) {
    const { stdout } = await execa("apt-cache", ["policy", name], { env: { LC_ALL: "C" } });
    if (/Candidate: \d/.test(stdout)) return name;
  }
  throw new UserError(`apt has no package ${packages.join(" or ")} (on Ubuntu, enable "universe"). Install ${what}.`);
}

async function installPackages(missing: Requirement[]): Promise<void> {
  const names = missing.map(({ what }) => what).join(", ");
  if (!findProgram("apt-get")) throw new UserError(`Install these programs, then try again: ${names}.`);
  if (!isRoot && !findProgram("sudo")) throw new UserError(`Installing needs root or sudo. Missing: ${names}.`);
  console.log(`Missing: ${names}. Refreshing apt's package lists.`);
  // One broken third-party source must not stop us. A list that is really missing shows in the next step.
  await asRoot("apt-get", "update", "-qq").catch(() => console.warn("apt-get update failed; using the lists at hand."));
  const packages = [...new Set(await Promise.all(missing.map(availableName)))];
  console.log(`Installing with apt, without starting their services: ${packages.join(" ")}`);
  await asRoot("sh", join(import.meta.dirname, "apt-install.sh"), ...packages);
}

async function createCondaEnvironment(name: CondaEnvironment, dir: string): Promise<void> {
  const packages = condaEnvironments[name];
  const conda = ["micromamba", "mamba", "conda"].map(findProgram).find(Boolean);
  if (!conda) {
    throw new UserError(
      `The lab needs ${packages.join(" and ")} from conda-forge. Put micromamba, mamba or conda on the PATH, then try again. ` +
        "Meanwhile `npm run demo` works, and `npx vitest run` runs the tests, of which those that need it will fail.",
    );
  }
  console.log(`Installing from conda-forge into ${dir}: ${packages.join(" ")}`);
  await shown(conda, [
    "create",
    "--yes",
    "--quiet",
    "-p",
    dir,
    "--override-channels",
    "-c",
    "conda-forge",
    ...packages,
  ]);
}

/** Runs `work` unless `isDone`, one process at a time. */
async function once(isDone: () => boolean, work: () => Promise<void>): Promise<void> {
  if (isDone()) return;
  // Unprivileged servers must be able to read what root installs.
  process.umask(0o022);
  mkdirSync(cacheDir, { recursive: true });
  // It answers once it has the lock, and keeps it until its input ends, however this process does.
  const lock = execa("flock", [join(cacheDir, "install.lock"), "sh", "-c", "echo locked; exec cat"]);
  await Promise.race([lock, new Promise((resolve) => lock.stdout.once("data", resolve))]);
  try {
    if (!isDone()) await work();
  } finally {
    lock.stdin.end();
  }
}

/** A folder counts only once it is marked complete, so an interrupted install is done again. */
function fillCache(name: string, fill: (dir: string) => Promise<void>): Promise<void> {
  const dir = join(cacheDir, name);
  const mark = join(dir, ".complete");
  return once(
    () => existsSync(mark),
    async () => {
      rmSync(dir, { recursive: true, force: true });
      await fill(dir);
      writeFileSync(mark, "");
    },
  );
}

/** Installs the programs that are missing for one purpose, and says which. */
export async function install(purpose: Purpose): Promise<void> {
  const { system, conda } = purposes[purpose];
  const missing = () => system.filter((requirement) => !requirement.isMet());
  await once(
    () => missing().length === 0,
    () => installPackages(missing()),
  );
  const chosenPostgres = Object.keys(condaEnvironments).filter(
    (name) => name === `postgresql-${process.env.LAB_POSTGRES}`,
  );
  for (const name of [...conda, ...chosenPostgres] as CondaEnvironment[]) {
    await fillCache(name, (dir) => createCondaEnvironment(name, dir));
  }
  if (usesDebian13) await fillCache("debian-13", unpackDebian13);
}

if (realpathSync(process.argv[1] ?? ".") === import.meta.filename) {
  try {
    const [purpose = ""] = process.argv.slice(2);
    if (!Object.hasOwn(purposes, purpose)) throw new UserError(`Usage: install.ts ${Object.keys(purposes).join("|")}`);
    await install(purpose as Purpose);
  } catch (error) {
    console.error(messageOf(error));
    process.exitCode = 1;
  }
}
