import { z } from "zod";
import { approvalCount } from "../console/briefing.ts";
import type { Runtime } from "../runtime.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { actorOf } from "./config.ts";

const id = z.string().min(1).max(255);
const decisionPayload = z.object({
  type: z.literal("block_actions"),
  user: z.object({ id }),
  channel: z.object({ id }).nullish(),
  actions: z.tuple([z.object({ action_id: z.enum(["approve", "reject"]), value: z.string().regex(/^\S+ \S+$/) })]),
});

export interface ClickResult {
  readonly outcome: "accepted" | "refused" | "stranger";
  readonly user: string;
  readonly channel?: string;
  /** For the person who clicked, when the message itself will not tell them. */
  readonly answer?: string;
}

/** Takes a payload that is known to come from Slack. Anything but a decision, such as a link, gives `undefined`. */
export async function handleClick(
  { config, plans, log }: Pick<Runtime, "config" | "plans" | "log">,
  payload: unknown,
): Promise<ClickResult | undefined> {
  const click = decisionPayload.safeParse(payload).data;
  if (!click) return undefined;
  const [{ action_id: verb, value }] = click.actions;
  const [incident = "", planId = ""] = value.split(" ");
  const from = { user: click.user.id, channel: click.channel?.id };
  const actor = actorOf(from.user);
  const refuse = (outcome: ClickResult["outcome"], reason: string) => {
    log.warn({ incident, plan: planId, actor, verb }, `a click in Slack was refused: ${reason}`);
    return { ...from, outcome, answer: `Your click changed nothing: ${reason}.` };
  };
  if (!config.slack?.approvers.some(({ user }) => user === from.user)) {
    return refuse("stranger", `${from.user} is not listed under slack.approvers`);
  }
  try {
    const { plan } = await plans[verb](incident, planId, actor);
    const waits = plan?.id === planId && plan.status === "waiting";
    const answer = waits ? `Counted: ${approvalCount(plan)}. It waits for another person.` : undefined;
    return { ...from, outcome: "accepted", answer };
  } catch (error) {
    if (!(error instanceof UserError)) log.error({ incident, error: messageOf(error) }, "a click in Slack failed");
    return refuse("refused", error instanceof UserError ? error.message : "splitguard failed; see its log");
  }
}
