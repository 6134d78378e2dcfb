import type { Plan } from "./incident.ts";
import type { ReconcileKind } from "./reconciliation.ts";
import { type Facts, nothingDiverged } from "./standpoint.ts";

/** Why this kind of plan cannot be offered or run now, if it cannot. */
export function obstacleTo(kind: ReconcileKind, facts: Facts): string | undefined {
  const { incident, record, node, leader, mode } = facts;
  const name = incident.node;
  if (mode === "observe") return "the mode is observe, which changes nothing";
  if (!leader) return "quorum: no node leads beyond doubt";
  if (!facts.local) return `the evidence is on the disk of instance ${record.instance}`;
  if (kind === "replay") {
    if (!facts.can.replay) return "no replay login is configured";
    if (leader.name === name && !record.rejoined_at) return `${name} leads, and may still have its own writes`;
    if (record.led_unseen) return `${name} was promoted without being seen to rewind, so it may have kept its writes`;
    if (record.recovery_dir !== undefined) return undefined;
    return record.lost?.transactions === 0 && record.gaps.length === 0
      ? "nothing was lost"
      : "no lost rows have been recovered";
  }
  if (record.rejoined_at) return `${name} has rejoined`;
  if (leader.name === name) return `not-the-leader: ${name} leads`;
  if (facts.can.copy && !(record.evidence === "verified" && record.final)) {
    const cause = record.evidence !== "verified" && record.error ? ` (${record.error})` : "";
    return `evidence-first: there is no verified, final copy of ${name}'s log${cause}`;
  }
  if (kind === "release") {
    if (!facts.fenced) return `${name} is not fenced`;
    if (mustFollow(facts)) return undefined;
    return node?.server?.role === "standby" ? undefined : `${name} is not in recovery, so it would accept writes again`;
  }
  if (!facts.can.copy) return "evidence-first: no evidence login is configured";
  if (mayHoldNewerCommits(facts)) {
    return `evidence-first: ${name} may have led, or followed a former leader, since its log was copied, so it may hold commits that ${leader.name} lacks. Back up its data directory, then rebuild it outside splitguard`;
  }
  if (!facts.rebuilder) return "no manager can rebuild this node, and recovery.rebuild_command is not set";
  const agentGone = facts.rebuilder === "manager" && !node?.standing?.registered;
  return agentGone ? (agentAdvice(facts) ?? `the agent on ${name} is not running`) : undefined;
}

/** Between two looks it can be promoted, or rejoin and then be the last to have what a second failover lost. */
function mayHoldNewerCommits({ record, node, leader }: Facts): boolean {
  const { timeline, survivor_timeline } = record;
  if (survivor_timeline === undefined) return false;
  const now = node?.server?.timeline;
  const stayed = now !== undefined && (now === timeline || now < survivor_timeline);
  return !stayed && (now ?? survivor_timeline) !== leader?.server.timeline;
}

/** What a person must do for a fenced primary that nothing will demote. None until its log is safe. */
export function agentAdvice({ incident, record, node, leader, fenced, snapshot }: Facts): string | undefined {
  const name = incident.node;
  const stuck = fenced && node?.server?.role === "primary" && node.standing?.registered === false;
  const safe = record.evidence === "verified" && record.final && (record.lost || record.error) && !record.rejoined_at;
  if (snapshot.engine !== "postgres" || !stuck || !safe || !leader || leader.name === name) return undefined;
  const partial = record.gaps.length > 0 || !record.lost;
  const first = partial ? "The evidence is incomplete, so back up its data directory in between. " : "";
  return `${name} stays a fenced primary until its Patroni runs, and from 3.1.2 on Patroni exits when it is started beside a fenced server. Its log is saved, so stop PostgreSQL on ${name} (pg_ctl stop), then start Patroni. ${first}Patroni then rewinds it`;
}

/** Nothing demotes this node, but as it has no writes of its own, it can simply be pointed at the leader. */
export function mustFollow({ can, node, record, incident }: Facts): boolean {
  return can.follow && node?.server?.role === "primary" && nothingDiverged(record, incident.node);
}

/** Why a release needs a person, if it does. */
export function reasonToAsk({ incident, record, mode, hold, snapshot, can }: Facts): string | undefined {
  if (!can.copy) return "no evidence login is configured, so what diverged is unknown and will be lost";
  if (record.gaps.length > 0) return `the evidence is incomplete: ${record.gaps[0]}`;
  // The error may quote a row, and this goes to Slack.
  if (!record.lost) return "the evidence could not be read, so what was lost is unknown";
  if (mode !== "auto") return `the mode is ${mode}`;
  if (incident.fence?.kind === "manual") return "the fence was set by hand";
  const held = hold ?? snapshot.leadership?.hold;
  if (held !== undefined) return `the cluster is on hold: ${held}`;
  return snapshot.leadership?.paused ? "the cluster is paused" : undefined;
}

export function outlineOf(kind: ReconcileKind, facts: Facts): Pick<Plan, "steps" | "reason" | "destructive"> {
  const { incident, record, leader } = facts;
  const name = incident.node;
  const incomplete = record.gaps.length > 0 ? [`The evidence is incomplete: ${record.gaps[0]}`] : [];
  if (kind === "replay") {
    const { transactions = 0, replayable = 0 } = record.outstanding ?? {};
    return {
      steps: [
        `Replay ${replayable} of ${name}'s lost transactions on ${leader?.name}, in commit order.`,
        ...(facts.snapshot.engine === "postgres" ? ["Keep triggers off, and move sequences past the lost ids."] : []),
        `Leave out ${transactions - replayable} that conflict or are held back, and any whose rows have changed since.`,
        `${record.recovery_dir} has the report and the script.`,
        ...incomplete,
      ],
      reason: "a replay always waits for a person",
      destructive: false,
    };
  }
  const verify = facts.can.copy ? [`Check the evidence in ${incident.evidence_dir} once more.`] : [];
  if (kind === "release" && mustFollow(facts)) {
    const steps = [`Have ${name} replicate from ${leader?.name}.`, `Lift the fence on ${name} once it does.`];
    return { steps, reason: reasonToAsk(facts) ?? "it was asked for", destructive: false };
  }
  if (kind === "release") {
    return {
      steps: [...verify, `Lift the fence on ${name}. Its agent then rewinds it, which erases what only ${name} has.`],
      reason: reasonToAsk(facts) ?? "it was asked for",
      destructive: true,
    };
  }
  const how = facts.rebuilder === "manager" ? "by its manager" : "by recovery.rebuild_command";
  return {
    steps: [...verify, `Erase the data on ${name} and copy it anew from ${leader?.name}, ${how}.`, ...incomplete],
    reason: "a rebuild always waits for a person",
    destructive: true,
  };
}
