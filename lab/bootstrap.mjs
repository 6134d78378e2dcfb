// Installs the npm dependencies when they are missing or stale. Plain JavaScript, since nothing is installed yet.
import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const path = (name) => fileURLToPath(new URL(`../${name}`, import.meta.url));
const packagesIn = (file) => (existsSync(path(file)) ? JSON.parse(readFileSync(path(file), "utf8")).packages : {});

function isUpToDate() {
  // A linked node_modules belongs to another checkout, and `npm ci` would empty it.
  if (lstatSync(path("node_modules"), { throwIfNoEntry: false })?.isSymbolicLink()) return true;
  const installed = packagesIn("node_modules/.package-lock.json");
  return Object.entries(packagesIn("package-lock.json")).every(
    ([name, { version, optional }]) => name === "" || optional || installed[name]?.version === version,
  );
}

if (!isUpToDate()) {
  console.log("Installing the npm dependencies (npm ci)");
  // No dependency needs its install script, and our own `prepare` would only build twice.
  const args = ["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"];
  process.exitCode = spawnSync("npm", args, { cwd: path(""), stdio: "inherit" }).status ?? 1;
}
