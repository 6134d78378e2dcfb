import { candidatesOf } from "../core/candidates.ts";
import { termOf } from "../core/decide.ts";
import { assess } from "../core/health.ts";
import { pictureOf } from "../core/picture.ts";
import type { NodeView, Snapshot } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import { watchersOf } from "../routers/feature.ts";
import { rightfulPrimary } from "../routers/judge.ts";
import type { Runtime } from "../runtime.ts";
import { splitAddress } from "../support/address.ts";
import { UserError } from "../support/errors.ts";
import { fillPlaceholders } from "../support/placeholders.ts";
import { type DrillSettings, openingOf } from "./config.ts";
import { Probe } from "./probe.ts";
import { drillsIn, isUnfinished, type Kind } from "./record.ts";

/** A drill that may go ahead. */
export interface Scenario {
  readonly kind: Kind;
  readonly settings: DrillSettings;
  readonly cluster: ObservedCluster;
  readonly snapshot: Snapshot;
  readonly primary: NodeView;
  readonly through: string;
  readonly inject: string[];
  readonly undo?: string[];
  readonly values: Record<string, string>;
}

const refusal = (reason: string) => new UserError(`no drill: ${reason}`, 409);

export const routesFor = (runtime: Runtime, cluster: string) =>
  watchersOf(runtime).flatMap(({ routes }) => routes.filter((route) => route.cluster === cluster));

/** Changes nothing. Throws unless the cluster is open to this drill and could bear it now. */
export async function preflight(runtime: Runtime, kind: Kind, name: string): Promise<Scenario> {
  const { drills: settings } = runtime.config;
  const opening = openingOf(settings, name);
  if (!settings || !opening) throw new UserError(`${name} is not open to drills; list it under drills.clusters`, 403);
  if (!opening.kinds.includes(kind)) throw new UserError(`${name} is not open to ${kind} drills`, 403);
  const fault = settings.faults[kind];
  if (!fault) throw new UserError(`drills.faults.${kind} is not configured`);
  const other = drillsIn(runtime.journal).find(isUnfinished);
  if (other)
    throw refusal(`the drill ${other.id} on ${other.cluster} ${other.ended_at ? "is not undone" : "is running"}`);
  const cluster = runtime.fleet.find(name);
  if (!cluster.link) throw refusal(`${name} has no manager that could fail it over`);
  const { monitor, fencer, evidence, replay } = cluster.settings.logins;
  if ([monitor, fencer, evidence, replay].some((login) => login?.user === settings.login.user))
    throw refusal("drills.login must be an ordinary login, as splitguard's own get past a fence");

  await Promise.all([cluster.sampleAll(), cluster.link?.authority.askAgents(cluster.link.cluster)]);
  const snapshot = await cluster.look();
  const primary = rightfulPrimary(snapshot);
  const picture = pictureOf(snapshot);
  const [candidate] = candidatesOf(picture).sort((a, b) => (a.lag?.bytes ?? 0) - (b.lag?.bytes ?? 0));
  const objection = objectionTo(runtime, snapshot);
  if (objection || !primary || !candidate)
    throw refusal(objection ?? `${name} needs a primary and a standby to promote`);
  await new Probe(cluster, settings, runtime.clock).check(opening.through, primary, picture.members);

  const { host, port } = splitAddress(primary.address);
  const values = {
    cluster: cluster.link.cluster,
    node: primary.member,
    host,
    port: String(port),
    candidate: candidate.member,
  };
  const scenario = { kind, settings, cluster, snapshot, primary, through: opening.through, ...fault, values };
  // A name that cannot stand in the undo must stop the drill before its fault.
  try {
    previewOf(scenario);
  } catch (error) {
    throw refusal((error as Error).message);
  }
  return scenario;
}

export function objectionTo(runtime: Runtime, snapshot: Snapshot): string | undefined {
  const { cluster } = snapshot;
  const { health, verdict, warnings } = assess(snapshot);
  if (health !== "healthy") return `${cluster} is not healthy: ${warnings.join("; ") || verdict.summary}`;
  const hold = runtime.holds.covering(cluster)?.reason ?? snapshot.leadership?.hold;
  if (hold !== undefined) return `${cluster} is on hold: ${hold}`;
  const wrong = routesFor(runtime, cluster).find(
    ({ misrouted, reaches_primary }) => misrouted || reaches_primary === false,
  );
  return wrong && `the route ${wrong.route} does not lead to the primary alone`;
}

export function previewOf({ snapshot, primary, through, inject, undo, values, cluster }: Scenario) {
  return {
    term: termOf(snapshot),
    node: primary.name,
    mode: cluster.settings.mode,
    through,
    inject: fillPlaceholders(inject, values),
    undo: undo && fillPlaceholders(undo, values),
  };
}

export type DrillPreview = ReturnType<typeof previewOf>;
