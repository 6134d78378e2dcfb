import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { ADMIN, Lab, prepareSplitguard, startPostgres } from "../../lab/index.ts";
import { startPgbouncer } from "../../lab/pgbouncer.ts";
import { PostgresProbe } from "../../src/engines/postgres/probe.ts";
import { listed } from "../support/fleet.ts";

const lab = new Lab();
let primary;
beforeAll(async () => {
  primary = await startPostgres(lab);
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => lab.stop());

function probeOf({ port }) {
  const probe = new PostgresProbe({ host: "127.0.0.1", port, ...ADMIN }, () => {});
  lab.defer(() => probe.close());
  return probe;
}

test("a prepared sample follows the server through writes and a promotion", async () => {
  const standby = await primary.addStandby();
  const probe = probeOf(standby);
  await probe.sample();
  const before = await probe.sample();
  expect(await standby.value("SELECT query FROM pg_stat_activity WHERE application_name = 'splitguard'")).toMatch(
    /^EXECUTE/,
  );
  await primary.query("CREATE TABLE t AS SELECT 1");
  await standby.catchUp(primary);
  expect((await probe.sample()).positionBytes).toBeGreaterThan(before.positionBytes);
  await standby.promote();
  expect(await probe.sample()).toMatchObject({ role: "primary", writable: true, timeline: 2 });
});

test("a demotion changes neither the timeline nor the transaction count", async () => {
  const server = await startPostgres(lab);
  await server.query("CREATE TABLE t AS SELECT 1");
  const { timeline, transactions } = await probeOf(server).sample();
  await server.stop();
  writeFileSync(join(server.dataDir, "standby.signal"), "");
  await server.start();
  expect(await probeOf(server).sample()).toMatchObject({ role: "standby", timeline, transactions });
});

test("samples pass through a pooler that gives each statement another session", async () => {
  const everyTimeNew = ["pool_mode = transaction", "server_lifetime = 0"];
  const probe = probeOf(await startPgbouncer(lab, { postgres: primary }, everyTimeNew));
  for (let count = 0; count < 4; count++) expect(await probe.sample()).toMatchObject({ role: "primary" });
});

test("PG variables in the environment do not reach a server", async () => {
  vi.stubEnv("PGOPTIONS", "-c no_such_setting=1");
  vi.stubEnv("PGREPLICATION", "true");
  expect(await probeOf(primary).sample()).toMatchObject({ role: "primary" });
});

test("a managed service's role makes a server observe-only, unless a superuser has provisioned it", async () => {
  await primary.query("CREATE ROLE rdsadmin");
  expect((await probeOf(primary).sample()).observeOnly).toBe("it is a managed service");
  const splitguard = await prepareSplitguard(lab, { config: { clusters: [listed("c", { a: primary })] } });
  await splitguard.provision(primary);
  expect((await probeOf(primary).sample()).observeOnly).toBeUndefined();
});
