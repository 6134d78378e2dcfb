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
  const watchdogFailed = typeof answer === "object" && answer.watchdogFailed;
  const maxLag = keys.config.maximum_lag_on_failover;
  return {
    registered: member !== undefined,
    agent: typeof answer === "string" ? answer : answer.primary ? "primary" : "other",
    barredBy: member && (watchdogFailed ? "its required watchdog failed" : barOf(member, keys)),
    timeline: member?.timeline,
    minPositionBytes: keys.optime === undefined ? undefined : keys.optime - maxLag,
  };
}

/** Patroni 3.2 brought failover_priority, and the silent correction of lease timings. */
export function knowsPriority({ agentVersion = "" }: Pick<Member, "agentVersion">): boolean {
  return !/^([12]\.|3\.[01]\.)/.test(agentVersion);
}

function barOf(
  { name, tags = {}, agentVersion }: Member,
  { config, syncMembers, failsafe }: ScopeKeys,
): string | undefined {
  if (tags.nofailover) return "it is tagged nofailover";
  if (knowsPriority({ agentVersion }) && tags.nofailover === undefined && Number(tags.failover_priority ?? 1) <= 0) {
    return "its failover_priority is not above 0";
  }
  if (config.synchronous_mode && syncMembers && !syncMembers.includes(name.toLowerCase())) {
    return "it is not a synchronous standby";
  }
  if (config.failsafe_mode && failsafe && !(name in failsafe)) return "it is not in the failsafe key";
  return undefined;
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
