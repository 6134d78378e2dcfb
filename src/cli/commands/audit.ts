import { type Command, Option } from "commander";
import { SEVERITIES, type Severity, withWaivers } from "../../audit/finding.ts";
import { type CommonOptions, configOf, printingCommand } from "../command.ts";
import { printResult } from "../output.ts";
import { renderFindings, renderTotals } from "../render-findings.ts";

const EXIT_CODES = { ok: 0, warning: 1, critical: 2, unknown: 3 };
const CONCURRENCY = 16;

type Options = CommonOptions & { all?: boolean; failOn: Severity };

export function register(program: Command): void {
  printingCommand(
    program,
    "audit [files...]",
    "can split-brain happen here? Exit 0 no finding, 1 warning, 2 critical, 3 could not tell",
  )
    .option("--all", "also print the checks that pass")
    .addOption(
      new Option("--fail-on <severity>", "exit 0 unless a finding is at least this bad")
        .choices(SEVERITIES.slice(0, 3))
        .default("unknown"),
    )
    .action(audit);
}

async function audit(files: string[], options: Options, command: Command): Promise<void> {
  process.exitCode = EXIT_CODES.unknown;
  // Files alone need no config. One that is named still brings its waivers.
  const config =
    files.length > 0 && command.getOptionValueSource("config.file") === "default" ? undefined : await configOf(options);
  const found = async () => {
    if (!config || files.length > 0) {
      const [{ auditFiles }, { readConfigFile }] = await Promise.all([
        import("../../audit/audit-files.ts"),
        import("../../audit/files/read.ts"),
      ]);
      return auditFiles(files.map(readConfigFile));
    }
    const [{ withSurveyedFleet }, { auditFleet }] = await Promise.all([
      import("../../layout.ts"),
      import("../../audit/audit-fleet.ts"),
    ]);
    return withSurveyedFleet(config, (fleet) => auditFleet(fleet, config.audit, { concurrency: CONCURRENCY }));
  };
  const findings = withWaivers(await found(), config?.audit.waivers ?? [], Date.now());
  const shown = findings.filter(({ severity }) => options.all || severity !== "ok");
  printResult(options, { findings }, () =>
    [renderFindings(shown), renderTotals(findings)].filter(Boolean).join("\n\n"),
  );
  const worst = findings.find(({ waived }) => !waived)?.severity ?? "ok";
  process.exitCode = SEVERITIES.indexOf(worst) <= SEVERITIES.indexOf(options.failOn) ? EXIT_CODES[worst] : 0;
}
