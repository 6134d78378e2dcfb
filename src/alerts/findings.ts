import { fenceMayBeUp, type Incident } from "../core/incident.ts";
import { type Picture, pictureOf } from "../core/picture.ts";
import type { Snapshot } from "../core/snapshot.ts";
import { diagnose } from "../core/verdict.ts";

/** How long NodeFenced outlasts its fence, as in the shipped rule. */
export const FENCE_MEMORY_MS = 15 * 60_000;

export interface Finding {
  readonly labels: Readonly<Record<string, string>>;
  readonly annotations: Readonly<Record<string, string>>;
  readonly generatorURL?: string;
}

interface Subject {
  readonly incident: Incident;
  /** Absent when the cluster is no longer watched. */
  readonly picture: Picture | undefined;
  readonly wallMs: number;
}

interface Twin {
  /** Those of the rule. With the same labels, Alertmanager holds one alert for both senders. */
  readonly labels: readonly ("cluster" | "node" | "incident")[];
  /** Never true where the rule is false: Prometheus would resolve what the next push raises again. */
  holds(subject: Subject): unknown;
  summary(subject: Subject): string;
}

const place = ({ node, cluster }: Incident) => `${node} in ${cluster}`;

/** The shipped rules that splitguard also raises itself, once an incident confirms them. */
const TWINS: Record<string, Twin> = {
  MultiplePrimariesDetected: {
    labels: ["cluster"],
    holds: ({ incident, picture }) =>
      !incident.outcome && !incident.reconciliation?.rejoined_at && picture && hasRivalPrimaries(picture),
    summary: ({ incident, picture }) => `${incident.cluster} has ${picture?.primaries.length} primaries`,
  },
  WritableWithoutLease: {
    labels: ["cluster", "node"],
    // A fence under way ends this within moments, and NodeFenced or FenceFailed then tells.
    holds: ({ incident, picture }) =>
      !incident.outcome &&
      incident.fence?.status !== "intended" &&
      incident.fence?.status !== "verified" &&
      picture &&
      writesWithoutLease(picture, incident.node),
    summary: ({ incident }) => `${place(incident)} accepts writes without the lease`,
  },
  ApprovalWaiting: {
    labels: ["cluster", "node", "incident"],
    holds: ({ incident: { outcome, plan } }) => !outcome && plan?.kind === "fence" && plan.status === "waiting",
    summary: ({ incident }) => `The fence on ${place(incident)} waits for approval`,
  },
  NodeFenced: {
    labels: ["cluster", "node"],
    holds: (subject) => fencedRecently(subject.incident, subject.wallMs) || isFenced(subject),
    summary: ({ incident }) => `${place(incident)} was fenced`,
  },
  FenceFailed: {
    labels: ["cluster", "node", "incident"],
    holds: ({ incident }) => incident.fence?.error !== undefined && (!incident.outcome || fenceMayBeUp(incident)),
    summary: ({ incident }) => `Setting or lifting the fence on ${place(incident)} keeps failing`,
  },
};

export function findingsOf(incident: Incident, snapshot: Snapshot | undefined, wallMs: number): Finding[] {
  const subject = { incident, picture: snapshot && pictureOf(snapshot), wallMs };
  const values = { cluster: incident.cluster, node: incident.node, incident: incident.id };
  return Object.entries(TWINS)
    .filter(([, twin]) => twin.holds(subject))
    .map(([alertname, twin]) => ({
      labels: {
        alertname,
        severity: "critical",
        service: "splitguard",
        ...Object.fromEntries(twin.labels.map((name) => [name, values[name]])),
      },
      annotations: {
        summary: twin.summary(subject),
        description: `${incident.verdict.summary} ${nextStep(incident)}`,
        incident: incident.id,
        runbook: `docs/runbooks.md#${alertname.toLowerCase()}`,
        ...(fenceMayBeUp(incident) && incident.fence?.undo && { undo: incident.fence.undo }),
      },
    }));
}

export function fencedRecently({ events }: Incident, wallMs: number): boolean {
  const verified = events.findLast(({ kind }) => kind === "fence-verified");
  return verified !== undefined && wallMs - Date.parse(verified.at) < FENCE_MEMORY_MS;
}

function isFenced({ incident: { fence, node }, picture }: Subject): boolean {
  if (!picture || fence?.status !== "verified") return false;
  const server = picture.members.find(({ name }) => name === node)?.server;
  return fence.verified_by !== "sql" || (server?.fence !== undefined && !server.writable);
}

function hasRivalPrimaries({ primaries, snapshot }: Picture): boolean {
  return primaries.length > 1 && !["leadership-changing", "multi-primary"].includes(diagnose(snapshot).row);
}

function writesWithoutLease({ writers, snapshot }: Picture, name: string): boolean {
  const { leadership } = snapshot;
  if (!leadership || leadership.trust === "no-quorum" || leadership.paused || leadership.failsafe === "active")
    return false;
  return (
    diagnose(snapshot).losers.includes(name) && writers.some((w) => w.name === name && w.member !== leadership.holder)
  );
}

function nextStep({ id, node, plan, fence }: Incident): string {
  const details = `\`splitguard incidents ${id}\` has the details.`;
  if (fence?.error !== undefined) return `The fence reports: ${fence.error}. ${details}`;
  if (plan?.kind === "fence" && plan.status === "waiting")
    return `\`splitguard approve ${id}\` shows the plan to fence ${node}, then asks.`;
  if (fence?.status === "verified") return `${node} is fenced, and its commits have stopped. ${details}`;
  if (fence?.status === "intended") return `${node} is being fenced. ${details}`;
  if (fence?.status === "lifted") return `The fence on ${node} has been lifted. ${details}`;
  return `${node} is not fenced. ${details}`;
}
