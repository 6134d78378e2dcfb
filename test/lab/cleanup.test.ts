import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { Lab, repositoryDir, waitFor } from "../../lab/index.ts";
import { isAlive } from "../../lab/process-table.mjs";

const OWNER = `
  const { Lab, startPostgres } = await import(process.argv[1]);
  const lab = new Lab();
  const server = await startPostgres(lab);
  server.freeze();
  console.log(JSON.stringify({ dir: lab.dir, pids: server.pids() }));
`;

test("a lab whose own process is killed with SIGKILL still leaves nothing", async ({ onTestFinished }) => {
  const args = ["--import", "tsx", "--input-type=module", "--eval", OWNER, join(repositoryDir, "lab/index.ts")];
  const owner = execa(process.execPath, args, { cwd: repositoryDir, reject: false });
  onTestFinished(() => void owner.kill());
  const { value } = await owner.iterable().next();
  const { dir, pids } = JSON.parse(value);
  expect(pids.filter(isAlive).length).toBeGreaterThan(1);
  owner.kill("SIGKILL");
  await waitFor("the lab's folder to go", () => !existsSync(dir));
  expect(pids.filter(isAlive)).toEqual([]);
});

test("labs never share a port, even one that nothing listens on yet", async ({ onTestFinished }) => {
  const labs = [new Lab(), new Lab(), new Lab()];
  onTestFinished(async () => void (await Promise.all(labs.map((lab) => lab.stop()))));
  const ports = await Promise.all(labs.flatMap((lab) => Array.from({ length: 70 }, () => lab.port())));
  expect(new Set(ports).size).toBe(210);
});
