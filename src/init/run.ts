import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { dump } from "js-yaml";
import { auditFleet } from "../audit/audit-fleet.ts";
import { readConfigFile } from "../audit/files/read.ts";
import { withWaivers } from "../audit/finding.ts";
import type { InitOptions } from "../cli/commands/init.ts";
import { plain, printResult } from "../cli/output.ts";
import { renderFindings } from "../cli/render-findings.ts";
import { newSecret } from "../config/admin-token.ts";
import { loadConfig } from "../config/load.ts";
import { withSurveyedFleet } from "../layout.ts";
import { counted } from "../support/words.ts";
import { askForSource } from "./ask.ts";
import { draftConfig, type Source, sourceOf } from "./draft.ts";
import { snippetsFor } from "./snippets.ts";

const HEADER = `# Every key is described in docs/configuration.md.
# mode: observe changes nothing, approve has each fence wait for a person, and auto fences at once when it is certain.
`;

/** Writes a config unless there is one, and tries it. Running it again only tries. */
export async function init(file: string | undefined, options: InitOptions): Promise<void> {
  const configFile = options["config.file"];
  const written = options.force || !existsSync(configFile);
  if (written) write(configFile, file === undefined ? await askForSource() : sourceOf(readConfigFile(file)), options);
  const config = loadConfig(configFile);
  const { errors, clusters, findings } = await withSurveyedFleet(config, async (fleet) => ({
    errors: [...fleet.discoveryErrors].map(([name, error]) => `${name} cannot be read: ${error}`),
    clusters: fleet.clusters.map(({ name }) => name),
    findings: withWaivers(await auditFleet(fleet, config.audit, { concurrency: 16 }), [], 0),
  }));
  const missing = findings.filter(
    ({ check, severity }) => check.endsWith("-ready") && (severity === "critical" || severity === "warning"),
  );
  const ready = errors.length === 0 && clusters.length > 0 && missing.length === 0;
  const snippets = snippetsFor(config, resolve(dirname(configFile), "secrets/webhook.token"));

  const found =
    clusters.length > 0
      ? `Found ${counted(clusters.length, "cluster")}.`
      : "No cluster was found. Check the addresses and the namespace.";
  const next = ready
    ? "Every connection and permission works. Next: splitguard serve"
    : "Mend the above, then run splitguard init again to check.";
  printResult(options, { config: configFile, written, ready, clusters, errors, findings: missing, ...snippets }, () =>
    [
      plain(
        written
          ? `Wrote ${configFile} in ${options.mode} mode, and its secrets beside it.`
          : `${configFile} exists and was left as it is; --force replaces it.`,
      ),
      `# Merge into prometheus.yml\n${snippets.prometheus.trimEnd()}`,
      `# Merge into alertmanager.yml\n${snippets.alertmanager.trimEnd()}`,
      plain([...errors, found].join("\n")),
      renderFindings(missing),
      next,
    ]
      .filter(Boolean)
      .join("\n\n"),
  );
}

function write(configFile: string, source: Source, { mode }: InitOptions): void {
  const { config, secrets } = draftConfig(source, mode);
  mkdirSync(dirname(configFile), { recursive: true });
  for (const [name, found] of Object.entries(secrets)) {
    const path = resolve(dirname(configFile), name);
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    // A password that was made earlier may be in use on the databases.
    if (found !== undefined || !existsSync(path)) writeFileSync(path, `${found ?? newSecret()}\n`, { mode: 0o600 });
  }
  writeFileSync(configFile, HEADER + dump(config, { skipInvalid: true, lineWidth: -1 }));
}
