import pLimit from "p-limit";
import type { Authority } from "../authorities/authority.ts";
import { knowsPriority } from "../authorities/patroni/standing.ts";
import { candidacyOf } from "../core/candidates.ts";
import { type Picture, pictureOf } from "../core/picture.ts";
import type { NodeView } from "../core/snapshot.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Fleet } from "../observe/fleet.ts";
import { splitAddress } from "../support/address.ts";
import { auditFiles } from "./audit-files.ts";
import { leaseForZone, leaseInForce, leaseTiming, timingOf } from "./checks/lease.ts";
import { mysqlChecks } from "./checks/mysql.ts";
import { dynamicChecks, failoverTags, localChecks } from "./checks/patroni.ts";
import { proxyBypass } from "./checks/proxies.ts";
import { evidenceRetained, readiness } from "./checks/readiness.ts";
import { type Place, storePlacement, storeZones, voterChecks, witness } from "./checks/store.ts";
import { patroniVersion } from "./checks/version.ts";
import type { AuditSettings } from "./config.ts";
import { textOf } from "./files/patroni.ts";
import { type ConfigFile, readConfigFile } from "./files/read.ts";
import { type Finding, finding } from "./finding.ts";
import { inspectNode, type NodeInspection } from "./live/inspection.ts";

export interface AuditOptions {
  /** How many nodes are logged in to at once. */
  readonly concurrency: number;
  pausedForMs?(cluster: string): number;
}

interface Shard {
  readonly cluster: ObservedCluster;
  readonly picture: Picture;
  readonly nodes: readonly (Place & { view: NodeView; inspection?: NodeInspection })[];
  readonly primaryZone?: string;
}

/** Judges what the fleet has last seen, after trying each login on each node. */
export async function auditFleet(
  fleet: Fleet,
  settings: AuditSettings,
  { concurrency, pausedForMs }: AuditOptions,
): Promise<Finding[]> {
  const files = settings.files.map(readConfigFile);
  const zones = new Map(
    Object.entries(settings.zones).flatMap(([zone, names]) => names.map((name) => [name, zone] as const)),
  );
  const zoneOf = (names: readonly string[]) => names.map((name) => zones.get(name)).find(Boolean);
  const shards = await pLimit(concurrency).map(fleet.clusters, (cluster) => examine(cluster, zoneOf));

  const findings = fleet.authorities.flatMap((authority) => {
    const own = shards.filter(({ cluster }) => cluster.link?.authority === authority);
    const voters = authority
      .voters()
      .filter(({ learner }) => !learner)
      .map(({ name, urls }): Place => {
        const hosts = urls.map((url) => (URL.canParse(url) ? new URL(url).hostname : url));
        return { name, hosts, zone: zoneOf([name, ...hosts]) };
      });
    const perZone = new Map<string | undefined, number>();
    for (const { primaryZone } of own) perZone.set(primaryZone, (perZone.get(primaryZone) ?? 0) + 1);
    return [
      ...voterChecks(authority.name, voters.length, false),
      storePlacement(
        authority.name,
        voters,
        own.flatMap(({ nodes }) => nodes),
      ),
      storeZones(authority.name, voters, new Set(perZone.keys())),
      ...unseenOrchestrator(authority, files),
      ...own.flatMap((shard) => [
        voters.length > 0
          ? witness(shard.cluster.name, shard.nodes, voters)
          : finding("witness", shard.cluster.name, {}),
        ...(authority.engine === "postgres"
          ? patroniChecks(shard, files, perZone.get(shard.primaryZone) ?? 1, pausedForMs)
          : []),
      ]),
    ];
  });
  const unmanaged = shards
    .filter(({ cluster }) => !cluster.link)
    .map(({ cluster, nodes }) => witness(cluster.name, nodes, []));
  const limits = shards.flatMap(({ nodes }) =>
    nodes.flatMap(({ inspection }) => inspection?.postgres?.connections ?? []),
  );
  const lowest = limits.length > 0 ? limits.reduce((a, b) => Math.min(a, b)) : undefined;
  // What the live fleet shows outranks what a file said at bootstrap.
  const fromFiles = auditFiles(
    files.filter(({ kind }) => kind !== "patroni"),
    lowest,
  );
  return [...findings, ...unmanaged, ...shards.flatMap((shard) => nodeChecks(shard, settings)), ...fromFiles];
}

async function examine(
  cluster: ObservedCluster,
  zoneOf: (names: readonly string[]) => string | undefined,
): Promise<Shard> {
  const picture = pictureOf(cluster.snapshot());
  const nodes: Shard["nodes"][number][] = [];
  for (const view of [...picture.members, ...picture.unseen]) {
    const { host } = splitAddress(view.address);
    const tagged = textOf(cluster.report?.members.find(({ name }) => name === view.member)?.tags?.zone);
    const inspection = view.server && (await inspectNode(cluster, view));
    nodes.push({ name: view.name, hosts: [host], zone: zoneOf([view.name, host]) ?? tagged, view, inspection });
  }
  return {
    cluster,
    picture,
    nodes,
    primaryZone: nodes.find(({ view }) => view.member === picture.snapshot.leadership?.holder)?.zone,
  };
}

function unseenOrchestrator({ name, engine }: Authority, files: readonly ConfigFile[]): Finding[] {
  if (engine !== "mysql" || files.some(({ kind }) => kind === "orchestrator")) return [];
  const checks = [
    "orchestrator-cooldown",
    "orchestrator-filters",
    "orchestrator-cross-datacenter",
    "orchestrator-sql-thread",
    "fencing-hook",
  ] as const;
  return checks.map((check) =>
    finding(check, name, {}, [
      "unknown",
      "orchestrator's API does not show this setting.",
      "List a copy of its JSON under audit.files.",
    ]),
  );
}

function patroniChecks(
  { cluster, picture, primaryZone }: Shard,
  files: readonly ConfigFile[],
  inZone: number,
  pausedForMs: AuditOptions["pausedForMs"],
): Finding[] {
  const { name, report } = cluster;
  if (report?.leadership.trust !== "quorum") {
    return [
      finding("lease-timing", name, {}, [
        "unknown",
        `Its configuration cannot be read: ${report?.leadership.doubt ?? "the store has not answered"}.`,
      ]),
    ];
  }
  const { settings: dynamic = {}, members, leadership } = report;
  const holder = members.find((member) => member.name === leadership.holder);
  const ttl = leadership.lease?.ttlSeconds;
  const candidacies = picture.snapshot.nodes
    .filter(({ member }) => member !== leadership.holder)
    .map((node) => ({ node: node.name, ...candidacyOf(node, picture) }));
  const reasons = candidacies.map(({ node, reason }) => `${node}: ${reason}`).join("; ") || "there is no standby";
  // A file with no scope stands for every cluster, as when the scope comes from the environment.
  const own = files
    .filter((file) => file.kind === "patroni")
    .filter(({ scope }) => scope === undefined || `${name}/`.startsWith(`${scope}/`));
  return [
    leaseTiming(name, dynamic),
    leaseInForce(name, dynamic, holder !== undefined && knowsPriority(holder), ttl),
    leaseForZone(name, ttl ?? timingOf(dynamic).ttl, primaryZone, inZone),
    ...dynamicChecks(name, dynamic, pausedForMs?.(name)),
    ...(own.length > 0
      ? own.flatMap((file) => localChecks(`${name}/${file.name ?? file.path}`, dynamic, file.document))
      : localChecks(name, dynamic, undefined)),
    failoverTags(name, members),
    finding(
      "failover-candidate",
      name,
      { candidates: candidacies },
      candidacies.some(({ answer }) => answer === "yes") && ["ok", "A standby can be promoted now."],
      candidacies.some(({ answer }) => answer === "unknown") && [
        "unknown",
        `No standby is known to be promotable (${reasons}).`,
        "Let splitguard reach each standby and its Patroni.",
      ],
      [
        "critical",
        `No standby can be promoted (${reasons}).`,
        "Add a standby, remove its tag, or bring it within maximum_lag_on_failover.",
      ],
    ),
    patroniVersion(name, members),
  ];
}

function nodeChecks({ cluster, nodes, picture }: Shard, { proxies }: AuditSettings): Finding[] {
  const { name, engine, logins } = cluster.settings;
  const users = {
    monitor: logins.monitor?.user,
    fencer: logins.fencer?.user,
    evidence: logins.evidence?.user,
    replay: logins.replay?.user,
  };
  const primary = nodes.find(({ view }) => view === (picture.holder ?? picture.writers[0]));
  return [
    proxyBypass(name, primary?.inspection?.clients, proxies),
    ...nodes.flatMap(({ view, inspection }) => {
      const subject = `${name}/${view.name}`;
      const byEngine =
        engine === "postgres"
          ? [evidenceRetained(subject, inspection?.postgres)]
          : mysqlChecks(subject, inspection?.mysql ?? {});
      // Only a source waits for replicas.
      const relevant = byEngine.filter(({ check }) => check !== "mysql-semi-sync" || view.server?.role !== "standby");
      return [...readiness(subject, view, inspection, users), ...relevant];
    }),
  ];
}
