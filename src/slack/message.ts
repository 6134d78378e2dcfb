import type { Button, KnownBlock, MrkdwnElement, PlainTextElement, RichTextBlock } from "@slack/web-api";
import {
  actionLine,
  approvalCount,
  approvalEffect,
  commitsLine,
  leadershipLine,
  lossLine,
  planTitle,
  rejectionEffect,
  sideFacts,
  statusOf,
  waitingPlan,
} from "../console/briefing.ts";
import { fenceMayBeUp, type Incident, type IncidentEvent, type Plan } from "../core/incident.ts";
import {
  clip,
  columns,
  confirmation,
  fallback,
  heading,
  LIMITS,
  type Message,
  markup,
  plain,
  section,
} from "./blocks.ts";

const LIGHTS = { bad: "🔴", warn: "🟠", good: "🟢", quiet: "⚪" };
const GUARD_MARKS = { pass: "✓", ask: "⚠", refuse: "✗" };
/** With these, no message nears Slack's 50 blocks. */
const MAX_STEP_BLOCKS = 20;
export const EVENTS_PER_REPLY = 20;
/** Slack does not document its limit on all blocks together, which has been met from about 12,000 characters. */
const REPLY_CHARACTERS = 10_000;

/** These events end in an error from code that handles rows, which may quote one. */
const WITHHELD = new Map([
  ["recovery-failed", "The lost rows could not be recovered. The console has the cause."],
  ["replay-failed", "The replay failed; what it applied stays. The console has the cause."],
]);

export interface Audience {
  /** Without listed approvers there are no buttons. */
  readonly canApprove: boolean;
  readonly consoleUrl?: string;
}

/** The incident's one message. What a person needs first comes first. */
export function incidentMessage(incident: Incident, audience: Audience): Message {
  const { id, cluster, node, verdict, sides, guards, fence } = incident;
  const { label, tone } = statusOf(incident);
  const title = `${LIGHTS[tone]} ${label}: ${cluster}`;
  const loss = lossLine(incident);
  const plan = waitingPlan(incident);
  const sideCells = sides.map((side) => [
    `${side.node}${side.node === node ? " (to fence)" : side.node === incident.survivor ? " (to keep)" : ""}`,
    sideFacts(side).join(" · "),
    commitsLine(incident, side.node),
  ]);
  const guardLines = guards.map(({ rule, outcome, reason }) => `${GUARD_MARKS[outcome]} ${rule}: ${reason}`);
  const blocks: KnownBlock[][] = [
    [{ type: "header", text: plain(title, LIMITS.header) }, section(`Seen: ${verdict.summary}`)],
    [columns("Who leads", [[leadershipLine(incident)]])],
    [columns("What splitguard did", [[actionLine(incident)], ...(loss ? [[loss]] : [])])],
    sideCells.length > 0 ? [columns("The sides, at the last verdict", sideCells)] : [],
    incident.plan && incident.plan.steps.length > 0 ? planBlocks(incident, incident.plan) : [],
    actionBlocks(incident, audience),
    guards.length > 0 ? [{ type: "context", elements: [markup("*Guards*"), plain(guardLines, LIMITS.field)] }] : [],
    fence?.undo && fenceMayBeUp(incident) ? [heading("To lift the fence without splitguard"), code(fence.undo)] : [],
    [{ type: "context", elements: [markup(`Opened ${date(incident.opened_at)}`), plain(`Incident ${id}`, 100)] }],
  ];
  const ask = plan ? ` Approve to ${planTitle(incident, plan)}.` : "";
  return { text: fallback(`${title}. ${verdict.summary}${ask}`), blocks: blocks.flat() };
}

function planBlocks(incident: Incident, plan: Plan): KnownBlock[] {
  const waiting = plan === waitingPlan(incident);
  const steps = plan.steps.map((step, index) => `${index + 1}. ${step}`);
  const fitsOneBlock = steps.join("\n").length <= LIMITS.section;
  const hidden = fitsOneBlock ? 0 : Math.max(0, steps.length - MAX_STEP_BLOCKS);
  const approvers = plan.approvals.map(({ actor }) => actorElement(actor));
  return [
    { type: "divider" },
    heading(waiting ? "If you approve" : `The ${plan.kind} plan: ${plan.status}`),
    ...(fitsOneBlock ? [section(steps)] : steps.slice(0, MAX_STEP_BLOCKS).map(section)),
    ...(hidden > 0 ? [section(`… and ${hidden} more steps, which the console shows.`)] : []),
    ...(waiting ? [section([approvalEffect(incident, plan), `Why a person is asked: ${plan.reason}`])] : []),
    {
      type: "context",
      elements: [
        plain(`Plan ${plan.id}`, 100),
        ...(waiting ? [markup(`expires ${date(plan.expires_at)}`)] : []),
        ...(plan.approvals_required > 1 || approvers.length > 0
          ? [plain(approvalCount(plan), 100), ...approvers.slice(0, 5)]
          : []),
      ],
    },
  ];
}

function actionBlocks(incident: Incident, { canApprove, consoleUrl }: Audience): KnownBlock[] {
  const plan = waitingPlan(incident);
  const elements: Button[] = plan && canApprove ? decisionButtons(incident, plan) : [];
  if (consoleUrl) {
    const url = `${consoleUrl}/#/incidents/${encodeURIComponent(incident.id)}`;
    elements.push({ type: "button", action_id: "console", text: plain("Open the console", LIMITS.button), url });
  }
  return [
    ...(elements.length > 0 ? [{ type: "actions", elements } as const] : []),
    ...(plan && !canApprove ? [section(`Decide in the console, or with: splitguard approve ${incident.id}`)] : []),
  ];
}

/** Each button carries the plan that was on the screen, so a late click cannot approve a later plan. */
function decisionButtons(incident: Incident, plan: Plan): Button[] {
  const value = `${incident.id} ${plan.id}`;
  const title = planTitle(incident, plan);
  const effect = approvalEffect({ ...incident, node: clip(incident.node, 80) }, plan);
  const needsSecondLook = plan.destructive || plan.kind !== "fence" || !incident.verdict.certain;
  return [
    {
      type: "button",
      action_id: "approve",
      value,
      text: plain(`Approve: ${title}`, LIMITS.button),
      style: plan.destructive ? "danger" : "primary",
      confirm: needsSecondLook ? confirmation(`Really ${title}?`, effect, "Approve") : undefined,
    },
    {
      type: "button",
      action_id: "reject",
      value,
      text: plain("Reject", LIMITS.button),
      confirm: confirmation("Reject this plan?", rejectionEffect(incident, plan), "Reject"),
    },
  ];
}

/** In place of a message that Slack will not take. Without the plan on the screen there are no buttons. */
export function textOnly({ id }: Incident, { text }: Message): Message {
  return { text: `${text} ${fallback(`Slack refused the details. See: splitguard incidents ${id}`)}`, blocks: [] };
}

/** As many of the first events as fit one reply, and at least one. */
export function eventsThatFit(incident: Incident, events: readonly IncidentEvent[]): IncidentEvent[] {
  const taken = events.slice(0, EVENTS_PER_REPLY);
  while (taken.length > 1 && JSON.stringify(eventsMessage(incident, taken)).length > REPLY_CHARACTERS) taken.pop();
  return taken;
}

/** A reply in the incident's thread. */
export function eventsMessage({ cluster }: Incident, events: readonly IncidentEvent[]): Message {
  return {
    text: fallback(`${cluster}: ${events.map(wordsFor).at(-1)}`),
    blocks: events.flatMap((event): KnownBlock[] => [
      section(wordsFor(event)),
      { type: "context", elements: [markup(date(event.at)), actorElement(event.actor)] },
    ]),
  };
}

const wordsFor = ({ kind, message }: IncidentEvent) => WITHHELD.get(kind) ?? message;

/** A mention is made only of a member ID, which holds nothing but letters and digits. */
function actorElement(actor: string): MrkdwnElement | PlainTextElement {
  const user = /^slack:([UW][A-Z0-9]+)$/.exec(actor)?.[1];
  return user ? markup(`<@${user}>`) : plain(actor, 200);
}

/** Slack shows it in each reader's own time zone. */
function date(iso: string): string {
  const moment = new Date(iso);
  return `<!date^${Math.floor(moment.getTime() / 1000)}^{date_short_pretty} {time_secs}|${moment.toISOString()}>`;
}

/** Rich text is taken literally too, and keeps its lines fit for copying. */
function code(text: string): RichTextBlock {
  const elements = [{ type: "text", text: clip(text, LIMITS.section) } as const];
  return { type: "rich_text", elements: [{ type: "rich_text_preformatted", elements }] };
}
