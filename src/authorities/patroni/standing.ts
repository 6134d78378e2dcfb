import type { Leadership, Standing } from "../../core/snapshot.ts";
import type { Member } from "../authority.ts";
import type { ScopeKeys } from "./keys.ts";

/** What an agent said on /patroni. */
export interface AgentAnswer {
  readonly primary: boolean;
  readonly failsafeActive: boolean;
  readonly watchdogFailed: boolean;
}

/** Recent answers by member name. `silent` agents were asked and did not answer; the rest are missing. */
export type AgentAnswers = ReadonlyMap<string, AgentAnswer | "silent">;

export function standingOf(name: string, keys: ScopeKeys, agents: AgentAnswers): Standing {
  const member = keys.members.find((candidate) => candidate.name === name);
  const answer = agents.get(name) ?? "unasked";
  const maxLag = keys.config.maximum_lag_on_failover;
  return {
    registered: member !== undefined,
    agent: typeof answer === "string" ? answer : answer.primary ? "primary" : "other",
    barredBy: member && (ownBarOf(member, agents) ?? syncBarOf(member, keys, agents) ?? clusterBarOf(member, keys)),
    timeline: member?.timeline,
    minPositionBytes: keys.optime === undefined ? undefined : keys.optime - maxLag,
  };
}

/** Patroni 3.2 brought failover_priority, and the silent correction of lease timings. */
export function knowsPriority({ agentVersion = "" }: Pick<Member, "agentVersion">): boolean {
  return !/^([12]\.|3\.[01]\.)/.test(agentVersion);
}

/** These also keep a member from vouching for another. */
function ownBarOf(member: Member, agents: AgentAnswers): string | undefined {
  const { name, tags = {} } = member;
  const answer = agents.get(name);
  if (typeof answer === "object" && answer.watchdogFailed) return "its required watchdog failed";
  if (tags.nofailover) return "it is tagged nofailover";
  const overridden = tags.nofailover !== undefined && tags.nofailover !== null;
  return !overridden && Number(tags.failover_priority ?? 1) <= 0 && knowsPriority(member)
    ? "its failover_priority is not above 0"
    : undefined;
}

function syncBarOf({ name }: Member, keys: ScopeKeys, agents: AgentAnswers): string | undefined {
  const { config, members, syncMembers, syncQuorum } = keys;
  if (!config.synchronous_mode || !syncMembers) return undefined;
  const isSync = (member: string) => syncMembers.includes(member.toLowerCase());
  if (syncQuorum === undefined) return isSync(name) ? undefined : "it is not a synchronous standby";
  if (name.toLowerCase() === syncMembers[0]) return undefined;
  // Any member may win under quorum commit, if enough of the listed ones answer it. The leader to be replaced will not.
  const voters = members.filter(
    (other) =>
      other.name !== name && other.name !== keys.leader?.name && isSync(other.name) && !ownBarOf(other, agents),
  );
  const needed = syncQuorum + Number(!isSync(name));
  return voters.length >= needed ? undefined : "too few synchronous standbys are left to vouch for it";
}

function clusterBarOf({ name, timeline }: Member, keys: ScopeKeys): string | undefined {
  const { config, failsafe = {} } = keys;
  const listed = Object.keys(failsafe);
  if (config.failsafe_mode && listed.length > 0 && !listed.includes(name)) return "it is not in the failsafe key";
  const behind = config.check_timeline && timeline !== undefined && timeline < (keys.timeline ?? 0);
  return behind ? "it is on an earlier timeline, and check_timeline is on" : undefined;
}

/** A primary in failsafe mode keeps running only while every other member acknowledges it, and they then say so. */
export function failsafeOf(keys: ScopeKeys, agents: AgentAnswers): Leadership["failsafe"] {
  if (!keys.config.failsafe_mode) return "off";
  const answers = Object.keys(keys.failsafe ?? {}).map((name) => ({ name, answer: agents.get(name) }));
  if (answers.some(({ answer }) => typeof answer === "object" && answer.failsafeActive)) return "active";
  // The one member that may stay silent is the primary whose lease is in question: the one that is no longer listed.
  const unheard = answers.filter(({ answer }) => typeof answer !== "object");
  const listed = (name: string) => keys.members.some((member) => member.name === name);
  return unheard.length <= 1 && !unheard.some(({ name }) => listed(name)) ? "idle" : "unknown";
}
