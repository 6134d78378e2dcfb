import { z } from "zod";
import type { Login, Tls } from "../../config/fields.ts";
import { basicAuth, HttpClient } from "../../support/http-client.ts";
import { parseJson } from "./keys.ts";
import type { AgentAnswer } from "./standing.ts";

const STATUS_TIMEOUT_MS = 700;
const REINITIALIZE_TIMEOUT_MS = 30_000;

const status = z.object({
  role: z.string().optional(),
  failsafe_mode_is_active: z.boolean().default(false),
  watchdog_failed: z.boolean().default(false),
});

/** Patroni's REST API. */
export interface Agents {
  /** Never rejects. */
  status(apiUrl: string): Promise<AgentAnswer | "silent">;
  reinitialize(apiUrl: string): Promise<void>;
  close(): void;
}

export function httpAgents({ login, tls }: { login?: Login; tls?: Tls }): Agents {
  const http = new HttpClient(tls);
  return {
    async status(apiUrl) {
      const reply = await http.call(apiUrl, { timeoutMs: STATUS_TIMEOUT_MS }).catch(() => undefined);
      const answer = reply?.status === 200 ? parseJson(reply.text, status) : undefined;
      if (!answer) return "silent";
      return {
        primary: answer.role === "master" || answer.role === "primary",
        failsafeActive: answer.failsafe_mode_is_active,
        watchdogFailed: answer.watchdog_failed,
      };
    },

    async reinitialize(apiUrl) {
      const { status, text } = await http.call(new URL("reinitialize", apiUrl).href, {
        json: { force: true },
        headers: login && basicAuth(login.user, login.password_file?.reveal() ?? ""),
        timeoutMs: REINITIALIZE_TIMEOUT_MS,
      });
      if (status !== 200) throw new Error(`Patroni answered ${status}: ${text.slice(0, 200)}`);
    },

    close: () => http.close(),
  };
}
