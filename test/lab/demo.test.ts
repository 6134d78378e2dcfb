import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { repositoryDir, waitFor } from "../../lab/index.ts";

function startDemo(onTestFinished, ...args: string[]) {
  const demo = execa(process.execPath, ["--import", "tsx", "lab/demo/main.ts", ...args], {
    cwd: repositoryDir,
    all: true,
    reject: false,
  });
  onTestFinished(() => void demo.kill());
  return demo;
}

const labDirIn = (output: string) => /The lab is in (\S+)\. /.exec(output)[1];

/** Every server of a lab has its working directory there. */
function processesIn(dir: string) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readlinkSync(`/proc/${pid}/cwd`).startsWith(dir);
    } catch {
      return false;
    }
  });
}

test("the demo loses writes without splitguard, recovers them, and loses none with it", async ({ onTestFinished }) => {
  const { all, exitCode } = await startDemo(onTestFinished);
  expect(exitCode, all).toBe(0);
  expect(all).toMatch(/without splitguard: [1-9]\d* /);
  expect(all).toMatch(/with splitguard: +0\n/);
  expect(all).toMatch(/recovered from WAL: ([1-9]\d*) of \1\b/);
  for (const step of ["not-the-leader", "is fenced by sql", "MultiplePrimariesDetected"]) expect(all).toContain(step);
  expect(processesIn(labDirIn(all))).toEqual([]);
  expect(existsSync(labDirIn(all))).toBe(false);
}, 300_000);

test("the MySQL demo fences the returning primary and recovers all that it accepted", async ({ onTestFinished }) => {
  const { all, exitCode } = await startDemo(onTestFinished, "mysql");
  expect(exitCode, all).toBe(0);
  expect(all).toMatch(/recovered from the binlog: +(\d+) of \1\b/);
  expect(existsSync(labDirIn(all))).toBe(false);
}, 300_000);

test("Ctrl-C while an agent is frozen leaves nothing behind", async ({ onTestFinished }) => {
  const demo = startDemo(onTestFinished);
  let output = "";
  demo.all.on("data", (chunk) => {
    output += chunk;
  });
  await waitFor("the fault", () => output.includes("Patroni is frozen"), 100_000);
  const dir = labDirIn(output);
  expect(processesIn(dir).length).toBeGreaterThan(10);
  demo.kill("SIGINT");
  expect((await demo).exitCode, output).toBe(130);
  expect(output).not.toContain("failed");
  expect(processesIn(dir)).toEqual([]);
  expect(existsSync(dir)).toBe(false);
});
