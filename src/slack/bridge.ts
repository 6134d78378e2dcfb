import { WebAPIRateLimitedError } from "@slack/web-api";
import pLimit from "p-limit";
import { Agent, type Dispatcher, ProxyAgent } from "undici";
import type { Runtime } from "../runtime.ts";
import { withDeadline } from "../support/deadline.ts";
import { messageOf } from "../support/errors.ts";
import { clientOptions, SlackApi } from "./api.ts";
import { fallback, section } from "./blocks.ts";
import { handleClick } from "./clicks.ts";
import type { SlackSettings } from "./config.ts";
import { Lane, type LaneOptions } from "./lane.ts";
import type { SlackCounters } from "./metrics.ts";
import { Publisher } from "./publisher.ts";
import type { ClickSocket } from "./socket.ts";

/** Slack allows about one post a second in a channel, and 50 updates a minute. */
const GAPS_MS = { post: 1000, update: 1200, tokenCheck: 60_000, connect: 1000 };
const STOCKTAKING_MS = 250;
const STOP_WAIT_MS = 2000;
const MAX_WAITING_ANSWERS = 50;

/** Everything that talks to Slack, under one set of settings. */
export class Bridge {
  readonly #runtime: Runtime;
  readonly #counters: SlackCounters;
  readonly #dispatcher: Dispatcher;
  readonly #api: SlackApi;
  readonly #publisher: Publisher;
  readonly #lanes: Lane[] = [];
  readonly #stopping = new AbortController();
  readonly #answering = pLimit(2);
  readonly #stocktaking: NodeJS.Timeout;
  readonly #notice = (id: string) => this.#publisher.notice(id);
  #socket?: ClickSocket;

  static async open(runtime: Runtime, settings: SlackSettings, counters: SlackCounters): Promise<Bridge> {
    const appToken = settings.app_token_file?.reveal().trim();
    const sockets = appToken ? await import("./socket.ts") : undefined;
    const bridge = new Bridge(runtime, settings, counters);
    if (!appToken || !sockets) return bridge;
    const socket = new sockets.ClickSocket({
      appToken,
      clientOptions: clientOptions(settings, bridge.#dispatcher),
      proxy: settings.proxy_url ? bridge.#dispatcher : undefined,
      signal: bridge.#stopping.signal,
      onClick: (payload) => void bridge.click(payload),
    });
    bridge.#socket = socket;
    bridge.#addLane({ doing: "connecting its socket", gapMs: GAPS_MS.connect, step: () => socket.keepOpen() });
    return bridge;
  }

  private constructor(runtime: Runtime, settings: SlackSettings, counters: SlackCounters) {
    this.#runtime = runtime;
    this.#counters = counters;
    this.#dispatcher = settings.proxy_url ? new ProxyAgent(settings.proxy_url) : new Agent();
    const api = new SlackApi(settings, this.#dispatcher, (method, call) => this.#count(method, call));
    const publisher = new Publisher(runtime, api);
    this.#api = api;
    this.#publisher = publisher;
    runtime.book.on("change", this.#notice);
    this.#stocktaking = setInterval(() => publisher.takeStock(), STOCKTAKING_MS);
    this.#addLane({ doing: "posting", gapMs: GAPS_MS.post, step: () => publisher.postNext() });
    this.#addLane({ doing: "updating a message", gapMs: GAPS_MS.update, step: () => publisher.updateNext() });
    // A revoked token must be found before the night on which it is needed.
    const checkToken = () => api.checkToken().then(() => true);
    this.#addLane({ doing: "checking the token", gapMs: GAPS_MS.tokenCheck, step: checkToken });
  }

  get status(): { up: boolean; backlog: number; socketConnected?: boolean } {
    const up = !this.#lanes.some(({ failing }) => failing);
    return { up, backlog: this.#publisher.backlog, socketConnected: this.#socket?.connected };
  }

  /** Never rejects. */
  async click(payload: unknown): Promise<void> {
    const result = await handleClick(this.#runtime, payload);
    if (!result) return;
    const { outcome, user, channel, answer } = result;
    this.#counters.clicks.inc({ outcome });
    if (!answer || !channel || this.#answering.pendingCount >= MAX_WAITING_ANSWERS) return;
    const message = { text: fallback(answer), blocks: [section(answer)] };
    await this.#answering(() => this.#api.whisper(channel, user, message)).catch((error) =>
      this.#runtime.log.warn({ error: messageOf(error) }, "Slack: a click could not be answered"),
    );
  }

  /** Gives a call under way a moment to be journalled, so that it is not made again. */
  async close(): Promise<void> {
    this.#stopping.abort();
    this.#runtime.book.off("change", this.#notice);
    clearInterval(this.#stocktaking);
    this.#publisher.takeStock();
    const ended = Promise.all(this.#lanes.map((lane) => lane.ended));
    await withDeadline(ended, STOP_WAIT_MS, "Slack").catch(() => {});
    await this.#dispatcher.destroy();
  }

  #addLane(options: LaneOptions): void {
    this.#lanes.push(new Lane(options, this.#runtime.log, this.#stopping.signal));
  }

  async #count<T>(method: string, call: Promise<T>): Promise<T> {
    let outcome = "ok";
    try {
      return await call;
    } catch (error) {
      outcome = error instanceof WebAPIRateLimitedError ? "rate_limited" : "failed";
      throw error;
    } finally {
      this.#counters.calls.inc({ method, outcome });
    }
  }
}
