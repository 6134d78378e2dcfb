import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Lab, startPostgres, waitFor } from "../../lab/index.ts";
import { isAlive } from "../../lab/process-table.mjs";

test("a lab replicates, splits, and leaves nothing behind, not even a frozen server", async ({ onTestFinished }) => {
  const lab = new Lab();
  onTestFinished(() => lab.stop());
  const primary = await startPostgres(lab, { tls: true });
  const standby = await primary.addStandby();
  await primary.query("CREATE TABLE t AS SELECT 7 AS n");
  await standby.catchUp(primary);
  const ssl = { ca: readFileSync(standby.certificates.caFile) };
  expect(await standby.value("SELECT n FROM t", [], { ssl })).toBe(7);

  await standby.restartWithoutStandbySignal();
  expect(await standby.inRecovery()).toBe(false);
  await primary.crash();
  await primary.start();
  expect(primary.log()).toContain("automatic recovery in progress");

  const unrelated = await startPostgres(lab);
  const identifier = "SELECT system_identifier FROM pg_control_system()";
  expect(await unrelated.value(identifier)).not.toBe(await primary.value(identifier));

  primary.freeze();
  const pids = [primary, standby, unrelated].flatMap((server) => server.pids());
  expect(pids.length).toBeGreaterThan(3);
  await lab.stop();
  expect(pids.filter(isAlive)).toEqual([]);
  expect(existsSync(lab.dir)).toBe(false);
});

test("a wait that fails says what it last saw", async () => {
  const waiting = waitFor("the kettle", () => Promise.reject(new Error("still cold")), 100);
  await expect(waiting).rejects.toThrow("Waited 0.1 s for the kettle; last error: still cold");
});
