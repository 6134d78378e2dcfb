import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import type { Endpoint } from "../../config/logins.ts";
import type { Manifest } from "../../recovery/manifest.ts";
import type { Summary } from "../../recovery/summary.ts";
import { UserError } from "../../support/errors.ts";
import { counted } from "../../support/words.ts";
import { type CommonOptions, configOf, printingCommand } from "../command.ts";
import { plain, printResult } from "../output.ts";

const EXIT_INCOMPLETE = 2;
const PROGRESS_EVERY_MS = 2000;
const GAPS_SHOWN = 10;

interface Options extends CommonOptions {
  out: string;
  survivorUrl?: string;
  compare: boolean;
  rehearse?: boolean;
}

export function register(program: Command): void {
  printingCommand(
    program,
    "recover <evidence-dir>",
    "turn evidence into lost rows, a replay script and a report; exit 0 complete, 2 incomplete",
  )
    .requiredOption("--out <dir>", "where to write rows.jsonl, replay.sql, summary.json and report.html")
    .option(
      "--survivor-url <url>",
      "compare with this server, as postgres://user@host:port or mysql://user@host:port; put the password in PGPASSWORD or MYSQL_PWD",
    )
    .option("--no-compare", "compare with no server, even if a config file is named")
    .option("--rehearse", "also try the replay on the survivor, and roll it back")
    .action(run);
}

async function run(dir: string, options: Options, command: Command): Promise<void> {
  // People name the incident's folder as often as the bundle in it.
  const bundleDir = existsSync(join(dir, "bundle")) ? join(dir, "bundle") : dir;
  const [{ readManifest }, { recoveryEngine }, { recover }] = await Promise.all([
    import("../../recovery/manifest.ts"),
    import("../../recovery/engines.ts"),
    import("../../recovery/recover.ts"),
  ]);
  const manifest = await readManifest(bundleDir);
  const configured = command.getOptionValueSource("config.file") !== "default";
  let survivor: Endpoint | undefined;
  if (options.compare && options.survivorUrl !== undefined) survivor = await survivorAt(options.survivorUrl, manifest);
  else if (options.compare && configured) survivor = await survivorInFleet(options, manifest);
  if (options.rehearse && !survivor)
    throw new UserError("--rehearse needs a survivor: give --survivor-url or --config.file");

  let shownAtMs = performance.now();
  const progress = (step: string, done: number, total: number) => {
    if (performance.now() - shownAtMs < PROGRESS_EVERY_MS) return;
    shownAtMs = performance.now();
    process.stderr.write(`${step}: ${Math.floor((100 * done) / Math.max(total, 1))}%\n`);
  };
  const job = { bundleDir, outDir: options.out, survivor, rehearse: options.rehearse };
  const summary = await recover(job, await recoveryEngine(manifest.engine), progress);
  printResult(options, summary, () => plain(describe(summary, options.out)));
  if (summary.rehearsal && "error" in summary.rehearsal) throw new UserError(summary.rehearsal.error);
  if (!summary.complete) process.exitCode = EXIT_INCOMPLETE;
}

async function survivorAt(url: string, manifest: Manifest): Promise<Endpoint> {
  const { engine, endpoint } = (await import("../admin-url.ts")).parseDatabaseUrl("--survivor-url", url);
  if (engine !== manifest.engine)
    throw new UserError(`--survivor-url: the evidence is from ${manifest.engine}, not ${engine}`);
  return endpoint;
}

/** The cluster's present leader, with the replay login or else the evidence login, which can read too. */
async function survivorInFleet(options: Options, { cluster, loser }: Manifest): Promise<Endpoint | undefined> {
  const [config, { withSurveyedFleet }, { leaderOf }, { endpointFor }] = await Promise.all([
    configOf(options),
    import("../../layout.ts"),
    import("../../core/standpoint.ts"),
    import("../../config/logins.ts"),
  ]);
  const found = await withSurveyedFleet(
    config,
    (fleet) => {
      const observed = fleet.get(cluster);
      const leader = observed && leaderOf(observed.snapshot());
      if (!leader) return `no leader of ${cluster} was found`;
      const { logins } = observed.settings;
      const login = logins.replay ?? logins.evidence;
      if (leader.name === loser)
        process.stderr.write(plain(`${loser} leads now: the comparison is right only if it was rewound since.\n`));
      return login ? endpointFor(leader.address, login, logins) : "the config has no replay login";
    },
    (name) => name === cluster,
  );
  if (typeof found !== "string") return found;
  process.stderr.write(plain(`The rows are not compared, as ${found}; --survivor-url names a server.\n`));
  return undefined;
}

function describe(summary: Summary, outDir: string): string {
  const { transactions, rows, gaps, gap_count, rehearsal, loser } = summary;
  const statuses = Object.entries(rows).filter(([status, count]) => status !== "total" && count > 0);
  const lines = [
    `Recovered ${counted(transactions.total, "transaction")} with ${counted(rows.total, "row")} from ${loser}.`,
    statuses.length > 0 && `Rows: ${statuses.map(([status, count]) => `${count} ${status}`).join(", ")}.`,
    summary.acknowledgement_unknown &&
      rows.total > 0 &&
      "Acknowledgement unknown: clients may never have heard of these commits.",
    rehearsal &&
      "applied" in rehearsal &&
      `Rehearsal, rolled back: ${rehearsal.applied} transactions went through, ${rehearsal.held} were held, ${rehearsal.untried} were not tried.`,
    rows.unchecked > 0 && "Unchecked rows were compared with no survivor: --survivor-url or --config.file names one.",
    summary.unguarded_rows > 0 &&
      "This bundle lists no foreign keys or sequences: run again with --survivor-url before replaying.",
    summary.complete ? "Complete." : `Incomplete, so more may be lost. ${counted(gap_count, "gap")}:`,
    ...gaps.slice(0, GAPS_SHOWN).map(({ kind, message }) => `  ${kind}: ${message}`),
    `Wrote rows.jsonl, replay.sql, summary.json and report.html to ${outDir}.`,
  ];
  return lines.filter(Boolean).join("\n");
}
