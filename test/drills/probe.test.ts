import { afterAll, expect, test } from "vitest";
import { Lab, waitFor } from "../../lab/index.ts";
import { MYSQL_APP, startMysqlShard } from "../../lab/mysql.ts";
import { Secret } from "../../src/config/secret.ts";
import { countWrites } from "../../src/drills/measure.ts";
import { Probe } from "../../src/drills/probe.ts";
import { systemClock } from "../../src/support/clock.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test("on MariaDB the probe writes to the primary alone, and finds its rows again", async () => {
  const nodes = (await startMysqlShard(lab, "mariadb", 2)).map(({ address }, index) => ({
    name: `n${index}`,
    address,
  }));
  const [primary, replica] = nodes;
  const login = { user: MYSQL_APP.user, password_file: new Secret(MYSQL_APP.password) };
  const probe = new Probe({ settings: { engine: "mysql", logins: {} } }, { login, database: "shop" }, systemClock);
  await expect(probe.check(replica.address, primary, nodes)).rejects.toThrow("does not lead to the primary");
  await probe.check(primary.address, primary, nodes);
  await probe.prepare(primary);
  probe.start(primary.address, nodes);
  await waitFor("writes and a refusal", () => probe.acks.length >= 10 && probe.refusedAtMs.has(replica.name));
  await probe.stop();
  expect(new Set(probe.acks.map(({ node }) => node))).toEqual(new Set([undefined, primary.name]));
  expect(probe.acks[0].server).toMatch(/^\d+$/);
  expect(countWrites(probe.acks, await probe.idsOn(primary)).lost).toBe(0);
  await probe.prepare(primary);
  expect(countWrites(probe.acks, await probe.idsOn(primary)).lost).toBe(probe.acks.length);
});
