import { isDeepStrictEqual } from "node:util";
import type { FastifyInstance } from "fastify";
import pLimit from "p-limit";
import type { Feature, Runtime } from "../runtime.ts";
import { UserError } from "../support/errors.ts";
import type { Bridge } from "./bridge.ts";
import { registerSlackMetrics } from "./metrics.ts";
import { signatureFault } from "./signature.ts";

/** A click carries the whole message that was clicked, percent-encoded. */
const BODY_LIMIT_BYTES = 1 << 20;

export function slackFeature(runtime: Runtime): Feature {
  let bridge: Bridge | undefined;
  let inForce: unknown;
  const counters = registerSlackMetrics(runtime.registry, () => bridge);
  const inTurn = pLimit(1);

  const configure = () =>
    inTurn(async () => {
      const { slack, external_url } = runtime.config;
      if (isDeepStrictEqual(inForce, [slack, external_url])) return;
      inForce = [slack, external_url];
      await bridge?.close();
      // Slack's libraries take some 20 MiB, so they are loaded only for those who use them.
      bridge = slack && (await (await import("./bridge.ts")).Bridge.open(runtime, slack, counters));
    });

  async function callbackRoute(app: FastifyInstance): Promise<void> {
    // The signature covers the bytes as sent.
    app.removeAllContentTypeParsers();
    app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
    const options = { config: { access: "open" }, bodyLimit: BODY_LIMIT_BYTES } as const;
    app.post<{ Body?: Buffer }>("/slack/actions", options, async ({ headers, body = Buffer.alloc(0) }, reply) => {
      const secret = runtime.config.slack?.signing_secret_file?.reveal().trim();
      if (!secret) throw new UserError("Slack callbacks are off: slack.signing_secret_file is not set", 404);
      const fault = signatureFault(secret, headers, body, runtime.clock.wallMs());
      if (fault) {
        counters.clicks.inc({ outcome: "bad_signature" });
        throw new UserError(fault, 401);
      }
      if (!bridge) throw new UserError("splitguard is starting", 503);
      // Slack wants its answer within 3 s, whatever the journal's disk is doing.
      void bridge.click(payloadOf(body));
      return reply.send();
    });
  }

  return {
    routes: (app) => void app.register(callbackRoute),
    start: configure,
    reloaded: configure,
    stop: () => inTurn(() => bridge?.close()),
  };
}

/** Slack's own check of the certificate has no payload. */
function payloadOf(body: Buffer): unknown {
  try {
    return JSON.parse(new URLSearchParams(body.toString()).get("payload") ?? "null");
  } catch {
    throw new UserError("the payload is not JSON");
  }
}
