import { type Incident, stateOf } from "../../core/incident.ts";
import { counted } from "../../support/words.ts";

/** Names and reasons come from stores and people, and must not become links, HTML or table cells. */
const text = (value: string) => value.replace(/\p{Cc}+/gu, " ").replace(/[\\`*_[\]<>|&~#!]/g, "\\$&");
const table = (head: string[], rows: string[][]) =>
  [head, head.map(() => "---"), ...rows.map((row) => row.map(text))].map((row) => `| ${row.join(" | ")} |`).join("\n");

/** The incident as a Markdown page to start a post-mortem from. It holds no row value. */
export function postmortem(incident: Incident): string {
  const { id, cluster, node, address, survivor, verdict, guards, events, fence, reconciliation: record } = incident;
  const lost = record?.lost;
  const complete = lost && record.gaps.length === 0;
  const facts = Object.entries({
    State: stateOf(incident),
    Opened: incident.opened_at,
    Ended: incident.closed_at,
    Node: `${node} (${address})`,
    Survivor: survivor,
    Fence: fence && `${fence.status}, ${fence.automatic ? "automatic" : "by a person's decision"}`,
    Fork: record?.fork,
    "Commits since the fork": Object.entries(record?.commits ?? {})
      .map(([name, count]) => `${name}: ${count}`)
      .join(", "),
    Lost: lost
      ? `${complete ? "" : "incomplete: at least "}${counted(lost.transactions, "transaction")}, ${counted(lost.rows, "row")}`
      : "unknown",
    "Still missing on the survivor": record?.outstanding && counted(record.outstanding.transactions, "transaction"),
    Evidence: incident.evidence_dir,
    "Report and rows": record?.recovery_dir,
  }).flatMap(([name, value]) => (value ? [[name, value]] : []));
  const elapsed = (at: string) =>
    `+${(Math.max(0, Date.parse(at) - Date.parse(incident.opened_at)) / 1000).toFixed(2)} s`;
  const parts = [
    `# Incident ${text(id)} in ${text(cluster)}`,
    text(verdict.summary),
    table(["Fact", "Value"], facts),
    record?.gaps.length && `## Gaps\n\n${record.gaps.map((gap) => `- ${text(gap)}`).join("\n")}`,
    `## Timeline\n\n${table(
      ["Time", "Elapsed", "Who", "What"],
      events.map(({ at, actor, message }) => [at, elapsed(at), actor, message]),
    )}`,
    guards.length &&
      `## Safety rules at the fence\n\n${table(
        ["Rule", "Outcome", "Why"],
        guards.map(({ rule, outcome, reason }) => [rule, outcome, reason]),
      )}`,
  ];
  return `${parts.filter(Boolean).join("\n\n")}\n`;
}
