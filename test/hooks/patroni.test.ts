import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Lab, prepareSplitguard, repositoryDir, startEtcd, startLedger, startShard, waitFor } from "../../lab/index.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test("under Patroni, pre-promote lets a switchover pass (N5), refuses beside a writer, and fences it in auto (S1)", async () => {
  const etcd = await startEtcd(lab);
  const splitguard = await prepareSplitguard(lab, { etcd, config: { triggers: [], hooks: { on_unknown: "refuse" } } });
  // The repository may be out of reach of the servers' user.
  const script = lab.write("pre-promote", readFileSync(join(repositoryDir, "deploy/hooks/pre-promote")), {
    mode: 0o755,
  });
  const token = lab.write("hook.token", splitguard.tokenFor("hook"), { mode: 0o600, unprivileged: true });
  const state = join(lab.mkdir("state", { unprivileged: true }), "hooks");
  const pre_promote = `${script} --url ${splitguard.url} --token-file ${token} --cluster shop --state-file ${state} --timeout 6`;
  const shard = await startShard(lab, { etcd, scope: "shop", nodes: 2, config: { postgresql: { pre_promote } } });
  await splitguard.provision(shard);
  await splitguard.start();
  await splitguard.waitWatching(shard);

  const candidate = await shard.leader();
  const old = await shard.switchover();
  await shard.waitHealthy();
  expect(old.log()).toContain("proceed: every other possible writer");
  expect(await splitguard.incidents()).toEqual([]);

  await splitguard.reload({ mode: "approve" });
  const ledger = await startLedger(old.postgres, { stubborn: true, superuser: true });
  old.freeze();
  await waitFor("the refusal", () => candidate.log().includes(`refuse: ${old.name} accepts writes`));
  await waitFor("Patroni to give the lease up", async () => !(await candidate.leads()));
  expect(await candidate.postgres.inRecovery()).toBe(true);
  await ledger.waitForAcks(5);

  await splitguard.reload({ mode: "auto" });
  await waitFor("the promotion", async () => !(await candidate.postgres.inRecovery()));
  const promotedAtMs = Date.now();
  expect((await splitguard.metrics()).get("splitguard_node_fenced", { node: old.name })).toBe(1);
  await ledger.waitUntilRefused();
  expect(ledger.lastAckMs).toBeLessThan(promotedAtMs);
});
