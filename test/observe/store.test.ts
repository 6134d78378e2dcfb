import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Lab, startEtcd, startPostgres, startSplitguard, waitFor } from "../../lab/index.ts";
import { startRelay } from "../../lab/relay.ts";
import { acceptsWrites, fenceIn, incidentIn, moreProbes, publishScope, verdictIs } from "../support/fleet.ts";

/** Real etcd and PostgreSQL, with Patroni's keys written by the test, so that no agent repairs the scene. */
const lab = new Lab();
afterAll(() => lab.stop());

async function pair() {
  const a = await startPostgres(lab);
  return { a, b: await a.addStandby() };
}

describe("discovery, over mutual TLS with a login", () => {
  let etcd;
  let splitguard;
  let one;
  let ten;

  beforeAll(async () => {
    etcd = await startEtcd(lab, {
      members: 1,
      tls: "mutual",
      auth: true,
      flags: ["--auth-token-ttl=2", "--bcrypt-cost=4"],
    });
    [one, ten] = [await pair(), await pair()];
    await publishScope(etcd, "shard_1", one.a, [one.a, one.b]);
    const { caFile, certFile, keyFile } = etcd.certificates;
    const patroni = {
      tls: { ca_file: caFile, cert_file: certFile, key_file: keyFile },
      login: { user: etcd.login.user, password_file: lab.write("etcd.pw", etcd.login.password) },
    };
    splitguard = await startSplitguard(lab, { etcd, provision: [one.a, ten.a], config: { patroni } });
  });
  afterAll(() => splitguard.stop());

  const nodesOf = async (cluster) =>
    (await splitguard.metrics()).all("splitguard_node_up", { cluster }).map(({ labels }) => labels.node);

  test("N10: a new scope is found, and shard_1 and shard_10 are never mixed", async () => {
    await publishScope(etcd, "shard_10", ten.a, [ten.a, ten.b]);
    await waitFor("both nodes", async () => (await nodesOf("shard_10")).length === 2);
    await splitguard.api("/webhook/alertmanager", {
      method: "POST",
      json: { alerts: [{ labels: { cluster: "shard_1" } }] },
    });
    await moreProbes(splitguard);
    expect(await nodesOf("shard_1")).toEqual([one.a.name, one.b.name]);
    await Promise.all([
      verdictIs(splitguard, "shard_1", "one-writer"),
      verdictIs(splitguard, "shard_10", "one-writer"),
    ]);
    await splitguard.waitForMetric("splitguard_authority_voter_healthy", {}, 1);
  });

  test("N2: each Citus group is a cluster, group 0 included", async () => {
    await publishScope(etcd, "citus/0", one.a, [one.a]);
    await publishScope(etcd, "citus/1", ten.a, [ten.a]);
    await Promise.all([verdictIs(splitguard, "citus/0", "one-writer"), verdictIs(splitguard, "citus/1", "one-writer")]);
    expect(await nodesOf("citus")).toEqual([]);
  });

  test("N1: a standby cluster is healthy with no writer", async () => {
    await publishScope(etcd, "remote", one.b, [one.b], { standby_cluster: { host: "elsewhere" } });
    await verdictIs(splitguard, "remote", "standby-cluster");
  });

  test("N6: after an upgrade the new system identifier is the baseline, and nothing is fenced", async () => {
    await publishScope(etcd, "upgraded", one.a, [one.a]);
    await verdictIs(splitguard, "upgraded", "one-writer");
    await etcd.delete("/service/upgraded/", { prefix: true });
    await verdictIs(splitguard, "upgraded", "store-untrusted");
    await publishScope(etcd, "upgraded", ten.a, [ten.a]);
    await splitguard.waitForMetric("splitguard_node_foreign", { cluster: "upgraded", node: one.a.name }, 1);
    await moreProbes(splitguard);
    expect(await splitguard.incidents()).toEqual([]);
    expect((await splitguard.cli("forget", "upgraded", one.a.name)).exitCode).toBe(0);
    expect(await nodesOf("upgraded")).toEqual([ten.a.name]);
  });

  test("keys that make no sense harm no other scope", async () => {
    for (const key of ["config", "sync", "status", "failsafe", "members/x"])
      await etcd.put(`/service/odd/${key}`, "[{");
    await etcd.put(
      "/service/odd/members/y",
      JSON.stringify({ conn_url: `postgres://${one.b.address}/`, tags: 3, api_url: "nonsense" }),
    );
    await verdictIs(splitguard, "odd", "store-untrusted");
    await verdictIs(splitguard, "shard_1", "one-writer");
  });

  test("S3: a standby restarted without standby.signal is fenced, on an equal timeline", async () => {
    await ten.b.restartWithoutStandbySignal();
    const { verdict, sides } = await fenceIn(splitguard, ten.b.name, "verified");
    expect(verdict.row).toBe("writer-without-lease");
    expect(sides.map(({ timeline }) => timeline)).toEqual([1, 1]);
    await acceptsWrites(ten.a);
  });

  test("S4: two servers under the holder's name are put to a person", async () => {
    const { a, b } = await pair();
    await splitguard.provision(a);
    await publishScope(etcd, "twins", a, [a]);
    await verdictIs(splitguard, "twins", "one-writer");
    await b.catchUp(a);
    await b.promote();
    await publishScope(etcd, "twins", a, [{ name: a.name, address: b.address }]);
    const incident = await waitFor("an incident", async () =>
      (await splitguard.incidents()).find(({ cluster }) => cluster === "twins"),
    );
    expect(incident).toMatchObject({ state: "awaiting_approval", verdict: { row: "twin-names" } });
    await Promise.all([acceptsWrites(a), acceptsWrites(b)]);
  });
});

describe("a store in trouble", () => {
  let etcd;
  let splitguard;
  let a;
  let b;
  let relay;
  let saved;

  beforeAll(async () => {
    etcd = await startEtcd(lab, { members: 3 });
    ({ a, b } = await pair());
    relay = await startRelay(lab, a);
    await publishScope(etcd, "s", a, [{ name: a.name, address: relay.address }, b], { ttl: 3600 });
    splitguard = await startSplitguard(lab, { etcd, provision: [a] });
    await splitguard.waitForMetric("splitguard_node_up", { node: b.name }, 1);
  });

  test("S9: a former primary that cannot be reached is unknown, never fenced or safe", async () => {
    relay.silence();
    await splitguard.waitForMetric("splitguard_node_up", { node: a.name }, 0);
    await etcd.delete(`/service/s/members/${a.name}`);
    await etcd.put("/service/s/leader", b.name);
    await verdictIs(splitguard, "s", "former-primary-unseen");
    await splitguard.waitForMetric("splitguard_refusals_total", { rule: "seen" }, 1);
    await splitguard.restart();
    await verdictIs(splitguard, "s", "former-primary-unseen");
    expect((await splitguard.metrics()).get("splitguard_node_fenced", { node: a.name })).toBeUndefined();
    expect((await splitguard.cli("status")).exitCode).toBe(3);
    await publishScope(etcd, "s", a, [{ name: a.name, address: relay.address }], { ttl: 3600 });
    relay.restore();
    await verdictIs(splitguard, "s", "one-writer");
  });

  test("one frozen member is noticed, and changes nothing", async () => {
    etcd.members[0].freeze();
    await waitFor(
      "its health",
      async () => (await splitguard.metrics()).sum("splitguard_authority_voter_healthy") === 2,
    );
    await splitguard.waitForMetric("splitguard_authority_quorum", {}, 1);
    etcd.members[0].thaw();
  });

  test("N7, S5: a member without quorum is never believed, and the last writer is left alone", async () => {
    saved = await etcd.snapshot();
    await Promise.all(etcd.members.slice(1).map((member) => member.kill()));
    await splitguard.waitForMetric("splitguard_authority_quorum", {}, 0);
    expect(await etcd.ctl(["get", "--consistency=s", "/service/s/leader"])).toContain(a.name);
    expect((await splitguard.metrics()).all("splitguard_lease_holder")).toEqual([]);
    await verdictIs(splitguard, "s", "store-untrusted");
    expect(await splitguard.incidents()).toEqual([]);

    await b.promote();
    expect((await incidentIn(splitguard, b.name, "awaiting_approval")).verdict.row).toBe("no-quorum");
    await Promise.all([acceptsWrites(a), acceptsWrites(b)]);
  });

  test("S6: a store restored from a snapshot, or wiped, fences nothing, also across a restart", async () => {
    await splitguard.stop();
    await etcd.start();
    await etcd.put("/service/s/leader", b.name);
    await etcd.put("/service/s/config", JSON.stringify({ ttl: 3600, pause: true }));
    await splitguard.start();
    await verdictIs(splitguard, "s", "paused");

    await etcd.restore(saved);
    await splitguard.waitForMetric("splitguard_authority_unsettled", {}, 1);
    await splitguard.restart();
    await splitguard.waitForMetric("splitguard_authority_unsettled", {}, 1);
    await verdictIs(splitguard, "s", "no-quorum");

    await etcd.wipe();
    await splitguard.waitForMetric("splitguard_lease_holder", { node: a.name }, 0);
    await moreProbes(splitguard, 10);
    await Promise.all([acceptsWrites(a), acceptsWrites(b)]);
  });

  test("once a leader has outlasted its ttl the store is trusted again", async () => {
    await publishScope(etcd, "s", b, [b], { ttl: 1, loop_wait: 1 });
    await fenceIn(splitguard, a.name, "verified");
  });
});
