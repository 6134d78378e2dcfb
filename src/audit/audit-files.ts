import { splitAddress } from "../support/address.ts";
import { mysqlFileChecks, orchestratorChecks } from "./checks/mysql.ts";
import { failoverTags, patroniFileChecks } from "./checks/patroni.ts";
import { haproxyChecks, pgbouncerPools } from "./checks/proxies.ts";
import { type Place, storePlacement, voterChecks, witness } from "./checks/store.ts";
import { type PatroniFile, postgresqlOf, sectionOf, textOf } from "./files/patroni.ts";
import type { ConfigFile } from "./files/read.ts";
import type { Finding } from "./finding.ts";

/** Each file by itself, and then what Patroni's files show together. `connections` is the live fleet's lowest limit. */
export function auditFiles(files: readonly ConfigFile[], connections?: number): Finding[] {
  const patroni = files.filter((file) => file.kind === "patroni");
  const limit = connections ?? (patroni.length > 0 ? Math.min(...patroni.map(connectionsOf)) : undefined);
  const single = files.flatMap((file) => {
    switch (file.kind) {
      case "patroni":
        return [...patroniFileChecks(file), ...storeChecks(file, patroni)];
      case "orchestrator":
        return orchestratorChecks(file.path, file.settings);
      case "haproxy":
        return haproxyChecks(file.path, file.backends);
      case "pgbouncer":
        return pgbouncerPools(file.path, file.settings, file.databases, limit);
      default:
        return mysqlFileChecks(file.path, file.options);
    }
  });
  const scopes = [...new Set(patroni.flatMap(({ scope }) => scope ?? []))];
  return [
    ...single,
    ...scopes.flatMap((scope) =>
      scopeChecks(
        scope,
        patroni.filter((file) => file.scope === scope),
      ),
    ),
  ];
}

/** Patroni takes max_connections from the dynamic configuration only. */
function connectionsOf({ dynamic, document }: PatroniFile): number {
  const reserved = postgresqlOf(dynamic, document).parameters.superuser_reserved_connections;
  return Number(postgresqlOf(dynamic).parameters.max_connections ?? 100) - Number(reserved ?? 3);
}

function nodeOf({ path, document }: PatroniFile): Place {
  const { connect_address, listen } = sectionOf(document.postgresql);
  const address = textOf(connect_address ?? listen);
  return {
    name: path,
    hosts: address ? (address.includes(":") ? splitAddress(address).host : address).split(",") : [],
  };
}

/** A Consul agent, or a proxy, stands for voters that the file does not name. */
function votersOf({ store }: PatroniFile): Place[] {
  const namesVoters = store?.kind !== "consul" && store?.section.proxy === undefined;
  return (namesVoters ? (store?.urls ?? []) : []).map((url) => ({
    name: new URL(url).host,
    hosts: [new URL(url).hostname],
  }));
}

function storeChecks(file: PatroniFile, all: readonly PatroniFile[]): Finding[] {
  const voters = votersOf(file);
  const nodes = all.map(nodeOf).filter(({ hosts }) => hosts.length > 0);
  // Whatever Patroni reaches on loopback runs on its own host.
  const ownHost = { name: file.path, hosts: ["127.0.0.1"] };
  return [...voterChecks(file.path, voters.length, true), storePlacement(file.path, voters, [...nodes, ownHost])];
}

/** One file says nothing of the other nodes. */
function scopeChecks(scope: string, files: readonly PatroniFile[]): Finding[] {
  const [first] = files;
  if (!first || files.length < 2) return [];
  const voters = votersOf(first);
  return [
    failoverTags(
      scope,
      files.map(({ name, path, document }) => ({ name: name ?? path, tags: sectionOf(document.tags) })),
    ),
    ...(voters.length > 0 ? [witness(scope, files.map(nodeOf), voters)] : []),
  ];
}
