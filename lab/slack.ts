import { createHmac, randomUUID } from "node:crypto";
import { fastify } from "fastify";
import { type WebSocket, WebSocketServer } from "ws";
import type { Lab } from "./lab.ts";
import type { Tree } from "./merge.ts";
import { buttonsOf, type SlackContent, slackContent } from "./slack-limits.ts";
import type { Splitguard } from "./splitguard.ts";
import { waitFor } from "./wait.ts";

export const SLACK = {
  botToken: "xoxb-lab-bot-token",
  appToken: "xapp-lab-app-token",
  signingSecret: "lab-signing-secret",
  channel: "C0LAB",
};
const ACK_TIMEOUT_MS = 3000;

/** Calls allowed in a window. Posting is one a second with short bursts; the others are Slack's tiers. */
const RATES: Record<string, { calls: number; windowMs: number }> = {
  "chat.postMessage": { calls: 4, windowMs: 3000 },
  "chat.update": { calls: 50, windowMs: 60_000 },
  "chat.postEphemeral": { calls: 100, windowMs: 60_000 },
};

export interface SlackMessage extends SlackContent {
  ts: string;
  thread_ts?: string;
  broadcast: boolean;
}

/** `slow` never answers until the weather changes, and then fails. */
export type Weather = "fine" | "slow" | "down" | "rate-limited";

type Fields = Record<string, string | undefined>;

/** A stand-in for Slack on loopback: the Web API with its documented limits, signed callbacks and Socket Mode. */
export class Slack {
  readonly messages: SlackMessage[] = [];
  readonly whispers: (SlackContent & { user?: string })[] = [];
  readonly calls: { method: string; atMs: number; weather: Weather; body: string }[] = [];
  /** Calls that broke a documented limit. A test expects none. */
  readonly violations: string[] = [];
  readonly sockets = new Set<WebSocket>();
  weather: Weather = "fine";
  retryAfterSeconds = 2;
  readonly url: string;
  readonly #acknowledged = new Set<string>();
  readonly #tickets = new Set<string>();
  readonly #server = fastify({ forceCloseConnections: true });
  #sequence = 0;

  constructor(readonly port: number) {
    this.url = `http://127.0.0.1:${port}/api`;
  }

  /** Writes the secrets beside an instance's config, and adds its `slack` section. */
  connect(splitguard: Splitguard, by: "callbacks" | "socket", settings: Tree = {}): void {
    const slack = {
      api_url: this.url,
      channel: SLACK.channel,
      bot_token_file: splitguard.secret("slack-bot", SLACK.botToken),
      app_token_file: by === "socket" ? splitguard.secret("slack-app", SLACK.appToken) : undefined,
      signing_secret_file: by === "callbacks" ? splitguard.secret("slack-signing", SLACK.signingSecret) : undefined,
    };
    splitguard.configure({ slack: { ...slack, ...settings } });
  }

  /** The messages in the channel that speak of this text, such as an incident's id. */
  about(text: string): SlackMessage[] {
    return this.messages.filter((each) => !each.thread_ts && JSON.stringify(each.blocks).includes(text));
  }

  thread({ ts }: SlackMessage): SlackMessage[] {
    return this.messages.filter(({ thread_ts }) => thread_ts === ts);
  }

  /** The payload of a click on the message as it is now. It can be delivered later, or twice. */
  press(message: SlackMessage, actionId: string, user: string): object {
    const button = buttonsOf(message).find(({ action_id }) => action_id === actionId);
    if (!button) throw new Error(`the message has no ${actionId} button`);
    return {
      type: "block_actions",
      user: { id: user },
      team: null,
      api_app_id: "A0LAB",
      channel: { id: SLACK.channel },
      container: { type: "message", message_ts: message.ts, channel_id: SLACK.channel },
      message: structuredClone(message),
      response_url: `${this.url}/response`,
      trigger_id: randomUUID(),
      actions: [{ ...button, block_id: "lab", action_ts: `${Date.now() / 1000}` }],
    };
  }

  /** Delivers a click as a signed callback, and returns the HTTP status. */
  async callBack(to: Splitguard, payload: object, { secret = SLACK.signingSecret, ageSeconds = 0 } = {}) {
    const body = new URLSearchParams({ payload: JSON.stringify(payload) }).toString();
    const timestamp = `${Math.floor(Date.now() / 1000) - ageSeconds}`;
    const headers = {
      "content-type": "application/x-www-form-urlencoded",
      "x-slack-request-timestamp": timestamp,
      "x-slack-signature": `v0=${createHmac("sha256", secret).update(`v0:${timestamp}:${body}`).digest("hex")}`,
    };
    const signal = AbortSignal.timeout(10 * ACK_TIMEOUT_MS);
    return (await fetch(`${to.url}/slack/actions`, { method: "POST", headers, body, signal })).status;
  }

  /** Delivers a click over any one socket, and waits for its acknowledgement. */
  async push(payload: object): Promise<void> {
    const socket = await waitFor("a socket", () => [...this.sockets].at(-1));
    const envelope_id = randomUUID();
    socket.send(JSON.stringify({ type: "interactive", envelope_id, payload, accepts_response_payload: false }));
    await waitFor("the click to be acknowledged", () => this.#acknowledged.has(envelope_id), 10 * ACK_TIMEOUT_MS);
  }

  /** As Slack does every few hours. */
  recycleSockets(): void {
    for (const socket of this.sockets) socket.send(JSON.stringify({ type: "disconnect", reason: "refresh_requested" }));
    this.sockets.clear();
  }

  async listen(lab: Lab): Promise<void> {
    const server = this.#server;
    server.addContentTypeParser("*", { parseAs: "string" }, (_request, body, done) => done(null, body));
    server.post<{ Params: { method: string }; Body?: string }>("/api/:method", async (request, reply) => {
      const { params, headers, body = "" } = request;
      const { weather } = this;
      this.calls.push({ method: params.method, atMs: Date.now(), weather, body });
      if (weather === "slow") await waitFor("better weather", () => this.weather !== "slow", 600_000);
      if (weather === "slow" || weather === "down") return reply.code(503).send("upstream is unavailable");
      if (weather === "rate-limited" || this.#isTooFast(params.method)) {
        return reply.code(429).header("retry-after", this.retryAfterSeconds).send({ ok: false, error: "ratelimited" });
      }
      const answer = this.#answer(params.method, headers.authorization, Object.fromEntries(new URLSearchParams(body)));
      return typeof answer === "string" ? { ok: false, error: answer } : { ok: true, ...answer };
    });
    const verifyClient = ({ req }: { req: { url?: string } }) => this.#tickets.delete(req.url ?? "");
    const sockets = new WebSocketServer({ server: server.server, verifyClient });
    sockets.on("connection", (socket) => {
      this.sockets.add(socket);
      const pings = setInterval(() => socket.ping(), 5000);
      socket.on("message", (data) => this.#acknowledged.add(JSON.parse(String(data)).envelope_id));
      socket.on("close", () => {
        clearInterval(pings);
        this.sockets.delete(socket);
      });
      socket.send(JSON.stringify({ type: "hello", num_connections: this.sockets.size }));
    });
    await server.listen({ host: "127.0.0.1", port: this.port });
    lab.defer(() => {
      this.weather = "down";
      for (const socket of sockets.clients) socket.terminate();
      return server.close();
    });
  }

  #isTooFast(method: string): boolean {
    const rate = RATES[method];
    const recent = this.calls.filter(
      (call) => call.method === method && Date.now() - call.atMs < (rate?.windowMs ?? 0),
    );
    return rate !== undefined && recent.length > rate.calls && this.violations.push(`${method}: too fast`) > 0;
  }

  /** The reply's fields, or the name of an error. */
  #answer(method: string, authorization: string | undefined, fields: Fields): object | string {
    const opensSocket = method === "apps.connections.open";
    if (authorization !== `Bearer ${opensSocket ? SLACK.appToken : SLACK.botToken}`) return "invalid_auth";
    if (opensSocket) {
      const path = `/link/?ticket=${randomUUID()}`;
      this.#tickets.add(path);
      return { url: `ws://127.0.0.1:${this.port}${path}` };
    }
    if (method === "auth.test") return { user_id: "U0BOT" };
    if (!(method in RATES)) return "unknown_method";
    const { channel, ts, thread_ts, user } = fields;
    if (channel !== SLACK.channel) return "channel_not_found";
    const { data: content, error } = slackContent.safeParse({ ...fields, blocks: JSON.parse(fields.blocks ?? "[]") });
    if (!content) {
      this.violations.push(`${method}: ${error.message}`);
      return "invalid_blocks";
    }
    if (method === "chat.postEphemeral") return { message_ts: `${this.whispers.push({ ...content, user })}` };
    if (method === "chat.update") {
      const message = this.messages.find((each) => each.ts === ts);
      return message ? { channel, ts: Object.assign(message, content).ts } : "message_not_found";
    }
    const newTs = `${Math.floor(Date.now() / 1000)}.${`${++this.#sequence}`.padStart(6, "0")}`;
    this.messages.push({ ...content, ts: newTs, thread_ts, broadcast: fields.reply_broadcast === "true" });
    return { channel, ts: newTs };
  }
}

export async function startSlack(lab: Lab): Promise<Slack> {
  const slack = new Slack(await lab.port());
  await slack.listen(lab);
  return slack;
}
