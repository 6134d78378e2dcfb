import type { Clock } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { basicAuth, HttpClient } from "../support/http-client.ts";
import type { Log } from "../support/log.ts";
import type { AlertmanagerSettings } from "./config.ts";
import type { Finding } from "./findings.ts";
import { Outbox } from "./outbox.ts";

const TIMEOUT_MS = 5000;
/** So that a wrong address or token shows before the night on which it matters. */
const IDLE_CHECK_MS = 60_000;

/** One Alertmanager. Each has at most one call under way, and one that hangs delays no other. */
export class AlertmanagerPeer {
  readonly url: string;
  /** Of the last call; undefined before the first. */
  failing?: boolean;
  readonly #outbox = new Outbox();
  readonly #http: HttpClient;
  readonly #headers: Record<string, string>;
  readonly #clock: Clock;
  readonly #log: Log;
  #busy = false;
  #calledAtMs = Number.NEGATIVE_INFINITY;

  constructor(url: string, { tls, login, token_file }: AlertmanagerSettings, clock: Clock, log: Log) {
    this.url = url;
    this.#http = new HttpClient(tls);
    this.#headers = {
      ...(login && basicAuth(login.user, login.password_file?.reveal() ?? "")),
      ...(token_file && { authorization: `Bearer ${token_file.reveal().trim()}` }),
    };
    this.#clock = clock;
    this.#log = log;
  }

  /** Never rejects. What is not delivered is due again at the next turn. */
  async push(findings: readonly Finding[]): Promise<void> {
    if (this.#busy) return;
    const wallMs = this.#clock.wallMs();
    const alerts = this.#outbox.due(findings, wallMs);
    if (alerts.length === 0 && this.#clock.nowMs() - this.#calledAtMs < IDLE_CHECK_MS) return;
    this.#busy = true;
    this.#calledAtMs = this.#clock.nowMs();
    try {
      const call = { json: alerts, headers: this.#headers, timeoutMs: TIMEOUT_MS };
      const { status } = await this.#http.call(`${this.url}/api/v2/alerts`, call);
      // The reply is left out: a proxy's error page may repeat the request's headers.
      if (status >= 300) throw new Error(`it answered ${status}`);
      this.#outbox.delivered(alerts, wallMs);
      if (this.failing) this.#log.info({ alertmanager: this.url }, "Alertmanager takes pushes again");
      this.failing = false;
    } catch (error) {
      if (!this.failing)
        this.#log.warn({ alertmanager: this.url, error: messageOf(error) }, "cannot push to Alertmanager");
      this.failing = true;
    } finally {
      this.#busy = false;
    }
  }

  close(): void {
    this.#http.close();
  }
}
