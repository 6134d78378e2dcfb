import { readFileSync } from "node:fs";
import { join } from "node:path";
import { renderGuards } from "../../src/cli/render-incident.ts";
import type { IncidentView } from "../../src/http/views.ts";
import {
  createLedgerTable,
  type Lab,
  type Ledger,
  type Monitoring,
  type PatroniNode,
  prepareSplitguard,
  type Shard,
  type Splitguard,
  startEtcd,
  startLedger,
  startShard,
  startShippedMonitoring,
  waitFor,
} from "../index.ts";
import { heading, IncidentNarrator, quote, say, showCommand } from "./narrator.ts";

interface Stage extends Monitoring {
  shard: Shard;
  splitguard: Splitguard;
}

interface Fault {
  old: PatroniNode;
  ledger: Ledger;
}

async function setStage(lab: Lab): Promise<Stage> {
  heading("Setting up a lab on loopback");
  const etcd = await startEtcd(lab, { members: 3 });
  say("etcd: 3 members.");
  const shard = await startShard(lab, { etcd, scope: "orders" });
  const leader = await shard.leader();
  await createLedgerTable(leader.postgres);
  const versions = `Patroni ${(await leader.status()).patroni.version}, PostgreSQL ${await leader.postgres.value("SHOW server_version")}`;
  say(`The shard "orders": 3 nodes with asynchronous replication. ${versions}.`);
  const splitguard = await prepareSplitguard(lab, { etcd });
  await splitguard.provision(shard);
  const monitoring = await startShippedMonitoring(lab, [splitguard]);
  splitguard.configure({ alertmanager: [monitoring.alertmanager.url] });
  say("Prometheus and Alertmanager, with the shipped rules and route. splitguard is not running yet.");
  return { shard, splitguard, ...monitoring };
}

async function freezeLeadersAgent(shard: Shard): Promise<Fault> {
  const old = await shard.leader();
  const ledger = await startLedger(old.postgres, { stubborn: true });
  say(`A client commits 100 rows a second straight to ${old.name}, the leader. It overrides read-only defaults.`);
  old.freeze();
  say(`Fault: ${old.name}'s Patroni is frozen. Its PostgreSQL runs on, and its lease runs out.`);
  return { old, ledger };
}

async function awaitSuccessor(shard: Shard, { old }: Fault): Promise<PatroniNode> {
  const successor = await shard.leader({ not: old });
  say(`Patroni has promoted ${successor.name}.`);
  return successor;
}

async function narrateFence(narrator: IncidentNarrator, { ledger }: Fault): Promise<void> {
  const { guards } = await narrator.until("a verified fence", ({ fence }) => fence?.status === "verified");
  say("The guards that it checked first:");
  quote(renderGuards(guards));
  await ledger.waitUntilRefused();
  await ledger.stop();
  say(`The client is turned away: ${ledger.lastError}`);
}

async function narratePage({ prometheus, pager, shard }: Stage): Promise<void> {
  const alertname = "MultiplePrimariesDetected";
  const isFiring = async () => (await prometheus.alerts()).some(({ labels }) => labels.alertname === alertname);
  await waitFor(`Prometheus to fire ${alertname}`, isFiring);
  const page = await waitFor("the page", () => pager.firing({ alertname, cluster: shard.scope })[0]);
  say(`Prometheus fires ${alertname}, and the pager has it: ${page.annotations.summary}`);
}

async function replayLostRows({ splitguard }: Stage, narrator: IncidentNarrator): Promise<void> {
  const isOffered = ({ plan }: IncidentView) => plan?.kind === "replay" && plan.status === "waiting";
  const { id, reconciliation } = await narrator.until("a replay plan", isOffered);
  const rowsFile = join(reconciliation?.recovery_dir ?? "", "rows.jsonl");
  say(`The first of the rows that it read from the WAL, in ${rowsFile}:`);
  quote(readFileSync(rowsFile, "utf8").split("\n", 2).join("\n"));
  say("A replay always waits for a person. The demo approves it.");
  if ((await showCommand(splitguard, "approve", id, "--yes")) !== 0) throw new Error("The approval was refused");
  await narrator.until("the replay", (incident) => incident.reconciliation?.replayed_at);
}

async function heal({ shard }: Stage, narrator: IncidentNarrator, { old }: Fault): Promise<IncidentView> {
  await narrator.until("the last copy of the WAL", ({ reconciliation }) => reconciliation?.final);
  await old.revive();
  say(`${old.name}'s Patroni comes back.`);
  const incident = await narrator.until("the incident to end", ({ outcome }) => outcome);
  await shard.waitHealthy();
  return incident;
}

/** The same fault twice. In between, splitguard starts and cleans up after the first. Returns what `--keep` shows. */
export async function postgresDemo(lab: Lab): Promise<string[]> {
  const stage = await setStage(lab);
  const { shard, splitguard } = stage;

  heading("1. Without splitguard");
  const unguarded = await freezeLeadersAgent(shard);
  const survivor = await awaitSuccessor(shard, unguarded);
  const lostWithout = (await unguarded.ledger.lost(survivor.postgres)).length;
  say(`Split-brain: two primaries, and ${unguarded.old.name} still commits.`);
  say(`${lostWithout} acknowledged writes are already lost, before any alert on two primaries could have fired.`);

  heading("2. splitguard starts, fences the old primary and gives the lost rows back");
  await splitguard.start();
  const first = new IncidentNarrator(splitguard);
  await narrateFence(first, unguarded);
  const stranded = (await unguarded.ledger.lost(survivor.postgres)).length;
  say(`By the client's own count, ${survivor.name} lacks ${stranded} acknowledged writes.`);
  await showCommand(splitguard, "status");
  await replayLostRows(stage, first);
  const recovered = stranded - (await unguarded.ledger.lost(survivor.postgres)).length;
  say(`By the client's own count, ${recovered} of ${stranded} are back.`);
  await narratePage(stage);
  const { id: firstId } = await heal(stage, first, unguarded);

  heading("3. The same fault, with splitguard watching");
  await splitguard.waitWatching(shard);
  const guarded = await freezeLeadersAgent(shard);
  const second = new IncidentNarrator(splitguard, [firstId]);
  await narrateFence(second, guarded);
  const lostWith = (await guarded.ledger.lost((await awaitSuccessor(shard, guarded)).postgres)).length;
  say(`It lacks ${lostWith} of the client's ${guarded.ledger.acks.length} acknowledged writes.`);
  await heal(stage, second, guarded);
  await showCommand(splitguard, "status");

  heading("Acknowledged writes lost");
  console.log(`  without splitguard: ${lostWithout} by the time of the promotion, and 100 more each second`);
  console.log(`  with splitguard:    ${lostWith}`);
  console.log(`  recovered from WAL: ${recovered} of ${stranded}`);

  return [
    `Console       ${splitguard.url}   (its token is in ${join(splitguard.dir, "token")})`,
    `Prometheus    ${stage.prometheus.url}`,
    `Alertmanager  ${stage.alertmanager.url}`,
    `CLI           node dist/cli/main.js status --config.file ${splitguard.configFile}`,
    ...shard.nodes.map(
      ({ name, postgres, agent }) =>
        `${name.padEnd(14)}psql ${postgres.adminUrl}   (freeze its Patroni: kill -STOP ${agent.pid})`,
    ),
  ];
}
