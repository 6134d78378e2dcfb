import type { Leadership, Standing } from "../../core/snapshot.ts";
import type { Instance, Recovery } from "./api.ts";

/** orchestrator's own downtime, on a primary that it replaced. */
const OWN_DOWNTIME = "lost-in-recovery";

/** What orchestrator says under one alias. */
export interface ShardReplies {
  readonly master: Instance;
  readonly instances: readonly Instance[];
  readonly recoveries: readonly Recovery[];
  /** Members that it lists as clusters of their own, as it does a former primary. Undefined where it told no more. */
  readonly strays: ReadonlyMap<string, Instance | undefined>;
}

export type Judgement = Pick<Leadership, "holder" | "term" | "doubt" | "hold">;

export const ofPrimaries = (recoveries: readonly Recovery[]) =>
  recoveries.filter(({ AnalysisEntry }) => /^Dead(Co)?Master/.test(AnalysisEntry.Analysis));

/** As orchestrator picks it: a root of the topology, and among co-masters the writable one. */
export function masterAmong(instances: readonly Instance[]): Instance {
  const [master] = instances
    .filter(({ ReplicationDepth, IsCoMaster }) => ReplicationDepth === 0 || IsCoMaster)
    .sort((a, b) => Number(a.ReadOnly) - Number(b.ReadOnly) || a.ReplicationDepth - b.ReplicationDepth);
  if (!master) throw new Error("it lists no primary");
  return master;
}

/**
 * The recovery that no longer tells who leads, because replicas now follow another primary than its successor.
 * An alias that merely fell back to the failed primary, which nobody follows, is not that.
 */
export function overtakenRecovery({ master, instances, recoveries }: ShardReplies): string | undefined {
  const [latest] = ofPrimaries(recoveries);
  if (!latest?.IsSuccessful || latest.SuccessorKey === master.Key) return undefined;
  const followers = instances.filter(
    ({ MasterKey, Slave_IO_Running, IsLastCheckValid }) =>
      MasterKey === master.Key && Slave_IO_Running && IsLastCheckValid,
  );
  return followers.length > 0 ? latest.UID : undefined;
}

/** Who leads. It is free of doubt only when the alias and the latest recovery, completed, name the same server. */
export function judge(replies: ShardReplies, overtaken: string | undefined): Judgement {
  const named = replies.master.Key;
  const [latest] = ofPrimaries(replies.recoveries);
  const answer = (holder: string | undefined, doubt?: string) => ({
    holder,
    doubt,
    term: `${holder ?? "vacant"}/${latest?.UID.slice(0, 32) ?? "no recovery"}`,
    hold: holdOf(replies),
  });
  if (latest?.IsActive && !latest.IsSuccessful && !latest.RecoveryEndTimestamp) {
    return answer(undefined, "orchestrator's recovery is still running");
  }
  if (!latest?.IsSuccessful || !latest.SuccessorKey || latest.UID === overtaken) {
    return answer(named, `no completed recovery names ${named} as the successor`);
  }
  const successor = latest.SuccessorKey;
  return successor === named
    ? answer(successor)
    : answer(successor, `orchestrator's alias points at ${named}, but its last recovery promoted ${successor}`);
}

function holdOf({ instances, strays }: ShardReplies): string | undefined {
  const down = [...instances, ...strays.values()].find(
    (instance) => instance?.IsDowntimed && instance.DowntimeReason !== OWN_DOWNTIME,
  );
  return down && `${down.DowntimeOwner} put ${down.Key} in downtime in orchestrator (${down.DowntimeReason})`;
}

/** orchestrator has no agents. A member that it does not list is `unasked`, which is never an expired lease. */
export function standingOf(instance: Instance | undefined): Standing {
  if (!instance) return { registered: false, agent: "unasked" };
  const barredBy =
    (instance.PromotionRule === "must_not" && "its promotion rule is must_not") ||
    (!instance.LogBinEnabled && "it has no binary log") ||
    undefined;
  const role = instance.MasterKey ? "other" : "primary";
  return { registered: true, agent: instance.IsLastCheckValid ? role : "silent", barredBy };
}
