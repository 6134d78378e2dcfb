import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab, startEtcd, startLedger, startShard, startSplitguard, waitFor } from "../../lab/index.ts";
import { acceptsWrites, fenceableFiles, fenceIn, incidentIn, moreProbes, verdictIs } from "../support/fleet.ts";

/** Each case has a shard and an instance of its own, in a namespace of one etcd, so that they wait side by side. */
const lab = new Lab();
let etcd;
beforeAll(async () => {
  etcd = await startEtcd(lab, { members: 1 });
});
afterAll(() => lab.stop());

async function guarded(name, options = {}, config = {}) {
  const namespace = `/${name}`;
  const shard = await startShard(lab, { etcd, namespace, scope: name, nodes: 2, ttl: 12, ...options });
  const splitguard = await startSplitguard(lab, {
    etcd,
    provision: [shard],
    config: { patroni: { namespace }, ...config },
  });
  await splitguard.waitWatching(shard);
  const leader = await shard.leader();
  const [other] = await shard.standbys();
  const end = () => Promise.all([splitguard.kill(), ...shard.nodes.map((node) => node.crash())]);
  return { shard, splitguard, leader, other, end };
}

describe("on real Patroni", { concurrent: true, timeout: 240_000 }, () => {
  test("S1, S16: a frozen agent's primary is fenced at expiry, rejoins, and can lead again", async () => {
    const { shard, splitguard, leader, other, end } = await guarded("frozen", { dynamic: { failsafe_mode: true } });
    const ledger = await startLedger(leader.postgres, { stubborn: true, superuser: true, rate: 20 });
    leader.freeze();
    const incident = await fenceIn(splitguard, leader.name, "verified");
    expect(incident.events[0].message).toMatch(/lease/);
    const acks = ledger.acks.length;
    await shard.leader({ not: leader });
    await ledger.waitUntilRefused();
    await ledger.stop();
    expect(ledger.acks.length).toBe(acks);

    await splitguard.restart();
    await splitguard.waitForMetric("splitguard_cluster_primaries", {}, 2);
    await splitguard.waitForMetric("splitguard_node_fenced", { node: leader.name }, 1);

    // A woken Patroni 3.0 may overwrite its successor's key, and a new Patroni 4 cannot start beside a fenced server.
    await leader.crash();
    await leader.start();
    await splitguard.waitForMetric("pg_is_in_recovery", { node: leader.name }, 1);
    await waitFor(
      "the lift",
      async () => (await splitguard.cli("unfence", shard.scope, leader.name, "--yes")).exitCode === 0,
    );
    await shard.waitHealthy();
    expect(JSON.stringify(fenceableFiles(leader.postgres))).not.toContain("splitguard");
    await shard.switchover(leader);
    await acceptsWrites(leader.postgres);
    expect((await splitguard.incidents()).filter(({ node }) => node === other.name)).toEqual([]);
    await end();
  });

  test("S15: a fenced node that retakes the lease is freed by an instance with no journal", async () => {
    // The standby wins the election, fails its hook, and then sits out for a ttl.
    const nodes = [{}, { config: { postgresql: { pre_promote: "false" } } }];
    const { shard, splitguard, leader, other, end } = await guarded("retake", { nodes });
    leader.freeze();
    await fenceIn(splitguard, leader.name, "verified");
    await waitFor("the standby to give up", () => /Leader key released/.test(other.log()));
    other.freeze();
    await splitguard.kill();
    // Whether a woken agent gets that far while it is locked out is a race, so its write is made for it.
    await etcd.put(`${shard.keyPrefix}leader`, leader.name);
    await expect(leader.postgres.query("SELECT 1")).rejects.toThrow();

    splitguard.configure({ data_dir: "empty" });
    await splitguard.start();
    await acceptsWrites(leader.postgres);
    expect(
      (await fenceIn(splitguard, leader.name, "lifted")).events.some(({ message }) =>
        /rightfully leads again/.test(message),
      ),
    ).toBe(true);
    await end();
  });

  test("S1: an instance that starts after the member key expired still finds the old primary", async () => {
    const { shard, splitguard, leader, end } = await guarded("late");
    await splitguard.kill();
    await leader.kill();
    await shard.leader({ not: leader });
    splitguard.configure({ data_dir: "empty" });
    const status = await splitguard.cli("status");
    expect(status).toMatchObject({ exitCode: 2, stdout: expect.stringContaining("late: SPLIT-BRAIN") });
    await splitguard.start();
    expect((await fenceIn(splitguard, leader.name, "verified")).verdict).toMatchObject({
      row: "writer-without-lease",
      certain: true,
    });
    await end();
  });

  test("N5, S7: switchovers and a deleted key cause nothing; two primaries in a pause wait for a person", async () => {
    const { shard, splitguard, end } = await guarded("calm");
    for (let round = 0; round < 2; round++) {
      await shard.switchover();
      await shard.waitHealthy();
    }
    await shard.pause();
    await etcd.delete(`${shard.keyPrefix}leader`);
    await waitFor("the key to come back", () => etcd.get(`${shard.keyPrefix}leader`));
    await moreProbes(splitguard, 10);
    expect(await splitguard.incidents()).toEqual([]);

    const [rogue] = await shard.standbys();
    await rogue.postgres.promote();
    const { id, verdict } = await incidentIn(splitguard, rogue.name, "awaiting_approval");
    expect(verdict).toMatchObject({ row: "paused", certain: false });
    await acceptsWrites(rogue.postgres);
    expect((await splitguard.cli("approve", id, "--yes")).exitCode).toBe(0);
    await fenceIn(splitguard, rogue.name, "verified");
    await end();
  });

  test("the last writer keeps writing when its only standby may not be promoted", async () => {
    const { splitguard, leader, end } = await guarded("alone", { nodes: [{}, { tags: { nofailover: true } }] });
    leader.freeze();
    await verdictIs(splitguard, "alone", "last-writer");
    await moreProbes(splitguard);
    await leader.postgres.query("SELECT txid_current()");
    expect(await splitguard.incidents()).toEqual([]);
    await end();
  });

  test("S2: a stale primary that retakes a free lease is put to a person", async () => {
    const { shard, splitguard, leader, other, end } = await guarded("stale", {}, { mode: "observe" });
    leader.freeze();
    await shard.leader({ not: leader });
    other.freeze();
    await waitFor("the second lease to expire", async () => !(await etcd.get(`${shard.keyPrefix}leader`)));
    // Patroni 3.0 retakes the lease here and 4.1 declines, so its write is made for it.
    await etcd.put(`${shard.keyPrefix}leader`, leader.name);
    await verdictIs(splitguard, "stale", "later-timeline");
    await splitguard.reload({ mode: "auto" });
    const { verdict } = await incidentIn(splitguard, other.name, "awaiting_approval");
    expect(verdict).toMatchObject({ row: "later-timeline", certain: false });
    await Promise.all([acceptsWrites(leader.postgres), acceptsWrites(other.postgres)]);
    await end();
  });
});
