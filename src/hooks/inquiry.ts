import { diagnose } from "../core/verdict.ts";
import type { ObservedCluster } from "../observe/cluster.ts";
import type { Runtime } from "../runtime.ts";
import { withDeadline } from "../support/deadline.ts";
import { type Concern, concernsOf, type Finding, findingOf, type Hook } from "./assess.ts";

const PAUSE_MS = 100;
/** How long a node gets that may be on its way down or back, as in a switchover. */
const GRACE_MS = 3000;

/**
 * Has the runner look, and fence what its verdict and guards allow, until the promotion is safe, nothing more can be
 * expected, or time is up. The caller names only the cluster, so it has no say in who is fenced.
 */
export async function inquire(
  runtime: Runtime,
  cluster: ObservedCluster,
  hook: Hook,
  actor: string,
  budgetMs: number,
): Promise<Finding> {
  const { book, clock, runner, requests } = runtime;
  const question = { hook, askedAtMs: clock.nowMs(), seenWritable: new Set<string>() };
  const elapsedMs = () => clock.nowMs() - question.askedAtMs;
  const inTime = (work: Promise<unknown>) =>
    withDeadline(work, Math.max(0, budgetMs - elapsedMs()), hook).catch(() => {});
  const acts = runtime.actsOn(cluster.name);

  const assess = () => {
    const snapshot = cluster.snapshot();
    const concerns = concernsOf(snapshot, book.active(cluster.name), question);
    for (const { node, state } of concerns) if (state === "writable") question.seenWritable.add(node.name);
    const { losers, summary } = diagnose(snapshot);
    const mayChange = ({ node, state, incident }: Concern) => {
      const { fence, plan } = incident ?? {};
      if (state === "unheard" || fence?.status === "intended") return true;
      if (state === "unseen") return elapsedMs() < GRACE_MS && (node.standing?.registered === true || !acts);
      // A retry or an approval may still come.
      const mayBeFenced =
        cluster.settings.mode !== "observe" && plan?.status !== "rejected" && losers.includes(node.name);
      return mayBeFenced || elapsedMs() < GRACE_MS;
    };
    return { finding: findingOf(snapshot, concerns, summary), settled: !concerns.some(mayChange) };
  };

  if (!acts) void requests.add(cluster.name, { actor, alert: hook });
  await inTime(cluster.look());
  let state = assess();
  while (state.finding.kind !== "safe" && elapsedMs() < budgetMs) {
    const before = state;
    await inTime(acts ? runner.of(cluster).lookNow() : cluster.look());
    state = assess();
    // Only a pass that began with everything known has had its chance to act.
    if (state.finding.kind === "safe" || (before.settled && state.settled)) break;
    await inTime(clock.sleep(PAUSE_MS));
  }
  return assess().finding;
}
