import { readFileSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { Lab, Splitguard, startEtcd, startLedger, startShard, waitFor } from "../../lab/index.ts";
import { startNetwork } from "../../lab/netns.ts";
import { signal, withDescendants } from "../../lab/process-table.mjs";
import { nftablesLayer } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test("S9: a primary cut off from etcd, its standby and splitguard is fenced by nftables while clients reach it", async () => {
  const network = await startNetwork(lab);
  const [first, second, watcher] = [await network.addHost(), await network.addHost(), await network.addHost()];
  const etcd = await startEtcd(lab, { host: network.gateway });
  const shard = await startShard(lab, { etcd, nodes: [first.place, second.place] });
  const config = { fence_layers: ["sql", { ...nftablesLayer(lab, [first, second]), recheck_interval: "1s" }] };
  const splitguard = new Splitguard(lab, `${watcher.host}:${await lab.port()}`, {
    etcd,
    prefix: watcher.prefix,
    config,
  });
  await splitguard.provision(shard);
  await splitguard.start();
  await splitguard.waitWatching(shard);
  const old = await shard.leader();
  const ledger = await startLedger(old.postgres, { stubborn: true, superuser: true, clients: 2 });

  // A Patroni that still runs would demote its primary, and leave nothing to fence.
  // Without root, the process that the lab started is sudo, and Patroni is below it.
  const isPatroni = (pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0")[0].includes("python");
  signal(withDescendants([old.agent.pid]).find(isPatroni), "SIGSTOP");
  await first.drop(`ip saddr { ${second.host}, ${watcher.host} }`, `tcp sport ${new URL(etcd.urls[0]).port}`);
  await ledger.waitForAcks(20);

  const fenced = await waitFor("the fence", async () =>
    (await splitguard.incidents()).find(({ fence }) => fence?.status === "verified"),
  );
  expect(fenced).toMatchObject({
    node: old.name,
    verdict: { row: "former-primary-unseen" },
    fence: { verified_by: "nftables" },
  });
  const survivor = await shard.leader({ not: old });
  await ledger.waitUntilRefused(20);
  await ledger.stop();
  expect(ledger.lastAckMs).toBeLessThan(Date.parse(fenced.events.find(({ kind }) => kind === "fence-verified").at));
  expect((await ledger.lost(survivor.postgres)).length).toBeGreaterThan(0);
  expect(await second.nft("list tables")).toBe("");

  // As after a reboot: the rules are gone, and splitguard still cannot see the node.
  await first.nft(`delete table inet splitguard_${old.postgres.port}`);
  await waitFor("the fence to be set again", async () => {
    const [{ events, fence }] = await splitguard.incidents();
    return events.some(({ kind }) => kind === "fence-breached") && fence.status === "verified";
  });
  await expect(old.postgres.query("SELECT 1")).rejects.toThrow("ECONNREFUSED");
  await (await startLedger(survivor.postgres)).waitForAcks(5);
});
