import type { Invariant } from "./checks/violation.ts";
import type { ScenarioName } from "./scenarios.ts";
import type { Edit } from "./simulator.ts";
import type { Setup } from "./world/world.ts";

export interface Mutant {
  /** The invariant that must catch it. */
  readonly invariant: Invariant;
  /** What splitguard does without the guard. */
  readonly flaw: string;
  /** One for each place where the guard is enforced. */
  readonly edits: readonly Edit[];
  /** By default `chaos`, with one instance in `auto`. */
  readonly scenario?: ScenarioName;
  /** What the flaw needs in order to show soon. */
  readonly setup?: Partial<Setup>;
}

/** Has one row of the guard table always pass. */
function withoutGuard(rule: string): Edit {
  return ["src/core/guards.ts", "GUARDS[rule](subject)", `rule === "${rule}" ? pass("") : $&`];
}

export const MUTANTS: readonly Mutant[] = [
  {
    invariant: "quorum",
    flaw: "trusts a store that was wiped, restored or does not answer",
    edits: [
      ["src/authorities/patroni/scope.ts", /\btrust: .*/, 'trust: "quorum",'],
      ["src/authorities/patroni/scope.ts", /\bdoubt: .*/, ""],
    ],
  },
  {
    invariant: "not-the-leader",
    flaw: "takes the lease holder for a rival",
    edits: [
      ["src/core/verdict.ts", "node.member !== leadership.holder", "writers.length > 1 || $&"],
      withoutGuard("not-the-leader"),
      ["src/playbooks/fence.ts", "inspection.serverId === pictureOf(snapshot).holder?.server.serverId", "false"],
    ],
  },
  {
    invariant: "member",
    flaw: "ignores the system identifier",
    edits: [["src/core/picture.ts", "server.lineage === undefined ||", "true ||"]],
    setup: { shards: [{ nodes: 2, failsafe: false, listed: "stranger" }] },
  },
  {
    invariant: "seen",
    flaw: "forgets a node whose member key has expired",
    edits: [
      [
        "src/observe/roster.ts",
        "let next = entries;",
        "let next = entries.filter((entry) => entry.declared || members.some(({ name }) => name === entry.member));",
      ],
    ],
    scenario: "rejoin",
  },
  {
    invariant: "successor",
    flaw: "fences the last writer with no candidate",
    edits: [["src/core/verdict.ts", "candidatesOf(f).length > 0", "true"], withoutGuard("successor")],
    setup: { shards: [{ nodes: 2, failsafe: false, noCandidate: true }] },
  },
  {
    invariant: "fresh",
    flaw: "does not look again after taking the lock",
    edits: [
      [
        "src/playbooks/cluster-runner.ts",
        "const snapshot = await cluster.look();",
        "const snapshot = cluster.snapshot();",
      ],
    ],
  },
  {
    invariant: "fresh",
    flaw: "takes no lock on the target",
    edits: [["src/playbooks/target.ts", "await session.lock();", ""]],
    scenario: "takeover",
  },
  {
    invariant: "fresh",
    flaw: "honours an approval from an earlier term",
    edits: [
      ["src/incidents/plans.ts", /plan\.term !== \(this\.#termOf.*\?\? plan\.term\)/, "false"],
      ["src/core/decide.ts", "plan.term !== termOf(snapshot)", "false"],
      ["src/core/decide.ts", "incident.plan.term === termOf(snapshot)", "true"],
    ],
    setup: { mode: "approve" },
  },
  {
    invariant: "verified",
    flaw: "takes a fence for done when its command returns",
    edits: [["src/playbooks/fence.ts", "grip.session.verify()", '""']],
  },
  {
    invariant: "evidence-first",
    flaw: "releases a node before its log is copied",
    edits: [
      ["src/core/reconcile-plans.ts", '(record.evidence === "verified" && record.final)', "(true)"],
      ["src/core/reconcile.ts", /if \(copy\) return/, "if (copy && ready(facts, copy.do)) return"],
    ],
    scenario: "rejoin",
  },
  {
    invariant: "bounded",
    flaw: "ignores holds and bounds",
    edits: [withoutGuard("bounded")],
  },
  {
    invariant: "bounded",
    flaw: "fences any share of the fleet",
    edits: [["src/playbooks/bounds.ts", "LEAST_CLUSTERS = 3", "LEAST_CLUSTERS = Infinity"]],
    scenario: "zone",
  },
  {
    invariant: "reversible",
    flaw: "fences with no intent in the journal",
    edits: [["src/playbooks/fence.ts", "!(await intent)", "false"], withoutGuard("reversible")],
  },
  {
    invariant: "leader-ends-unfenced",
    flaw: "never lifts a fence",
    edits: [["src/core/decide.ts", "kind && reasonToLift(", "undefined && reasonToLift("]],
    scenario: "retake",
  },
  {
    invariant: "loser-ends-fenced",
    flaw: "overlooks a second writer",
    edits: [["src/core/verdict.ts", "f.holderServes && f.rivals.length > 0", "false"]],
  },
  {
    invariant: "no-write-lost",
    flaw: "waits for a new holder before it fences",
    edits: [["src/core/verdict.ts", "f.expired.length > 0", "false"]],
    scenario: "expiry",
  },
  {
    invariant: "one-acts",
    flaw: "trusts its lease after a pause",
    edits: [["src/replication/replica.ts", "elections.leaseIsSure && ", ""]],
    scenario: "takeover",
  },
  {
    invariant: "one-acts",
    flaw: "never stands in for an instance that died",
    edits: [
      [
        "src/replication/elections.ts",
        "value: toBase64(this.#instance), lease: this.#lease",
        "value: toBase64(this.#instance)",
      ],
    ],
    scenario: "takeover",
  },
  {
    invariant: "runs-once",
    flaw: "overwrites what another instance wrote",
    edits: [["src/replication/mirror.ts", /\{ key, target: "MOD", mod_revision: String.*/, ""]],
    scenario: "approvals",
  },
  {
    invariant: "runs-once",
    flaw: "does not record that a rebuild has begun",
    edits: [["src/playbooks/reconcile/playbook.ts", "record.started_plan = plan.id;", ""]],
    scenario: "approvals",
  },
  {
    invariant: "converges",
    flaw: "takes a restored etcd at its word",
    edits: [["src/replication/shared-journal.ts", "if (differs)", "if (false)"]],
    scenario: "approvals",
  },
  {
    invariant: "converges",
    flaw: "drops what was done while it was cut off",
    edits: [["src/replication/merge.ts", "ours === undefined || isSameDocument(ours, base)", "true"]],
    scenario: "approvals",
  },
  {
    invariant: "loser-ends-fenced",
    flaw: "takes no order by hand until etcd is back",
    edits: [["src/replication/shared-journal.ts", "await marked;", "await new Promise(() => {});"]],
    scenario: "outage",
  },
  {
    invariant: "leader-ends-unfenced",
    flaw: "leaves every lift to the instance that acts",
    edits: [["src/playbooks/cluster-runner.ts", "await this.#liftInStead();", ""]],
    scenario: "outage",
  },
];
