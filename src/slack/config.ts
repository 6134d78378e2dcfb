import { z } from "zod";
import { type FileFields, httpUrl } from "../config/fields.ts";

const ACTOR_PREFIX = "slack:";
const NEEDS_MEMBER_ID = "expected a Slack member ID such as U012AB3CD, not a name";
const NEEDS_CHANNEL = 'expected a channel ID such as C012AB3CD, or its name in quotes, such as "#db-oncall"';

const approver = z.preprocess(
  (entry) => (typeof entry === "string" ? { user: entry } : entry),
  z.strictObject({
    user: z
      .string(NEEDS_MEMBER_ID)
      .trim()
      .regex(/^[UW][A-Z0-9]{2,30}$/, NEEDS_MEMBER_ID),
    /** The token that the same person uses in the console and the CLI. */
    token: z.string().min(1).optional(),
  }),
);

export function slackSchema(fields: FileFields) {
  const token = (pattern: RegExp, expected: string) =>
    fields.secretFile.refine((secret) => pattern.test(secret.reveal().trim()), `the file should hold ${expected}`);
  return z
    .strictObject({
      bot_token_file: token(/^xoxb-[\w-]+$/, "a bot token, which starts with xoxb-"),
      app_token_file: token(/^xapp-[\w-]+$/, "an app-level token, which starts with xapp-").optional(),
      signing_secret_file: fields.secretFile.refine((secret) => secret.reveal().trim(), "the file is blank").optional(),
      channel: z.string(NEEDS_CHANNEL).trim().min(1, NEEDS_CHANNEL),
      approvers: z.array(approver).default([]),
      api_url: httpUrl.default("https://slack.com/api"),
      proxy_url: httpUrl.optional(),
    })
    .refine((slack) => slack.approvers.length === 0 || slack.app_token_file || slack.signing_secret_file, {
      path: ["approvers"],
      error: "clicks need a way in: give app_token_file for Socket Mode, or signing_secret_file for callbacks",
    })
    .refine(({ approvers }) => new Set(approvers.map(({ user }) => user)).size === approvers.length, {
      path: ["approvers"],
      error: "a member is listed twice",
    })
    .optional();
}

export type SlackSettings = NonNullable<z.output<ReturnType<typeof slackSchema>>>;

export const actorOf = (user: string) => `${ACTOR_PREFIX}${user}`;

/** One name for one person, whether they came through Slack or with their token. */
export function personOf(slack: SlackSettings | undefined, actor: string): string {
  return slack?.approvers.find(({ user }) => actorOf(user) === actor)?.token ?? actor;
}

/** A misspelt token name would let its owner count twice. Problems are given as "key: cause". */
export function unknownApproverTokens(slack: SlackSettings | undefined, tokenNames: readonly string[]): string[] {
  return (slack?.approvers ?? []).flatMap(({ token }, index) =>
    token === undefined || tokenNames.includes(token)
      ? []
      : `slack.approvers.${index}.token: expected the name of an entry of tokens, or admin`,
  );
}
