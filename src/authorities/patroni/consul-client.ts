import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { messageOf } from "../../support/errors.ts";
import { HttpClient } from "../../support/http-client.ts";
import type { ConsulSettings } from "./consul-config.ts";

/** Consul drops a client's connections past `http_max_conns_per_client`, by default 100 or 200. */
const MAX_CONNECTIONS = 32;
const BLOCK_SECONDS = 20;
/** Consul adds up to a sixteenth to a blocking query's wait. */
const BLOCK_TIMEOUT_MS = 25_000;
const PAUSE_MS = { afterAnswer: 10, afterFailure: 500 };

export interface ConsulQuery {
  path: string;
  query?: Record<string, string>;
  timeoutMs: number;
  /** Statuses beside 200 that are answers. */
  accept?: readonly number[];
}

export interface ConsulReply {
  status: number;
  text: string;
  /** X-Consul-Index. What it covers depends on the question. */
  index?: number;
}

/** Consul's HTTP API. Only a shard map is ever written. */
export class ConsulClient {
  readonly #settings: ConsulSettings;
  readonly #http: HttpClient;
  readonly #closing = new AbortController();
  readonly #few = pLimit(MAX_CONNECTIONS);
  #preferred = 0;

  constructor(settings: ConsulSettings) {
    this.#settings = settings;
    this.#http = new HttpClient(settings.tls);
  }

  /** Asks the agent that last answered, then each of the others. */
  async get(query: ConsulQuery): Promise<ConsulReply> {
    const { urls } = this.#settings;
    const errors: string[] = [];
    for (const url of [...urls.slice(this.#preferred), ...urls.slice(0, this.#preferred)]) {
      try {
        const reply = await this.#few(() => this.#callAt(url, query));
        this.#preferred = urls.indexOf(url);
        return reply;
      } catch (error) {
        errors.push(`${url}: ${messageOf(error)}`);
      }
    }
    throw new Error(errors.join("; "));
  }

  /** Sent once, to the agent that last answered, since a repeated check-and-set can fail after succeeding. */
  put(query: ConsulQuery, json: unknown): Promise<ConsulReply> {
    return this.#callAt(this.#settings.urls[this.#preferred] as string, query, json);
  }

  /** Keeps a blocking query open on every agent, since a frozen one stays silent, and reports each new index once. */
  follow(path: string, onChange: () => Promise<void>): void {
    const { signal } = this.#closing;
    let reported: number | undefined;
    const followAt = async (url: string) => {
      let index: number | undefined;
      while (!signal.aborted) {
        const query = { index: String(index ?? 0), wait: `${BLOCK_SECONDS}s` };
        const reply = await this.#callAt(url, { path, query, timeoutMs: BLOCK_TIMEOUT_MS }).catch(() => undefined);
        index = reply?.index;
        if (index && index !== reported) {
          reported = index;
          await onChange();
        }
        await sleep(index ? PAUSE_MS.afterAnswer : PAUSE_MS.afterFailure, undefined, { signal }).catch(() => {});
      }
    };
    for (const url of this.#settings.urls) void followAt(url);
  }

  close(): void {
    this.#closing.abort();
    this.#http.close();
  }

  async #callAt(
    url: string,
    { path, query, timeoutMs, accept = [] }: ConsulQuery,
    json?: unknown,
  ): Promise<ConsulReply> {
    const { token_file: token, datacenter } = this.#settings;
    const search = new URLSearchParams({ ...query, ...(datacenter && { dc: datacenter }) });
    const escaped = path.split("/").map(encodeURIComponent).join("/");
    const { status, headers, text } = await this.#http.call(`${url}/v1/${escaped}?${search}`, {
      method: json === undefined ? "GET" : "PUT",
      json,
      headers: token && { "x-consul-token": token.reveal().trim() },
      timeoutMs,
    });
    if (status !== 200 && !accept.includes(status)) {
      const hint =
        status === 403
          ? `; consul.token_file must hold a token that may ${json === undefined ? "read" : "write"} ${path.replace(/[^/]*$/, "")}`
          : "";
      throw new Error(`HTTP ${status}: ${text.trim().slice(0, 200)}${hint}`);
    }
    const index = headers["x-consul-index"];
    return { status, text, index: typeof index === "string" ? Number(index) : undefined };
  }
}
