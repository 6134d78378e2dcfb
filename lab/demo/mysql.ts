import { readFileSync } from "node:fs";
import { join } from "node:path";
import { renderGuards } from "../../src/cli/render-incident.ts";
import { type Lab, startShippedMonitoring, waitFor } from "../index.ts";
import { MYSQL_ADMIN, type Mysql } from "../mysql.ts";
import { startManagedShard } from "../mysql-failover.ts";
import { MysqlLedger } from "../mysql-ledger.ts";
import { ALIAS } from "../orchestrator.ts";
import { heading, IncidentNarrator, quote, say, showCommand } from "./narrator.ts";

async function countMissing({ acknowledged }: MysqlLedger, server: Mysql): Promise<number> {
  const present = new Set((await server.query("SELECT id FROM shop.ledger")).map(({ id }) => id));
  return acknowledged.filter((id) => !present.has(id)).length;
}

/** A primary hangs, is replaced, and comes back writable. Returns what `--keep` shows. */
export async function mysqlDemo(lab: Lab): Promise<string[]> {
  heading("Setting up a lab on loopback");
  const shard = await startManagedShard(lab, "mysql");
  const { old, successor, splitguard } = shard;
  say(`The shard "${ALIAS}": 3 servers with GTID replication. MySQL ${await old.value("SELECT @@version")}.`);
  say("orchestrator is a stand-in: it replays a real one's recorded replies, and the lab does the promotion.");
  const { prometheus, alertmanager, pager } = await startShippedMonitoring(lab, [splitguard]);
  splitguard.configure({ alertmanager: [alertmanager.url] });
  await shard.startWatching();
  await showCommand(splitguard, "status");

  heading("1. The primary hangs, is replaced, and wakes up writable");
  await shard.failOver();
  say(`Fault: ${old.address} is frozen. ${successor.address} has been promoted.`);
  const ledger = new MysqlLedger(old);
  shard.wakeOldPrimary();
  say(
    `${old.address} wakes up. A client with its address commits 100 rows a second, and orchestrator sees no problem.`,
  );
  const narrator = new IncidentNarrator(splitguard);
  const { id, guards } = await narrator.until("a verified fence", ({ fence }) => fence?.status === "verified");
  say("The guards that it checked first:");
  quote(renderGuards(guards));
  await ledger.waitUntilRefused();
  await ledger.stop();
  const stranded = await countMissing(ledger, successor);
  say(`The client is turned away. By its own count, ${successor.address} lacks ${stranded} acknowledged writes.`);
  await showCommand(splitguard, "status");
  const page = await waitFor("the page", () => pager.firing({ alertname: "MultiplePrimariesDetected" })[0]);
  say(`The pager has it: ${page.annotations.summary}`);

  heading("2. The errant rows go back");
  const { outcome, reconciliation } = await narrator.until(
    "a replay plan",
    (incident) => incident.outcome || (incident.plan?.kind === "replay" && incident.plan.status === "waiting"),
  );
  if (outcome) say("The fence came before the client's first commit, so there is nothing to give back.");
  else {
    const rowsFile = join(reconciliation?.recovery_dir ?? "", "rows.jsonl");
    say(`The first of the rows that it read from the binlog, in ${rowsFile}:`);
    quote(readFileSync(rowsFile, "utf8").split("\n", 2).join("\n"));
    say("A replay always waits for a person. The demo approves it.");
    if ((await showCommand(splitguard, "approve", id, "--yes")) !== 0) throw new Error("The approval was refused");
    await narrator.until("the replay", (incident) => incident.reconciliation?.replayed_at);
    say(`${old.address} has errant GTIDs, so it cannot simply follow. The lab rebuilds it, as an operator would.`);
    await old.rebuildFrom(successor);
    await narrator.until("the incident to end", (incident) => incident.outcome);
  }

  heading("Writes that the returning primary accepted");
  console.log("  orchestrator alone, when recorded: 5,997 in 60 s, with no alarm");
  console.log(`  with splitguard:                   ${stranded}`);
  console.log(
    `  recovered from the binlog:         ${stranded - (await countMissing(ledger, successor))} of ${stranded}`,
  );

  return [
    `Console       ${splitguard.url}   (its token is in ${join(splitguard.dir, "token")})`,
    `Prometheus    ${prometheus.url}`,
    `Alertmanager  ${alertmanager.url}`,
    `CLI           node dist/cli/main.js status --config.file ${splitguard.configFile}`,
    ...[old, successor, shard.replica].map(
      ({ name, port }) =>
        `${name.padEnd(14)}mysql -h 127.0.0.1 -P ${port} -u ${MYSQL_ADMIN.user} -p${MYSQL_ADMIN.password}`,
    ),
  ];
}
