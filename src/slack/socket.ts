import { SocketModeClient } from "@slack/socket-mode";
import type { WebClientOptions } from "@slack/web-api";
import type { Dispatcher } from "undici";
import { withDeadline } from "../support/deadline.ts";
import { quietLogger } from "./api.ts";

const HELLO_TIMEOUT_MS = 40_000;

interface Envelope {
  ack(): Promise<void>;
  body: unknown;
}

export interface SocketOptions {
  readonly appToken: string;
  readonly clientOptions: WebClientOptions;
  readonly proxy?: Dispatcher;
  readonly signal: AbortSignal;
  onClick(payload: unknown): void;
}

/**
 * Socket Mode. The caller reconnects, because the library's own reconnection ends in an unhandled rejection when
 * Slack is down.
 */
export class ClickSocket {
  connected = false;
  readonly #options: SocketOptions;

  constructor(options: SocketOptions) {
    this.#options = options;
  }

  /** Opens a socket unless one is open, and resolves with whether it had to. */
  async keepOpen(): Promise<boolean> {
    if (this.connected) return false;
    const { appToken, clientOptions, proxy, signal, onClick } = this.#options;
    const client = new SocketModeClient({
      appToken,
      clientOptions,
      dispatcher: proxy,
      logger: quietLogger,
      autoReconnectEnabled: false,
    });
    const close = () => void client.disconnect();
    signal.addEventListener("abort", close);
    client.on("interactive", ({ ack, body }: Envelope) => {
      // The click counts even if Slack never hears that it arrived: a repeat is refused.
      ack().catch(() => {});
      onClick(body);
    });
    client.once("connected", () => {
      this.connected = true;
      client.once("disconnected", () => {
        this.connected = false;
        signal.removeEventListener("abort", close);
      });
    });
    try {
      await withDeadline(client.start(), HELLO_TIMEOUT_MS, "Slack's socket");
      return true;
    } catch (error) {
      signal.removeEventListener("abort", close);
      close();
      throw error ?? new Error("the socket closed before Slack's greeting");
    }
  }
}
