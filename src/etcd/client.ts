import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { messageOf } from "../support/errors.ts";
import { HttpClient } from "../support/http-client.ts";
import type { EtcdSettings } from "./config.ts";

/** 64-bit numbers arrive as decimal strings, bytes as base64, and zero values not at all. */
export interface EtcdKeyValue {
  key: string;
  value?: string;
  create_revision?: string;
  mod_revision: string;
  version?: string;
  lease?: string;
}

export interface EtcdReply {
  header: { cluster_id: string; member_id: string; revision: string };
}

export interface EtcdEvent {
  type?: "PUT" | "DELETE";
  kv: EtcdKeyValue;
}

export const toBase64 = (text: string) => Buffer.from(text).toString("base64");
export const fromBase64 = (text = "") => Buffer.from(text, "base64").toString();

/** The range of every key under `prefix`, which must end in a slash. */
export function keysUnder(prefix: string): { key: string; range_end: string } {
  return { key: toBase64(prefix), range_end: toBase64(`${prefix.slice(0, -1)}0`) };
}

/** The server has answered, and another would say the same. */
const FINAL_ANSWER = /compacted|future revision|permission denied|authentication failed|user name is empty/;
const NEEDS_NEW_TOKEN = /invalid auth token|revision of auth store is old|user name is empty/;
/** Patroni carries on without its login then, so its clusters still need watching. */
const AUTH_OFF = "authentication is not enabled";

/**
 * etcd through its JSON gateway, the path that Patroni itself uses. Writes are never retried, since a repeated
 * compare-and-swap can report failure after succeeding.
 */
export class EtcdClient {
  readonly endpoints: readonly string[];
  readonly #settings: EtcdSettings;
  readonly #http: HttpClient;
  readonly #closing = new AbortController();
  /** Tokens of the default kind are only good for a short while, so each endpoint gets its own on demand. */
  readonly #tokens = new Map<string, Promise<string>>();
  #preferred = 0;

  constructor(settings: EtcdSettings) {
    this.endpoints = settings.endpoints;
    this.#settings = settings;
    this.#http = new HttpClient(settings.tls);
  }

  /** Asks the endpoint that last answered, and the next one too whenever an answer is slow or fails. */
  read<Reply>(path: string, body: unknown, timeoutMs: number): Promise<Reply & EtcdReply> {
    const first = this.#preferred;
    const count = this.endpoints.length;
    return new Promise((resolve, reject) => {
      const errors: string[] = [];
      let asked = 0;
      let hedge: NodeJS.Timeout | undefined;
      const askNext = () => {
        clearTimeout(hedge);
        if (asked === count) return;
        const index = (first + asked++) % count;
        if (asked < count) hedge = setTimeout(askNext, timeoutMs / 10);
        this.callAt<Reply>(this.endpoints[index] as string, path, body, timeoutMs).then(
          (reply) => {
            if (asked <= count) this.#preferred = index;
            asked = count + 1;
            clearTimeout(hedge);
            resolve(reply);
          },
          (error) => {
            errors.push(`${this.endpoints[index]}: ${messageOf(error)}`);
            if (errors.length === count || FINAL_ANSWER.test(messageOf(error))) {
              clearTimeout(hedge);
              reject(new Error(errors.join("; ")));
            } else if (asked < count) askNext();
          },
        );
      };
      askNext();
    });
  }

  /** Sent once, to the endpoint that last answered. After a failure its outcome is unknown. */
  async write<Reply>(path: string, body: unknown, timeoutMs: number): Promise<Reply & EtcdReply> {
    const index = this.#preferred;
    try {
      return await this.callAt<Reply>(this.endpoints[index] as string, path, body, timeoutMs);
    } catch (error) {
      if (this.#preferred === index) this.#preferred = (index + 1) % this.endpoints.length;
      throw error;
    }
  }

  async callAt<Reply>(endpoint: string, path: string, json: unknown, timeoutMs: number): Promise<Reply & EtcdReply> {
    const send = async () =>
      this.#http.call(`${endpoint}/v3/${path}`, { json, timeoutMs, headers: await this.#authorization(endpoint) });
    let answer = await send();
    if (this.#settings.login && NEEDS_NEW_TOKEN.test(answer.status === 200 ? "" : answer.text)) {
      this.#tokens.delete(endpoint);
      answer = await send();
    }
    return parseAnswer(answer);
  }

  /**
   * Streams events from one endpoint until `close`, connecting again after any failure. Events in between are
   * lost, and `onEvents` is called with none at each new start: a watch is a hint, never the record.
   */
  async watchAt(endpoint: string, create: object, onEvents: (events: EtcdEvent[]) => void): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      try {
        // A watch cannot renew an expired token by itself.
        this.#tokens.delete(endpoint);
        const { body } = await request(`${endpoint}/v3/watch`, {
          dispatcher: this.#http.dispatcher,
          method: "POST",
          headers: await this.#authorization(endpoint),
          body: JSON.stringify({ create_request: create }),
          headersTimeout: 5000,
          // A connection that died without a word looks like a quiet one.
          bodyTimeout: 60_000,
        });
        try {
          for await (const line of createInterface({ input: body })) {
            const { result } = JSON.parse(line);
            if (!result || result.canceled) break;
            onEvents(result.events ?? []);
          }
        } finally {
          body.on("error", () => {}).destroy();
        }
      } catch {
        // Polling covers the gap, and reports an endpoint that stays down.
      }
      await sleep(500, undefined, { signal }).catch(() => {});
    }
  }

  close(): void {
    this.#closing.abort();
    this.#http.close();
  }

  async #authorization(endpoint: string): Promise<Record<string, string>> {
    const { login } = this.#settings;
    if (!login) return {};
    const json = { name: login.user, password: login.password_file?.reveal() };
    const token =
      this.#tokens.get(endpoint) ??
      this.#http
        .call(`${endpoint}/v3/auth/authenticate`, { json, timeoutMs: 3000 })
        .then((answer) => (answer.text.includes(AUTH_OFF) ? "" : parseAnswer<{ token: string }>(answer).token));
    this.#tokens.set(endpoint, token);
    try {
      const authorization = await token;
      return authorization ? { authorization } : {};
    } catch (error) {
      this.#tokens.delete(endpoint);
      throw error;
    }
  }
}

function parseAnswer<Reply>({ status, text }: { status: number; text: string }): Reply & EtcdReply {
  if (status === 200) return JSON.parse(text);
  if (status === 404 && !text.includes("etcdserver"))
    throw new Error("it has no v3 JSON gateway (enable-grpc-gateway)");
  throw new Error(/"message":"([^"]*)"/.exec(text)?.[1] ?? `HTTP ${status} ${text.trim().slice(0, 200)}`.trim());
}
