import { afterAll, expect, test } from "vitest";
import { startConsul } from "../../lab/consul.ts";
import { Lab, startLedger, startShard, startSplitguard, waitFor } from "../../lab/index.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test("S1, N7 on Consul: a frozen Patroni is fenced at expiry, and nothing is while Consul is down", async () => {
  const consul = await startConsul(lab, { acl: true, tls: true });
  const shard = await startShard(lab, { store: consul.patroniSection, nodes: 2, ttl: 10, retryTimeout: 4 });
  const { caFile, certFile, keyFile } = consul.certificates;
  const token = await consul.tokenWith(
    'key_prefix "service/" { policy = "read" }\nsession_prefix "" { policy = "read" }',
  );
  const store = {
    urls: consul.urls,
    token_file: lab.write("consul.token", token),
    tls: { ca_file: caFile, cert_file: certFile, key_file: keyFile },
  };
  const splitguard = await startSplitguard(lab, { provision: [shard], config: { patroni: { consul: store } } });
  const cluster = { cluster: shard.scope };
  await splitguard.waitWatching(shard);
  await splitguard.waitForMetric(
    "splitguard_lease_ttl_seconds",
    cluster,
    Number(process.env.LAB_PATRONI === "4" ? 20 : 10),
  );
  expect((await splitguard.metrics()).get("splitguard_lease_remaining_seconds", cluster)).toBeUndefined();

  const old = await shard.leader();
  const ledger = await startLedger(old.postgres, { stubborn: true, superuser: true });
  old.freeze();
  await splitguard.waitForMetric("splitguard_node_fenced", { ...cluster, node: old.name }, 1);
  const survivor = await shard.leader({ not: old });
  await ledger.waitUntilRefused();
  await ledger.stop();
  const [incident] = await splitguard.incidents();
  expect(incident).toMatchObject({ node: old.name, verdict: { row: "lease-expired" } });
  expect(await ledger.lost(survivor.postgres)).toEqual([]);

  survivor.freeze();
  await consul.servers[0].kill();
  await splitguard.waitForMetric("splitguard_authority_quorum", cluster, 0);
  await waitFor("the verdict", async () => (await splitguard.cli("status")).stdout.includes("no answer under quorum"));
  await (await startLedger(survivor.postgres)).waitForAcks(100);
  expect(await splitguard.incidents()).toHaveLength(1);
  expect(splitguard.log()).not.toContain(token);
});
