import { candidatesOf } from "./candidates.ts";
import type { Rule } from "./incident.ts";
import { maySupersede, type Picture, pictureOf, type SeenNode } from "./picture.ts";
import type { NodeView, Snapshot } from "./snapshot.ts";

export interface Verdict {
  readonly row: RowName;
  /** `certain` and `uncertain` name losers. `unknown` may: a former primary that cannot be seen. */
  readonly kind: "healthy" | "degraded" | "unknown" | "uncertain" | "certain";
  /** The rule that keeps an uncertain verdict from being acted on alone. */
  readonly rule?: Rule;
  /** The nodes to fence. */
  readonly losers: readonly string[];
  readonly survivor?: string;
  readonly summary: string;
}

interface Facts extends Picture {
  readonly trusted: boolean;
  readonly vacant: boolean;
  /** Writers that do not hold the lease. */
  readonly rivals: readonly SeenNode[];
  readonly twoWriters: boolean;
  /** Writers whose lease ran out, with their agent's. */
  readonly expired: readonly SeenNode[];
  /** Last seen as a primary; now it fails to answer, and its agent is gone. */
  readonly lost: readonly NodeView[];
}

interface Row {
  readonly kind: Verdict["kind"];
  readonly rule?: Rule;
  when(facts: Facts): boolean | undefined;
  says(facts: Facts): string;
  /** By default an uncertain verdict suggests every writer but the likeliest survivor. */
  losers?(facts: Facts): readonly NodeView[];
}

/** "a", "a and b", "a, b and c". */
function names(nodes: readonly NodeView[]): string {
  const all = nodes.map(({ name }) => name);
  return all.length > 2 ? `${all.slice(0, -1).join(", ")} and ${all.at(-1)}` : all.join(" and ");
}

const both = ({ writers }: Facts) => `${names(writers)} accept writes`;
const leadership = ({ snapshot }: Facts) => snapshot.leadership;

/** Who loses. The first row that matches wins. */
const TABLE = {
  "multi-primary": {
    kind: "healthy",
    when: (f) => f.members.some(({ server }) => server.multiPrimary),
    says: () => "The topology has several writers by design.",
  },
  "standby-cluster": {
    kind: "healthy",
    when: (f) => leadership(f)?.standbyCluster && f.writers.length === 0 && f.members.length > 0,
    says: () => "A standby cluster has no writer.",
  },
  "standby-cluster-writer": {
    kind: "degraded",
    when: (f) => leadership(f)?.standbyCluster && f.writers.length > 0,
    says: (f) => `${names(f.writers)} accepts writes in a standby cluster, where nothing is fenced.`,
  },
  "no-authority": {
    kind: "uncertain",
    rule: "quorum",
    when: (f) => f.twoWriters && !leadership(f),
    says: (f) => `${both(f)}, and no authority says who leads.`,
  },
  "no-quorum": {
    kind: "uncertain",
    rule: "quorum",
    when: (f) => f.twoWriters && !f.trusted,
    says: (f) => `${both(f)}, and the authority cannot be trusted: ${leadership(f)?.doubt}.`,
  },
  "store-untrusted": {
    kind: "degraded",
    when: (f) => leadership(f) && !f.trusted && f.members.length > 0,
    says: (f) => `The authority cannot be trusted: ${leadership(f)?.doubt}.`,
  },
  "leadership-changing": {
    kind: "unknown",
    when: (f) => !f.vacant && f.rivals.some(({ server }) => server.sampledAtMs < (leadership(f)?.termSeenAtMs ?? 0)),
    says: () => "Leadership changed after the nodes were last seen.",
  },
  paused: {
    kind: "uncertain",
    rule: "quorum",
    when: (f) => f.twoWriters && leadership(f)?.paused,
    says: (f) => `${both(f)} while the cluster is paused, so the lease may not say who is meant to lead.`,
  },
  "twin-names": {
    kind: "uncertain",
    rule: "member",
    when: (f) => f.twoWriters && f.twins,
    says: (f) => `${both(f)}, and two servers carry the holder's name, ${leadership(f)?.holder}.`,
  },
  "authority-in-doubt": {
    kind: "uncertain",
    rule: "quorum",
    when: (f) => f.twoWriters && leadership(f)?.doubt !== undefined,
    says: (f) => `${both(f)}, and ${leadership(f)?.doubt}.`,
  },
  "only-writer-unconfirmed": {
    kind: "degraded",
    when: (f) => f.rivals.length > 0 && (leadership(f)?.paused || f.twins || leadership(f)?.doubt !== undefined),
    says: (f) => `${names(f.rivals)} is the only writer and does not hold the lease, but no failover is under way.`,
  },
  "later-timeline": {
    kind: "uncertain",
    rule: "not-the-leader",
    when: (f) => f.holderServes && f.rivals.some((rival) => f.holder && maySupersede(rival, f.holder, termOf(f))),
    losers: (f) => f.rivals,
    says: (f) =>
      `${f.holder?.name} holds the lease, but ${names(f.rivals)} accepts writes on a later timeline and may have led since.`,
  },
  "writer-without-lease": {
    kind: "certain",
    when: (f) => f.holderServes && f.rivals.length > 0,
    losers: (f) => f.rivals,
    says: (f) => `${names(f.rivals)} accepts writes while ${f.holder?.name} holds the lease.`,
  },
  "holder-unseen": {
    kind: "uncertain",
    rule: "seen",
    when: (f) => !f.vacant && !f.holder && f.rivals.length > 0,
    losers: (f) => f.rivals,
    says: (f) =>
      `${names(f.rivals)} accepts writes, and ${leadership(f)?.holder}, which holds the lease, cannot be seen.`,
  },
  "failsafe-active": {
    kind: "degraded",
    when: (f) => f.vacant && f.writers.length === 1 && leadership(f)?.failsafe === "active",
    says: (f) => `${names(f.writers)} outlives its lease under failsafe mode.`,
  },
  "lease-expired": {
    kind: "certain",
    when: (f) =>
      f.expired.length > 0 &&
      (leadership(f)?.failsafe === "off" || leadership(f)?.failsafe === "idle") &&
      candidatesOf(f).length > 0,
    losers: (f) => f.expired,
    says: (f) =>
      `The lease of ${names(f.expired)} expired while it accepts writes, and ${names(candidatesOf(f))} can take over.`,
  },
  "no-holder": {
    kind: "uncertain",
    rule: "successor",
    when: (f) => f.twoWriters,
    says: (f) => `${both(f)}, and none of them holds the lease.`,
  },
  "last-writer": {
    kind: "degraded",
    when: (f) => f.rivals.length > 0,
    says: (f) => `${names(f.rivals)} does not hold the lease, but it is the last writer and no successor is certain.`,
  },
  "former-primary-unseen": {
    kind: "unknown",
    when: (f) =>
      f.trusted && !leadership(f)?.paused && !leadership(f)?.doubt && f.holderServes && !f.twins && f.lost.length > 0,
    losers: (f) => f.lost,
    says: (f) =>
      `${f.holder?.name} leads, and the former primary ${names(f.lost)} cannot be seen: it may still accept writes.`,
  },
  "primary-unseen": {
    kind: "unknown",
    when: (f) =>
      f.unseen.some(({ lastRole }) => lastRole === "primary" || lastRole === undefined) || f.members.length === 0,
    says: (f) =>
      f.unseen.length > 0 ? `${names(f.unseen)} cannot be seen, and may be a primary.` : "No member is known.",
  },
  "no-writer": {
    kind: "degraded",
    when: (f) => f.writers.length === 0,
    says: () => "No node accepts writes.",
  },
  "one-writer": {
    kind: "healthy",
    when: () => true,
    says: (f) => `${names(f.writers)} is the only writer.`,
  },
} satisfies Record<string, Row>;

export type RowName = keyof typeof TABLE;
export const ROW_NAMES = Object.keys(TABLE) as RowName[];

/**
 * `suggested` are the nodes already proposed for a fence. Where the choice is only a suggestion they stay
 * chosen, so that a plan does not change under the person who is reading it.
 */
export function diagnose(snapshot: Snapshot, suggested: readonly string[] = []): Verdict {
  const facts = factsOf(pictureOf(snapshot));
  const name = ROW_NAMES.find((candidate) => TABLE[candidate].when(facts)) ?? "one-writer";
  const row: Row = TABLE[name];
  const summary = row.says(facts);
  if (row.kind === "uncertain" && !row.losers) {
    const [survivor, ...losers] = byLikeliestSurvivor(facts, suggested).map((node) => node.name);
    return { row: name, kind: row.kind, rule: row.rule, losers, survivor, summary };
  }
  const losers = row.losers?.(facts).map((node) => node.name) ?? [];
  const survivor = snapshot.leadership ? facts.holder?.name : facts.writers[0]?.name;
  return { row: name, kind: row.kind, rule: row.rule, losers, survivor, summary };
}

function termOf(facts: Facts): string {
  return leadership(facts)?.term ?? "";
}

function factsOf(picture: Picture): Facts {
  const { leadership } = picture.snapshot;
  const { writers } = picture;
  const vacant = leadership !== undefined && leadership.holder === undefined;
  const rivals = leadership ? writers.filter((node) => node.member !== leadership.holder) : [];
  const agentGone = ({ standing }: NodeView) => standing !== undefined && !standing.registered;
  return {
    trusted: leadership?.trust === "quorum",
    vacant,
    rivals,
    twoWriters: writers.length > 1,
    expired: rivals.filter(
      (node) => vacant && agentGone(node) && (node.standing?.agent === "silent" || node.standing?.agent === "other"),
    ),
    lost: picture.unseen.filter(
      (node) =>
        node.error !== undefined &&
        node.lastRole === "primary" &&
        !node.neverListed &&
        agentGone(node) &&
        node.member !== leadership?.holder,
    ),
    // Last, because V8 is many times slower at adding properties after a spread.
    ...picture,
  };
}

/** The last known holder; with none, the side with more transactions. */
function byLikeliestSurvivor(facts: Facts, suggested: readonly string[]): SeenNode[] {
  const holds = (node: SeenNode) => Number(node.member === leadership(facts)?.holder);
  const spared = (node: SeenNode) => Number(!suggested.includes(node.name));
  return facts.writers.toSorted(
    (a, b) =>
      holds(b) - holds(a) || spared(b) - spared(a) || (b.server.transactions ?? 0) - (a.server.transactions ?? 0),
  );
}
