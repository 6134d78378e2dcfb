import { dump } from "js-yaml";
import { afterAll, expect, test } from "vitest";
import {
  Lab,
  startAlertmanager,
  startEtcd,
  startLedger,
  startPager,
  startPrometheus,
  startShard,
  waitFor,
} from "../../lab/index.ts";
import { isAlive } from "../../lab/process-table.mjs";

const lab = new Lab();
afterAll(() => lab.stop());

test.concurrent("a killed agent leaves a writable primary whose writes are lost, and the lab still ends it", async ({
  onTestFinished,
}) => {
  const own = new Lab();
  onTestFinished(() => own.stop());
  const shard = await startShard(own, { etcd: await startEtcd(own), nodes: 2 });
  const old = await shard.switchover();
  await shard.waitHealthy();
  const ledger = await startLedger(old.postgres);
  await old.kill();
  const successor = await shard.leader({ not: old });
  await ledger.waitForAcks(10);
  await ledger.stop();
  const lost = await ledger.lost(successor.postgres);
  expect(lost.length).toBeGreaterThanOrEqual(10);
  expect(lost).not.toContain(ledger.acks[0].id);

  const orphans = old.postgres.pids();
  expect(orphans).not.toEqual([]);
  await own.stop();
  expect(orphans.filter(isAlive)).toEqual([]);
});

test.concurrent("etcd with TLS and auth loses its leader, is restored and is wiped", async () => {
  const etcd = await startEtcd(lab, { members: 3, tls: "mutual", auth: true });
  await etcd.put("/k", "before");
  const snapshot = await etcd.snapshot();
  await etcd.put("/k", "after");
  const leader = await etcd.leader();
  await leader.kill();
  expect(await etcd.leader()).not.toBe(leader);
  await etcd.restore(snapshot);
  expect(await etcd.get("/k")).toBe("before");
  await etcd.wipe();
  expect(await etcd.get("/k")).toBeUndefined();
});

test.concurrent("a rule reaches the pager through Prometheus and Alertmanager", async () => {
  const pager = await startPager(lab);
  const alertmanager = await startAlertmanager(lab, {
    route: { receiver: "pager", group_wait: "0s" },
    receivers: [{ name: "pager", webhook_configs: [{ url: pager.url }] }],
  });
  const rules = lab.write("rules.yml", dump({ groups: [{ name: "g", rules: [{ alert: "Up", expr: "up == 1" }] }] }));
  const targets = { alertmanager: [alertmanager.address] };
  const prometheus = await startPrometheus(lab, { alertmanager, ruleFiles: [rules], targets });
  await prometheus.waitScraped();
  await waitFor("a page", () => pager.firing({ alertname: "Up" }).length);
  expect(await prometheus.query("count(up)")).toEqual([{ labels: {}, value: 1 }]);
});
