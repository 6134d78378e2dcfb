import { clusterEntry, enginesInUse, settingsFor } from "../config/clusters.ts";
import type { Config } from "../config/schema.ts";
import type { Engine } from "../engines/engine.ts";
import { layoutOf, withSurveyedFleet } from "../layout.ts";
import { Target } from "../playbooks/target.ts";
import { systemClock } from "../support/clock.ts";
import { UserError } from "../support/errors.ts";

/** Lifts a SQL fence from its marker alone. Resolves with whether there was one. */
export async function unfenceDirectly(
  config: Config,
  cluster: string,
  node: string,
  address?: string,
): Promise<boolean> {
  const found = address ? { engine: await engineOf(config, cluster), address } : await locate(config, cluster, node);
  const target = new Target(found.engine, systemClock);
  try {
    const grip = await target.lock([found.address]);
    if (!grip) throw new UserError(`cannot log in to ${node} at ${found.address}: ${target.error}`);
    await grip.session.lift();
    return grip.inspection.fence !== undefined;
  } finally {
    target.close();
  }
}

async function engineOf(config: Config, cluster: string): Promise<Engine> {
  const inUse = enginesInUse(config);
  const engine = clusterEntry(config, cluster)?.engine ?? (inUse.length === 1 ? inUse[0] : undefined);
  if (!engine)
    throw new UserError(
      `list ${cluster} under clusters with its engine, so that --address is known to be PostgreSQL or MySQL`,
    );
  return (await layoutOf(config)).engineFor(settingsFor(config, cluster, engine));
}

function locate(config: Config, name: string, node: string): Promise<{ engine: Engine; address: string }> {
  return withSurveyedFleet(
    config,
    (fleet) => {
      const cluster = fleet.get(name);
      const address = cluster?.snapshot().nodes.find((candidate) => candidate.name === node)?.address;
      if (!cluster || !address) throw new UserError(`no node ${node} is known in ${name}; give its --address`);
      return { engine: cluster.engine, address };
    },
    (cluster) => cluster === name,
  );
}
