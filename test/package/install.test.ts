import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { answersOk, fetchText } from "../../lab/http.ts";
import { Lab, prepareSplitguard, repositoryDir } from "../../lab/index.ts";

const lab = new Lab();
const NPM_FLAGS = ["--prefer-offline", "--no-audit", "--no-fund"];
const TIMEOUT_MS = 400_000;
const inDir = (dir, ...command) => lab.run(["env", "-C", dir, ...command], { timeoutMs: TIMEOUT_MS });
let source;

/** A repository of the working tree's files, with nothing built or installed. */
beforeAll(async () => {
  source = lab.mkdir("source");
  const { stdout } = await inDir(repositoryDir, "git", "ls-files", "--cached", "--others", "--exclude-standard");
  for (const file of stdout.split("\n").filter((name) => existsSync(join(repositoryDir, name)))) {
    cpSync(join(repositoryDir, file), join(source, file), { verbatimSymlinks: true });
  }
  await inDir(source, "git", "init", "--quiet");
  await inDir(source, "git", "add", ".");
  await inDir(
    source,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.invalid",
    "commit",
    "--quiet",
    "--message=test",
  );
});
afterAll(() => lab.stop());

async function expectToServe(what) {
  const dir = lab.mkdir(lab.uniqueName("consumer"));
  await inDir(dir, "npm", "install", "--prefix", dir, ...NPM_FLAGS, what);
  const clusters = [{ name: "c", engine: "postgres", nodes: { a: `127.0.0.1:${await lab.port()}` } }];
  const { configFile, url } = await prepareSplitguard(lab, { config: { clusters } });
  const server = lab.spawn("installed", [
    join(dir, "node_modules/.bin/splitguard"),
    "serve",
    "--config.file",
    configFile,
  ]);
  await server.waitUntil("to be ready", () => answersOk(`${url}/-/ready`));
  expect(await fetchText(`${url}/metrics`)).toContain('splitguard_node_up{cluster="c",node="a"} 0');
  expect(await fetchText(`${url}/`)).toContain("<script");
  for (const shipped of ["rules", "dashboards", "deploy/hooks/pre-promote"]) {
    expect(existsSync(join(dir, "node_modules/splitguard", shipped))).toBe(true);
  }
  await server.stop();
}

test("the package runs when installed from a git URL", { timeout: TIMEOUT_MS }, async () => {
  await expectToServe(`git+file://${source}`);
});

test("the package runs when installed from npm pack", { timeout: TIMEOUT_MS }, async () => {
  await inDir(source, "ln", "-s", join(repositoryDir, "node_modules"), "node_modules");
  const { stdout } = await inDir(source, "npm", "pack", "--silent");
  await expectToServe(join(source, stdout.split("\n").at(-1)));
});
