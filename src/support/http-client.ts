import { EventEmitter } from "node:events";
import { Agent, type Dispatcher, request } from "undici";
import { type Tls, tlsOptions } from "../config/fields.ts";
import { withDeadline } from "./deadline.ts";

export interface Call {
  method?: Dispatcher.HttpMethod;
  headers?: Record<string, string>;
  json?: unknown;
  timeoutMs: number;
}

export interface Reply {
  status: number;
  headers: Dispatcher.ResponseData["headers"];
  text: string;
}

/** HTTP with kept-alive connections, a deadline on every call and no retries. */
export class HttpClient {
  readonly dispatcher: Dispatcher;

  /** `ownCertificate` is trusted under any name: the CLI reaches its own server by a local address. */
  constructor(tls?: Tls, ownCertificate?: string) {
    const pinned = { ca: ownCertificate, allowPartialTrustChain: true, checkServerIdentity: () => undefined };
    this.dispatcher = new Agent({
      connect: ownCertificate ? pinned : tls && tlsOptions(tls),
      maxResponseSize: 256 << 20,
      keepAliveTimeout: 20_000,
    });
  }

  /** undici heeds a signal only once it is connected, and a dead host or a full backlog never lets it get that far. */
  call(url: string, call: Call): Promise<Reply> {
    // undici takes an emitter for a signal, which costs a fraction of an AbortSignal.
    const signal = Object.assign(new EventEmitter(), { aborted: false });
    return withDeadline(this.#send(url, call, signal), call.timeoutMs, new URL(url).host).catch((error) => {
      signal.aborted = true;
      signal.emit("abort");
      throw error;
    });
  }

  async #send(url: string, { method, headers, json }: Call, signal: EventEmitter): Promise<Reply> {
    const hasBody = json !== undefined;
    const response = await request(url, {
      dispatcher: this.dispatcher,
      method: method ?? (hasBody ? "POST" : "GET"),
      headers: hasBody ? { "content-type": "application/json", ...headers } : headers,
      body: hasBody ? JSON.stringify(json) : undefined,
      signal,
    });
    return { status: response.statusCode, headers: response.headers, text: await response.body.text() };
  }

  close(): void {
    void this.dispatcher.destroy();
  }
}

export function basicAuth(user: string, password: string): Record<string, string> {
  return { authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}` };
}
