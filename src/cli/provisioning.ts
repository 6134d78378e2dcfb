import pLimit from "p-limit";
import { clusterEntry, declaredClusters, enginesInUse, settingsFor } from "../config/clusters.ts";
import { tlsOptions } from "../config/fields.ts";
import type { Endpoint, Logins } from "../config/logins.ts";
import type { Config } from "../config/schema.ts";
import { pictureOf } from "../core/picture.ts";
import type { EngineName } from "../core/snapshot.ts";
import { loadEngine } from "../engines/load.ts";
import { withSurveyedFleet } from "../layout.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import { joinAddress, splitAddress } from "../support/address.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { DEFAULTS, parseDatabaseUrl } from "./admin-url.ts";
import type { ProvisionOptions } from "./commands/provision.ts";
import { plain, print, printResult } from "./output.ts";

type Verb = "provision" | "deprovision";

/** One primary to work on. With no manager to name it, each node is tried until one is no standby. */
interface Job {
  cluster?: string;
  addresses: string[];
  logins: Logins;
  refusal?: string;
}

export async function run(verb: Verb, config: Config, options: ProvisionOptions): Promise<void> {
  // Where the primaries are found, the URL gives only the user, and the engine's usual superuser will do.
  const [engine, another] = options.all || options.cluster !== undefined ? enginesInUse(config) : [];
  const url = options.adminUrl ?? (engine && !another ? `${engine}://` : undefined);
  const admin = url === undefined ? undefined : parseDatabaseUrl("--admin-url", url);
  if (options.print) {
    const named = options.cluster === undefined ? undefined : clusterEntry(config, options.cluster)?.engine;
    const chosen = admin?.engine ?? named;
    for (const engine of chosen ? [chosen] : enginesInUse(config)) {
      print((await loadEngine(engine)).provisioner.script(settingsFor(config, options.cluster ?? "", engine).logins));
    }
    return;
  }
  if (!admin)
    throw new UserError(
      `${verb} needs --all, --cluster NAME or --admin-url URL, and the URL where the fleet has both engines`,
    );
  const { provisioner } = await loadEngine(admin.engine);
  const results = await pLimit(8).map(
    await jobsFor(verb, config, admin, options),
    async ({ cluster, addresses, logins, refusal }) => {
      const errors = refusal ? [refusal] : [];
      for (const address of refusal ? [] : addresses) {
        const socket = address.startsWith("/");
        const tls = socket ? undefined : logins.tls ? tlsOptions(logins.tls) : admin.endpoint.tls;
        try {
          if (!logins.monitor) throw new UserError(`the config has no ${admin.engine}.monitor login`);
          await provisioner[verb]({ ...admin.endpoint, ...splitAddress(address), tls }, logins);
          return { cluster, address };
        } catch (error) {
          errors.push(`${address}: ${messageOf(error)}`);
        }
      }
      return { cluster, error: errors.join("; ") || "no primary is known" };
    },
  );
  const lines = results.map(({ cluster, address, error }) =>
    plain(`${cluster ? `${cluster}: ` : ""}${error ?? `${verb}ed ${address}`}`),
  );
  if (admin.endpoint.password === undefined && results.some(({ error }) => error && /password/.test(error)))
    lines.push(`Put the password of ${admin.endpoint.user} in ${DEFAULTS[admin.engine].passwordVariable}.`);
  if (results.length === 1 && results[0]?.error && !options.json) throw new UserError(lines.join("\n"));
  printResult(options, results, () => lines.join("\n"));
  if (results.some(({ error }) => error)) process.exitCode = 1;
}

async function jobsFor(
  verb: Verb,
  config: Config,
  { engine, endpoint }: { engine: EngineName; endpoint: Endpoint },
  options: ProvisionOptions,
): Promise<Job[]> {
  const address = joinAddress(endpoint);
  const wide = options.all || options.cluster !== undefined;
  const ownLogins = config.clusters.some((entry) => entry[engine]);
  const alone = {
    addresses: [address],
    logins:
      declaredClusters(config).find(({ nodes }) => Object.values(nodes).includes(address))?.logins ??
      settingsFor(config, "", engine).logins,
  };
  if (!wide && !ownLogins && verb === "provision") return [alone];
  return withSurveyedFleet(config, (fleet) => {
    const clusters =
      options.cluster === undefined
        ? fleet.clusters.filter(({ settings }) => settings.engine === engine)
        : [fleet.find(options.cluster)];
    if (wide && fleet.discoveryErrors.size > 0) throw new UserError([...fleet.discoveryErrors.values()].join("\n"));
    if (wide && clusters.length === 0) throw new UserError(`no ${engine} cluster was found`);
    if (wide) return clusters.map((cluster) => jobFor(verb, cluster));
    const own = clusters.find((cluster) => cluster.snapshot().nodes.some((node) => node.address === address));
    return [own ? { ...jobFor(verb, own), addresses: [address] } : alone];
  });
}

function jobFor(verb: Verb, cluster: ObservedCluster): Job {
  const snapshot = cluster.snapshot();
  const { leadership, nodes } = snapshot;
  const { members, unseen } = pictureOf(snapshot);
  const fenced = members.find(({ server }) => server.fence);
  const blocker = fenced
    ? `${fenced.name} is fenced`
    : members.length > 0 && unseen[0] && `${unseen[0].name} does not answer, and may be fenced`;
  return {
    cluster: cluster.name,
    addresses: nodes.filter(({ member }) => !leadership || member === leadership.holder).map((node) => node.address),
    logins: cluster.settings.logins,
    refusal:
      verb === "deprovision" && blocker ? `${blocker}; without its login, that fence could not be lifted` : undefined,
  };
}
