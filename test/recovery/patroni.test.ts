import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type Etcd,
  Lab,
  type PatroniNode,
  type Shard,
  type Splitguard,
  startEtcd,
  startLedger,
  startShard,
  startSplitguard,
  waitFor,
} from "../../lab/index.ts";
import { kindsOf, succeed, untilIncident, untilPlan } from "./incident.ts";
import { readRows } from "./split.ts";

const lab = new Lab();
let etcd: Etcd;
let shard: Shard;
let splitguard: Splitguard;

beforeAll(async () => {
  etcd = await startEtcd(lab, { members: 1 });
  shard = await startShard(lab, { etcd, nodes: 2 });
  splitguard = await startSplitguard(lab, { etcd, provision: [shard], config: { mode: "approve" } });
});
afterAll(() => lab.stop());

/** Ends the leader's lease now, which to everyone else looks like its expiry. */
async function revokeLease() {
  const fields = await etcd.ctl(["get", `${shard.keyPrefix}leader`, "--write-out=fields"]);
  await etcd.ctl(["lease", "revoke", BigInt(/"Lease" : (\d+)/.exec(fields)[1]).toString(16)]);
}

/**
 * Freezes the leader's agent under a writing client, and waits for the other node to take over. The lease runs out by
 * itself only where that matters: for a fence at expiry, and for an agent that is to be thawed.
 */
async function splitBrain(mode: string, { expire = mode === "auto" } = {}) {
  const loser = await shard.waitHealthy();
  await splitguard.reload({ mode });
  await splitguard.waitWatching(shard);
  const known = (await splitguard.incidents()).map(({ id }) => id);
  const ledger = await startLedger(loser.postgres, { rate: 50 });
  loser.freeze();
  if (!expire) await revokeLease();
  const survivor = await shard.leader({ not: loser });
  const { id } = await untilIncident(splitguard, "evidence", (one) => !known.includes(one.id) && one.evidence_dir);
  return { id, loser, survivor, ledger };
}

async function approveFence(id: string) {
  await untilPlan(splitguard, "fence");
  await succeed(splitguard, "approve", id, "--yes");
  await untilIncident(splitguard, "a fence", ({ fence }) => fence?.status === "verified");
}

async function expectResolvedWithNoTrace({ postgres }: PatroniNode) {
  const incident = await untilIncident(splitguard, "resolved", ({ state }) => state === "resolved");
  expect(await postgres.value("SELECT status FROM pg_stat_wal_receiver")).toBe("streaming");
  for (const file of ["postgresql.auto.conf", "pg_hba.conf"]) {
    expect(readFileSync(join(postgres.dataDir, file), "utf8")).not.toMatch(/splitguard/i);
  }
  return incident;
}

/** Fences, and wakes the agent at once. Resolves with whether the agent then overwrote the leader key. */
async function fenceThenWake(wake: "thaw" | "revive") {
  const split = await splitBrain("approve", { expire: wake === "thaw" });
  const { id, loser, ledger } = split;
  const early = await untilIncident(splitguard, "counted commits", (one) => one.reconciliation?.commits?.[loser.name]);
  expect(early.reconciliation).toMatchObject({ evidence: "verified", final: false });
  await approveFence(id);
  await loser[wake]();
  await ledger.stop();
  const outcome = await waitFor("the agent to act", async () => {
    const metrics = await splitguard.metrics();
    if (metrics.get("splitguard_lease_holder", { node: loser.name })) return "retook";
    return metrics.get("pg_is_in_recovery", { node: loser.name }) && "demoted";
  });
  return { ...split, retook: outcome === "retook" };
}

async function closeAll() {
  for (const { id, outcome } of await splitguard.incidents())
    if (!outcome) await splitguard.api(`/api/v1/incidents/${id}/close`, { json: {} });
}

test("S8: thawing Patroni right after the fence loses no evidence, and the rows come back on approval", async () => {
  let split = await fenceThenWake("thaw");
  if (split.retook) {
    // Patroni 3.0 often does that, from its stale cache. The node then keeps its writes; a new agent never does it.
    expect(await split.ledger.lost((await shard.waitHealthy()).postgres)).toEqual([]);
    expect((await splitguard.incidents()).map(({ node }) => node)).toContain(split.survivor.name);
    await closeAll();
    split = await fenceThenWake("revive");
  }
  const { id, loser, survivor, ledger } = split;
  const lost = await ledger.lost(survivor.postgres);
  expect(lost.length).toBeGreaterThan(0);

  const { reconciliation } = await untilPlan(splitguard, "replay");
  expect(reconciliation).toMatchObject({ final: true, gaps: [] });
  expect(readRows(reconciliation.recovery_dir).map(({ after }) => Number(after.id))).toEqual(
    expect.arrayContaining(lost),
  );
  await splitguard.restart();
  expect(await ledger.lost(survivor.postgres)).toEqual(lost);
  await succeed(splitguard, "approve", id, "--yes");

  await untilPlan(splitguard, "release");
  expect(await ledger.lost(survivor.postgres)).toEqual([]);
  await succeed(splitguard, "rejoin", id, "--yes");
  await expectResolvedWithNoTrace(loser);
  expect(await succeed(splitguard, "postmortem", id)).toMatch(
    /## Timeline[\s\S]*Replayed \d+ transactions[\s\S]*Resolved/,
  );
});

test("in auto, the node is let back in with no approval, and only after its evidence is final", async () => {
  const { id, loser, survivor, ledger } = await splitBrain("auto");
  await loser.revive();
  await ledger.stop();
  const rejoined = await untilIncident(splitguard, "a rejoin", ({ reconciliation }) => reconciliation?.rejoined_at);
  const order = kindsOf(rejoined).filter((kind) =>
    ["evidence-final", "approved", "fence-lifted", "rejoined"].includes(kind),
  );
  expect([...new Set(order)]).toEqual(["evidence-final", "fence-lifted", "rejoined"]);
  // A commit may be in flight at the fence, unknown to its client and to the standby.
  if (rejoined.reconciliation.outstanding.transactions > 0) await succeed(splitguard, "replay", id, "--yes");
  await expectResolvedWithNoTrace(loser);
  expect(await ledger.lost(survivor.postgres)).toEqual([]);
});

test("Patroni rebuilds the node on approval, and its rows are replayed from the evidence afterwards", async () => {
  const { id, loser, survivor, ledger } = await splitBrain("approve");
  await approveFence(id);
  await ledger.stop();
  await untilPlan(splitguard, "replay");
  await untilIncident(splitguard, "advice", ({ events }) => events.some(({ message }) => /pg_ctl stop/.test(message)));
  const oldFile = join(loser.postgres.dataDir, "left-behind");
  writeFileSync(oldFile, "");
  await loser.revive();
  await splitguard.waitForMetric("pg_is_in_recovery", { node: loser.name }, 1);
  await waitFor("the rebuild to be accepted", () => succeed(splitguard, "rejoin", id, "--rebuild", "--yes"));
  const rejoined = await untilIncident(splitguard, "a rejoin", ({ reconciliation }) => reconciliation?.rejoined_at);
  expect(existsSync(oldFile)).toBe(false);
  expect(rejoined.outcome).toBeUndefined();
  expect(await ledger.lost(survivor.postgres)).not.toEqual([]);

  await succeed(splitguard, "replay", id, "--yes");
  expect(await ledger.lost(survivor.postgres)).toEqual([]);
  await expectResolvedWithNoTrace(loser);
});

test("S8: a rewind that wins the race reads incomplete, and keeps the incident open", async () => {
  const { id, loser, ledger } = await splitBrain("observe");
  await untilIncident(splitguard, "counted commits", (one) => one.reconciliation?.commits?.[loser.name]);
  await splitguard.kill();
  await ledger.waitForAcks(5);
  await loser.revive();
  await shard.waitHealthy();
  await ledger.stop();
  await splitguard.start();
  const incident = await untilIncident(splitguard, "an end", ({ reconciliation: one }) => one?.rejoined_at && one.lost);
  expect(incident.reconciliation.gaps).toEqual([expect.stringContaining("missing-log")]);
  expect(incident.reconciliation.lost.rows).toBeGreaterThan(0);
  expect(incident.state).toBe("reconciling");
  const recovered = await splitguard.cli("recover", incident.evidence_dir, "--out", lab.mkdir("out"));
  expect(recovered).toMatchObject({ exitCode: 2, stdout: expect.stringMatching(/clean[\s\S]*Incomplete/) });
  expect((await splitguard.cli("replay", id, "--yes")).stderr).toContain("observe");
});

test("S2: when the old leader overwrites the leader key, the writes of its successor are saved in turn", async () => {
  await closeAll();
  const { id, loser, survivor, ledger } = await splitBrain("auto");
  await ledger.stop();
  await untilIncident(splitguard, "final evidence", ({ reconciliation }) => reconciliation.final);
  await survivor.postgres.query("INSERT INTO ledger VALUES (-1, 'only on the successor')");
  // What a woken agent does from its stale cache. Its PostgreSQL is still a primary.
  await etcd.put(`${shard.keyPrefix}leader`, loser.name);
  const turned = await untilIncident(splitguard, "turned around", (one) => one.id !== id && one.reconciliation?.lost);
  expect(turned).toMatchObject({ node: survivor.name, survivor: loser.name });
  expect(readRows(turned.reconciliation.recovery_dir).map(({ after }) => after.id)).toEqual(["-1"]);
});
