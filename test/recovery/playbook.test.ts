import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { ADMIN, clusterOf, Lab, prepareSplitguard, SPLITGUARD, startPostgres, waitFor } from "../../lab/index.ts";
import { kindsOf, succeed, untilIncident, untilPlan } from "./incident.ts";
import { readRows } from "./split.ts";

const lab = new Lab();
afterAll(() => lab.stop());

/** Two primaries with no manager, and a fence on the one that wrote less. It has only the fencer's login. */
async function fencedSplit(recovery: object, onLoser: string) {
  const loser = await startPostgres(lab, { name: "loser" });
  await loser.query("CREATE TABLE notes (id int PRIMARY KEY, body text)");
  const survivor = await loser.addStandby({ name: "survivor" });
  const postgres = { evidence: undefined, replay: undefined };
  const config = { clusters: [clusterOf("shop", [loser, survivor])], postgres, recovery };
  const splitguard = await prepareSplitguard(lab, { config });
  await splitguard.provision(loser);
  await survivor.catchUp(loser);
  await survivor.promote();
  await loser.query(onLoser);
  for (let id = 1; id <= 5; id++) await survivor.query("INSERT INTO notes VALUES ($1, 'kept')", [id]);
  await splitguard.start();
  const { id, node } = await untilPlan(splitguard, "fence");
  expect(node).toBe(loser.name);
  await succeed(splitguard, "approve", id, "--yes");
  await untilIncident(splitguard, "a fence", ({ fence }) => fence?.status === "verified");
  return { id, loser, survivor, splitguard };
}

test("evidence-first: a failed or damaged copy is loud and blocks a rebuild, which never runs twice", async () => {
  const obstacle = lab.write("not-a-folder", "");
  const runs = join(lab.mkdir("rebuild"), "runs");
  // It stands for a long rebuild, and ends when its parent does.
  const rebuild = ["sh", "-c", 'echo "$1" >> "$2"; while kill -0 $PPID; do sleep 0.1; done', "sh", "{node}", runs];
  const recovery = { dir: obstacle, rebuild_command: rebuild };
  const { id, loser, splitguard } = await fencedSplit(recovery, "INSERT INTO notes VALUES (10, 'lost')");

  await splitguard.waitForMetric("splitguard_evidence_failed", { incident: id }, 1);
  expect(await splitguard.cli("rejoin", id, "--yes")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("evidence-first"),
  });
  rmSync(obstacle);
  const { evidence_dir } = await untilPlan(splitguard, "replay");

  appendFileSync(
    join(evidence_dir, JSON.parse(readFileSync(join(evidence_dir, "manifest.json"), "utf8")).files[0].path),
    "x",
  );
  expect((await splitguard.cli("rejoin", id, "--yes")).exitCode).toBe(1);
  expect(existsSync(runs)).toBe(false);
  await untilPlan(splitguard, "replay");
  expect(readdirSync(join(evidence_dir, ".."))).toContainEqual(expect.stringContaining("bundle-damaged"));

  await splitguard.api(`/api/v1/incidents/${id}/rebuild`, { json: {} });
  await succeed(splitguard, "approve", id, "--yes");
  await waitFor("the rebuild to start", () => readFileSync(runs, "utf8"));
  await splitguard.restart();
  const after = await untilIncident(splitguard, "given up the rebuild", (one) => kindsOf(one).includes("plan-failed"));
  expect(kindsOf(after).filter((kind) => kind === "rebuild-started")).toHaveLength(1);
  expect(readFileSync(runs, "utf8")).toBe(`${loser.name}\n`);
  await splitguard.stop();
});

test("S10: a conflict is replayed once it is out of the way, and only then is old evidence deleted", async () => {
  const uploaded = join(lab.mkdir("bucket"), "copy");
  const recovery = { base_backup: true, upload_command: ["cp", "-r", "{evidence_dir}", uploaded] };
  const lostWrites = "BEGIN; INSERT INTO notes VALUES (1, 'lost'); COMMIT; INSERT INTO notes VALUES (10, 'lost')";
  const { id, loser, survivor, splitguard } = await fencedSplit(recovery, lostWrites);
  const { reconciliation, evidence_dir } = await untilIncident(
    splitguard,
    "an upload",
    (one) => one.reconciliation.uploaded_at && one.reconciliation.lost,
  );
  expect(reconciliation).toMatchObject({
    commits: { [loser.name]: 2, [survivor.name]: 5 },
    lost: { transactions: 2, rows: 2, conflicts: 1, held: 0 },
  });
  expect(existsSync(join(uploaded, "base", "base.tar"))).toBe(true);

  const report = `/api/v1/incidents/${id}/recovery/report.html`;
  expect((await splitguard.api(report)).text).toContain("the survivor has another row under this key");
  expect((await splitguard.api(report, { token: splitguard.tokenFor("viewer") })).status).toBe(403);

  const recover = async (...args: string[]) => {
    const out = lab.mkdir(lab.uniqueName("out"));
    const command = [...SPLITGUARD, "recover", uploaded, "--out", out, "--json", ...args];
    const { stdout } = await lab.run(command, { env: { PGPASSWORD: ADMIN.password } });
    expect(JSON.parse(stdout)).toMatchObject({ format: 1, complete: true });
    return readRows(out).map(({ status }) => status);
  };
  expect(await recover()).toEqual(["unchecked", "unchecked"]);
  expect(await recover("--survivor-url", `postgres://postgres@${survivor.address}`)).toEqual(["conflict", "clean"]);

  expect(await succeed(splitguard, "replay", id, "--yes")).toContain("1 did not go back");
  expect(await survivor.query("SELECT body FROM notes WHERE id IN (1, 10) ORDER BY id")).toEqual([
    { body: "kept" },
    { body: "lost" },
  ]);
  expect(await recover("--config.file", splitguard.configFile)).toEqual(["conflict", "same"]);
  await splitguard.waitForMetric("splitguard_unreconciled_transactions", { incident: id }, 1);
  expect((await splitguard.cli("replay", id, "--yes")).stderr).toContain("nothing can be replayed");

  await survivor.query("DELETE FROM notes WHERE id = 1");
  await succeed(splitguard, "replay", id, "--yes");
  await splitguard.waitForMetric("splitguard_unreconciled_transactions", { incident: id }, 0);
  await splitguard.reload({ recovery: { keep: "1ms" } });
  expect(existsSync(evidence_dir)).toBe(true);

  await loser.stop();
  rmSync(loser.dataDir, { recursive: true });
  await survivor.tool("pg_basebackup", "-D", loser.dataDir, "--write-recovery-conf", "--checkpoint=fast", "--no-sync");
  loser.configure({ port: loser.port, unix_socket_directories: loser.socketDir });
  await loser.start();
  await untilIncident(splitguard, "resolved", ({ state }) => state === "resolved");
  await splitguard.reload();
  expect(existsSync(evidence_dir)).toBe(false);
  expect((await splitguard.api(`/api/v1/incidents/${id}`)).status).toBe(404);
});
