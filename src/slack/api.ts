import { type Logger, LogLevel, WebAPIPlatformError, WebClient, type WebClientOptions } from "@slack/web-api";
import { type Dispatcher, fetch } from "undici";
import type { Message } from "./blocks.ts";
import type { SlackSettings } from "./config.ts";

/** Generous, because a post that is given up on may still arrive, and its retry is then a duplicate. */
const TIMEOUT_MS = 30_000;
/** Slack's answers for a message that can no longer be edited or replied to. */
const GONE = [
  ...["message_not_found", "thread_not_found", "cant_update_message", "edit_window_closed"],
  ...["channel_not_found", "not_in_channel", "is_archived"],
];
/** Its answers for content that it will never take. */
const UNFIT = ["invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long"];
const NO_MARKUP = { mrkdwn: false, parse: "none", unfurl_links: false, unfurl_media: false } as const;

/** The libraries would print to the terminal, payloads included. Their failures reach us as errors anyway. */
export const quietLogger: Logger = {
  debug() {},
  info() {},
  warn() {},
  error() {},
  setLevel() {},
  setName() {},
  getLevel: () => LogLevel.ERROR,
};

/** The library's own defaults are no deadline and half an hour of retries, with later calls queued behind them. */
export function clientOptions({ api_url }: SlackSettings, dispatcher: Dispatcher): WebClientOptions {
  const through = (url: string | URL, init?: object) => fetch(url, { ...init, dispatcher });
  return {
    slackApiUrl: `${api_url}/`,
    timeout: TIMEOUT_MS,
    retryConfig: { retries: 0 },
    rejectRateLimitedCalls: true,
    fetch: through as WebClientOptions["fetch"],
  };
}

export interface Place {
  channel: string;
  ts: string;
}

/** Sees every call, to count it. */
export type Meter = <T>(method: string, call: Promise<T>) => Promise<T>;

/** The four Web API methods that splitguard uses. */
export class SlackApi {
  readonly #client: WebClient;
  readonly #channel: string;
  readonly #meter: Meter;

  constructor(settings: SlackSettings, dispatcher: Dispatcher, meter: Meter) {
    const options = { ...clientOptions(settings, dispatcher), logger: quietLogger };
    this.#client = new WebClient(settings.bot_token_file.reveal().trim(), options);
    this.#channel = settings.channel;
    this.#meter = meter;
  }

  async checkToken(): Promise<void> {
    await this.#meter("auth.test", this.#client.auth.test());
  }

  async post(message: Message): Promise<Place> {
    const call = this.#client.chat.postMessage({ ...message, ...NO_MARKUP, channel: this.#channel });
    const { channel, ts } = await this.#meter("chat.postMessage", call);
    if (!channel || !ts) throw new Error("Slack did not say where the message is");
    return { channel, ts };
  }

  async update({ channel, ts }: Place, message: Message): Promise<void> {
    await this.#meter("chat.update", this.#client.chat.update({ ...message, parse: "none", channel, ts }));
  }

  async reply({ channel, ts }: Place, message: Message, alsoInChannel: boolean): Promise<void> {
    const reply = { ...message, ...NO_MARKUP, channel, thread_ts: ts };
    const call = this.#client.chat.postMessage(alsoInChannel ? { ...reply, reply_broadcast: true } : reply);
    await this.#meter("chat.postMessage", call);
  }

  /** Seen by that member alone. */
  async whisper(channel: string, user: string, message: Message): Promise<void> {
    const call = this.#client.chat.postEphemeral({ ...message, parse: "none", channel, user });
    await this.#meter("chat.postEphemeral", call);
  }
}

/** Slack is there, and said no. */
export const isRefusal = (error: unknown) => error instanceof WebAPIPlatformError;

export const isGone = (error: unknown) => isRefusal(error) && GONE.includes(error.data.error);
export const isUnfit = (error: unknown) => isRefusal(error) && UNFIT.includes(error.data.error);
