import { candidatesOf } from "./candidates.ts";
import type { GuardResult, Rule } from "./incident.ts";
import { type Picture, pictureOf } from "./picture.ts";
import type { NodeView, Snapshot } from "./snapshot.ts";
import type { Verdict } from "./verdict.ts";

/** Answers older than this are never acted on. */
export const MAX_ANSWER_AGE_MS = 2000;

/** What the guards need beyond the snapshot. */
export interface Circumstances {
  /** The reason of a hold that is in force. */
  readonly hold?: string;
  readonly journalWritable: boolean;
  /** A layer is configured that needs no connection to the node. */
  readonly outsideLayer: boolean;
  readonly bounds: Bounds;
}

/** Automatic fences within the window, and their limits. */
export interface Bounds {
  readonly inCluster: number;
  readonly maxInCluster: number;
  readonly otherClusters: number;
  readonly maxClusters: number;
}

interface Case extends Circumstances {
  readonly picture: Picture;
  readonly snapshot: Snapshot;
  readonly verdict: Verdict;
  readonly target: NodeView;
}

type Finding = Omit<GuardResult, "rule">;
const pass = (reason: string): Finding => ({ outcome: "pass", reason });
const ask = (reason: string): Finding => ({ outcome: "ask", reason });
const refuse = (reason: string): Finding => ({ outcome: "refuse", reason });

/** `verified` and `evidence-first` are not here: they judge what follows a fence. */
const GUARDS = {
  quorum({ snapshot: { leadership } }) {
    if (!leadership) return ask("no authority is configured");
    if (leadership.trust !== "quorum") return ask(leadership.doubt ?? "the authority has no quorum");
    return pass("the authority answered under quorum");
  },

  "not-the-leader"({ snapshot: { leadership }, picture: { holder }, target }) {
    const sameServer = holder !== undefined && holder.server.serverId === target.server?.serverId;
    if (target.member === leadership?.holder || sameServer) return ask(`${target.name} holds the lease`);
    return pass(leadership?.holder ? `${leadership.holder} holds the lease` : "nobody holds the lease");
  },

  member({ picture, target }) {
    if (picture.strangers.some(({ name }) => name === target.name)) {
      return refuse(`${target.name} has another system identifier`);
    }
    return pass(`${target.name} is a member of the cluster`);
  },

  seen({ target, outsideLayer }) {
    if (target.server?.observeOnly) return refuse(`${target.name} is only observed: ${target.server.observeOnly}`);
    if (target.server) return pass(`${target.name} answers as a ${target.server.role}`);
    if (outsideLayer) return pass(`${target.name} cannot be seen, so it is fenced from outside`);
    return refuse(`${target.name} cannot be seen, and no fence layer works from outside`);
  },

  successor({ picture, target }) {
    const serving = picture.holder && picture.holderServes ? [picture.holder] : [];
    const successor = [...serving, ...picture.writers, ...candidatesOf(picture)].find(
      ({ name }) => name !== target.name,
    );
    return successor ? pass(`${successor.name} can serve writes`) : ask("no successor can be seen");
  },

  fresh({ snapshot: { leadership, atMs }, verdict, target: { server } }) {
    const oldestMs = Math.min(leadership?.askedAtMs ?? atMs, server?.sampledAtMs ?? atMs);
    if (leadership?.trust !== "no-quorum" && atMs - oldestMs > MAX_ANSWER_AGE_MS)
      return refuse("the answers are too old");
    // A node that was promoted after the authority answered would look like a rival.
    const sampledLater = server && leadership?.trust === "quorum" && server.sampledAtMs > leadership.askedAtMs;
    if (sampledLater && verdict.row !== "lease-expired") return refuse("the authority answered before the node did");
    return pass("the authority and the node were just asked");
  },

  bounded({ hold, bounds, snapshot, target }) {
    const held = hold ?? snapshot.leadership?.hold;
    if (held !== undefined) return ask(`the cluster is on hold: ${held}`);
    if (bounds.inCluster >= bounds.maxInCluster) return ask(`${bounds.inCluster} automatic fences already ran here`);
    // Hosts that died with their zone must leave room for the primaries that are seen taking writes.
    const maxClusters = target.server ? bounds.maxClusters : Math.ceil(bounds.maxClusters / 2);
    if (bounds.otherClusters >= maxClusters)
      return ask(`automatic fences already ran in ${bounds.otherClusters} other clusters`);
    return pass("within the bounds, with no hold");
  },

  reversible({ journalWritable }) {
    return journalWritable ? pass("the intent is journalled first") : ask("the journal cannot be written");
  },
} satisfies Partial<Record<Rule, (subject: Case) => Finding>>;

export function checkGuards(
  snapshot: Snapshot,
  verdict: Verdict,
  target: NodeView,
  circumstances: Circumstances,
): GuardResult[] {
  const subject = { ...circumstances, snapshot, verdict, target, picture: pictureOf(snapshot) };
  return (Object.keys(GUARDS) as (keyof typeof GUARDS)[]).map((rule) => {
    const finding = GUARDS[rule](subject);
    return { rule, ...(finding.outcome === "pass" && verdict.rule === rule ? ask(verdict.summary) : finding) };
  });
}
