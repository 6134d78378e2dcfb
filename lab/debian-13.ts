import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { UserError } from "../src/support/errors.ts";

const PACKAGES = ["patroni", "etcd-server", "etcd-client"];

async function debianMirror(): Promise<string> {
  const { stdout } = await execa("apt-get", ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
  const [mirror] = stdout.split("\n");
  if (!mirror) throw new UserError("LAB_PATRONI=4 needs a Debian mirror among apt's sources; try `apt-get update`.");
  return mirror;
}

/**
 * Unpacks Debian 13's Patroni 4 and etcd 3.5 into `dir`, with their programs in `dir`/bin. They run on the system's
 * own Python and C library. apt works on private lists, so the system's packages and sources stay as they are.
 */
export async function unpackDebian13(dir: string): Promise<void> {
  console.log(`Unpacking Debian 13's packages into ${dir}: ${PACKAGES.join(" ")}`);
  const aptDir = join(dir, "apt");
  mkdirSync(join(aptDir, "lists", "partial"), { recursive: true });
  const sources = join(aptDir, "sources.list");
  writeFileSync(
    sources,
    `deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${await debianMirror()} trixie main\n`,
  );
  const settings = [
    `Dir::Etc::SourceList=${sources}`,
    "Dir::Etc::SourceParts=-",
    `Dir::State::Lists=${aptDir}/lists`,
    "Dir::State::Status=/dev/null",
    `Dir::Cache=${aptDir}`,
  ].flatMap((setting) => ["-o", setting]);
  const run = execa({ cwd: aptDir });
  await run("apt-get", [...settings, "update"]);
  await run("apt-get", [...settings, "download", ...PACKAGES]);
  for (const file of readdirSync(aptDir).filter((name) => name.endsWith(".deb"))) await run("dpkg", ["-x", file, dir]);
  rmSync(aptDir, { recursive: true });

  mkdirSync(join(dir, "bin"));
  for (const name of ["etcd", "etcdctl"]) symlinkSync(`../usr/bin/${name}`, join(dir, "bin", name));
  const launcher = `#!/bin/sh
root=$(dirname "$0")/..
PYTHONPATH=$root/usr/lib/python3/dist-packages exec /usr/bin/python3 "$root/usr/bin/$(basename "$0")" "$@"
`;
  for (const name of ["patroni", "patronictl"]) writeFileSync(join(dir, "bin", name), launcher, { mode: 0o755 });
  // Without this every agent would compile Patroni anew, as it may not write here.
  await execa("/usr/bin/python3", ["-m", "compileall", "-q", join(dir, "usr/lib/python3")]);
}
