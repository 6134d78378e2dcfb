import type { ClusterReport, Member } from "../authorities/authority.ts";
import type { EngineName, NodeView, ServerSample } from "../core/snapshot.ts";

export const ROSTERS = "rosters";

/** A cluster's members as journalled, so that one is still probed after its key expired and splitguard restarted. */
export interface Roster {
  readonly engine: EngineName;
  /** The authority that lists the cluster, and its own name for it. */
  readonly authority?: { readonly name: string; readonly cluster: string };
  readonly nodes: readonly RosterEntry[];
}

export interface RosterEntry extends Pick<NodeView, "name" | "member" | "address" | "lastRole" | "standbyInTerm"> {
  readonly apiUrl?: string;
  /** Listed in the config. */
  readonly declared?: boolean;
  /** Its manager has listed it at some time. */
  readonly everListed?: boolean;
  /** Since when it is neither listed nor answering. */
  readonly missingSince?: string;
}

/**
 * Adds the members that the authority lists. When a member shows up at a new address, its old one is kept for as
 * long as a primary may be there. `answers` tells whether a server is at an address now.
 */
export function withMembers(
  entries: readonly RosterEntry[],
  members: readonly Member[],
  answers: (address: string) => boolean,
): readonly RosterEntry[] {
  let next = entries;
  for (const member of members) {
    const { name, address, apiUrl } = member;
    const known = next.find((entry) => isEntryOf(entry, member));
    if (known) {
      if (known.apiUrl !== apiUrl) next = next.map((entry) => (entry === known ? { ...known, apiUrl } : entry));
      continue;
    }
    const fresh = { name, member: name, address, apiUrl };
    const old = next.find((entry) => entry.name === name);
    const others = next.filter((entry) => entry !== old);
    if (!old) next = [...next, fresh];
    else if (answers(old.address)) next = [...next, { ...fresh, name: `${name}@${address}` }];
    else if (old.lastRole === "primary") next = [...others, fresh, { ...old, name: `${name}@${old.address}` }];
    else next = [...others, fresh];
  }
  return next;
}

/** The config's address for a member wins, as the manager's may not be reachable from here. */
export function isEntryOf(entry: RosterEntry, member: Member): boolean {
  return entry.member === member.name && (entry.declared === true || entry.address === member.address);
}

/** Makes the declared entries match the config, keeping what was learnt of those that stay. */
export function withDeclared(
  entries: readonly RosterEntry[],
  declared: Readonly<Record<string, string>>,
): RosterEntry[] {
  const stated = Object.entries(declared).map(([name, address]) => ({
    ...entries.find((entry) => entry.name === name && entry.address === address),
    name,
    member: name,
    address,
    declared: true,
  }));
  return [...stated, ...entries.filter((entry) => !entry.declared && !Object.hasOwn(declared, entry.name))];
}

/** What is remembered of a node, given the latest word from it and from the authority. The same object if no news. */
export function withNews(
  entry: RosterEntry,
  server: ServerSample | undefined,
  report: ClusterReport | undefined,
  now: string,
): RosterEntry {
  const trusted = report?.leadership.trust === "quorum" ? report.leadership : undefined;
  const listed = report?.members.find((member) => isEntryOf(entry, member));
  const leads = listed !== undefined && trusted?.holder === entry.member && !trusted.standbyCluster;
  const lastRole = server?.role ?? (listed?.stopped ? "stopped" : leads ? "primary" : entry.lastRole);
  const standbyNow = server?.role === "standby" && trusted !== undefined && server.sampledAtMs >= trusted.termSeenAtMs;
  const standbyInTerm = standbyNow ? trusted.term : entry.standbyInTerm;
  const missingSince = server || listed || entry.declared ? undefined : (entry.missingSince ?? (trusted && now));
  const everListed = listed ? true : entry.everListed;
  const same =
    everListed === entry.everListed &&
    lastRole === entry.lastRole &&
    standbyInTerm === entry.standbyInTerm &&
    missingSince === entry.missingSince;
  return same ? entry : { ...entry, lastRole, standbyInTerm, missingSince, everListed };
}
