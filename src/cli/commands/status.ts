import type { Command } from "commander";
import { UserError } from "../../support/errors.ts";
import { type CommonOptions, configOf, printingCommand } from "../command.ts";
import { plain, printResult } from "../output.ts";

const EXIT_CODES = { healthy: 0, warning: 1, "split-brain": 2, unknown: 3 };

export function register(program: Command): void {
  printingCommand(
    program,
    "status [clusters...]",
    "probe the fleet once; exit 0 healthy, 1 warning, 2 split-brain, 3 could not tell",
  )
    .action(status)
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_CODES.unknown));
}

async function status(names: string[], options: CommonOptions): Promise<void> {
  // Any failure from here on means that the fleet's state is not known.
  process.exitCode = EXIT_CODES.unknown;
  const [config, { withSurveyedFleet }, { fleetView }, { renderFleet }] = await Promise.all([
    configOf(options),
    import("../../layout.ts"),
    import("../../http/views.ts"),
    import("../render-fleet.ts"),
  ]);
  const { clusters, errors, blind } = await withSurveyedFleet(
    config,
    (fleet) => ({
      clusters: fleetView(names.length > 0 ? names.map((name) => fleet.find(name)) : fleet.clusters),
      errors: [...fleet.discoveryErrors].map(([name, error]) => `${name}: ${error}`),
      // With an authority unread, whole clusters may be missing from the list.
      blind: [...fleet.discoveryErrors.keys()].some(
        (name) => !fleet.clusters.some(({ link }) => link?.authority.name === name),
      ),
    }),
    (cluster) => names.length === 0 || names.includes(cluster),
  );
  if (clusters.length === 0 && !options.json)
    throw new UserError(errors.join("\n") || "no cluster was found; check the store's namespace");
  const worst = clusters[0]?.health ?? "unknown";
  const health = blind && worst !== "split-brain" ? "unknown" : worst;
  printResult(options, { health, errors, clusters }, () => [...errors.map(plain), renderFleet(clusters)].join("\n\n"));
  process.exitCode = EXIT_CODES[health];
}
