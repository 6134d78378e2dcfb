import { z } from "zod";

/** Block Kit as Slack documents it, for the blocks that splitguard uses. Written apart from the product's limits. */

const characters = (max: number) => z.string().min(1).max(max);
const plainText = (max: number) =>
  z.strictObject({ type: z.literal("plain_text"), text: characters(max), emoji: z.boolean().optional() });
const anyText = (max: number) =>
  z.union([
    plainText(max),
    z.strictObject({ type: z.literal("mrkdwn"), text: characters(max), verbatim: z.boolean().optional() }),
  ]);
const style = z.enum(["primary", "danger"]).optional();

const button = z.strictObject({
  type: z.literal("button"),
  action_id: characters(255),
  text: plainText(75),
  value: characters(2000).optional(),
  url: z.url().max(3000).optional(),
  style,
  confirm: z
    .strictObject({ title: plainText(100), text: anyText(300), confirm: plainText(30), deny: plainText(30), style })
    .optional(),
});

const preformatted = z.strictObject({
  type: z.literal("rich_text_preformatted"),
  elements: z.array(z.strictObject({ type: z.literal("text"), text: z.string().min(1) })).min(1),
});

const block = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("header"), text: plainText(150) }),
  z.strictObject({ type: z.literal("divider") }),
  z
    .strictObject({
      type: z.literal("section"),
      text: anyText(3000).optional(),
      fields: z.array(anyText(2000)).min(1).max(10).optional(),
    })
    .refine(({ text, fields }) => text || fields),
  z.strictObject({ type: z.literal("context"), elements: z.array(anyText(3000)).min(1).max(10) }),
  z.strictObject({ type: z.literal("rich_text"), elements: z.array(preformatted).min(1) }),
  z
    .strictObject({ type: z.literal("actions"), elements: z.array(button).min(1).max(25) })
    .refine(({ elements }) => new Set(elements.map(({ action_id }) => action_id)).size === elements.length),
]);

export const slackContent = z.object({ text: z.string().max(4000), blocks: z.array(block).max(50) });

export type SlackContent = z.output<typeof slackContent>;
export type SlackButton = z.output<typeof button>;

function textsOf(value: unknown): { type: string; text: string }[] {
  if (typeof value !== "object" || value === null) return [];
  if ("type" in value && "text" in value && typeof value.text === "string") {
    return [{ type: String(value.type), text: value.text }];
  }
  return Object.values(value).flatMap(textsOf);
}

/** All that a reader could see. */
export const wordsOf = ({ blocks }: SlackContent): string =>
  textsOf(blocks)
    .map(({ text }) => text)
    .join("\n");

/** The parts in which Slack would act on markup, links and mentions. */
export const markupOf = ({ text, blocks }: SlackContent): string[] => [
  text,
  ...textsOf(blocks).flatMap((each) => (each.type === "mrkdwn" ? each.text : [])),
];

export const buttonsOf = ({ blocks }: SlackContent): SlackButton[] =>
  blocks.flatMap((each) => (each.type === "actions" ? each.elements : []));
