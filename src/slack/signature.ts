import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";

const MAX_SKEW_SECONDS = 300;

/** Why a request is not taken as Slack's, if it is not. */
export function signatureFault(
  secret: string,
  headers: IncomingHttpHeaders,
  body: Buffer,
  wallMs: number,
): string | undefined {
  const timestamp = String(headers["x-slack-request-timestamp"]);
  const given = /^v0=([0-9a-f]{64})$/.exec(String(headers["x-slack-signature"]))?.[1];
  if (!given || !/^\d+$/.test(timestamp)) return "the request is not signed";
  const expected = createHmac("sha256", secret).update(`v0:${timestamp}:`).update(body).digest();
  if (!timingSafeEqual(expected, Buffer.from(given, "hex"))) return "the signature is wrong";
  const isFresh = Math.abs(wallMs / 1000 - Number(timestamp)) <= MAX_SKEW_SECONDS;
  return isFresh ? undefined : "the signature is more than 5 minutes from this host's clock";
}
