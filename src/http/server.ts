import { Server as HttpsServer } from "node:https";
import { finished } from "node:stream/promises";
import Fastify, { type FastifyError, type FastifyInstance } from "fastify";
import { z } from "zod";
import type { Config } from "../config/schema.ts";
import { metricsPage } from "../metrics/gauge.ts";
import type { Runtime } from "../runtime.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { mayAccess, type Tokens } from "./auth.ts";

const BODY_LIMIT_BYTES = 64 << 10;
const DRAIN_MS = 3000;

interface Controls {
  tokens(): Tokens;
  isReady(): boolean;
  reload(): Promise<void>;
}

const certificateOf = ({ web: { tls } }: Config) => tls && { cert: tls.cert_file, key: tls.key_file.reveal() };

/** Tokens, errors as JSON, and the routes that every exporter has. */
export function createServer(
  runtime: Runtime,
  controls: Controls,
): { app: FastifyInstance; renewTls(config: Config): void } {
  const app = Fastify({
    https: certificateOf(runtime.config) ?? null,
    bodyLimit: BODY_LIMIT_BYTES,
    requestTimeout: 30_000,
    forceCloseConnections: true,
    routerOptions: { maxParamLength: 1000 },
    // Bodies are checked with zod, so the schema compilers and their memory are never needed.
    schemaController: { compilersFactory: { buildValidator: noCompiler, buildSerializer: noCompiler } },
  }) as FastifyInstance;

  app.decorateRequest("actor");
  app.addHook("onRequest", async (request, reply) => {
    const stated = request.routeOptions.config.access ?? "admin";
    const access = typeof stated === "function" ? stated() : stated;
    if (access === "open" || request.is404) return;
    const actor = controls.tokens().actorOf(request.headers.authorization);
    if (!actor) {
      reply.header("www-authenticate", "Bearer");
      throw new UserError("a valid bearer token is needed", 401);
    }
    if (!mayAccess(actor, access))
      throw new UserError(`the token ${actor.name} has the role ${actor.role}; this needs ${access}`, 403);
    request.actor = actor;
  });

  app.setErrorHandler(async (error: FastifyError, request, reply) => {
    const status = error instanceof z.ZodError ? 400 : (error.statusCode ?? 500);
    const limit = `the body is too large: the limit is ${request.routeOptions.bodyLimit} bytes`;
    // A client that is cut off while it still sends sees a broken pipe, and never the cause.
    if (status === 413) await finished(request.raw.resume(), { signal: AbortSignal.timeout(DRAIN_MS) }).catch(() => {});
    if (status === 500) runtime.log.error({ route: request.routeOptions.url, error: error.stack }, "a request failed");
    return reply.code(status).send({ error: status === 413 ? limit : messageOf(error) });
  });
  app.setNotFoundHandler((_request, reply) => reply.code(404).send({ error: "there is no such route" }));

  const metrics = metricsPage(runtime.registry);
  const open = { config: { access: "open" } } as const;
  app.get("/-/healthy", open, async () => "splitguard is healthy.\n");
  app.get("/-/ready", open, async (_request, reply) =>
    controls.isReady() ? "splitguard is ready.\n" : reply.code(503).send("splitguard is not ready.\n"),
  );
  app.get(
    "/metrics",
    { config: { access: () => (runtime.config.web.metrics_need_token ? "viewer" : "open") } },
    async (_request, reply) => reply.type(runtime.registry.contentType).send(await metrics()),
  );
  app.post("/-/reload", { config: { access: "operator" } }, async () => {
    await controls.reload();
    return { reloaded: true };
  });

  return {
    app,
    renewTls(config) {
      const certificate = certificateOf(config);
      const { server } = app;
      if (server instanceof HttpsServer !== Boolean(certificate))
        throw new UserError("web.tls: turning it on or off needs a restart");
      if (server instanceof HttpsServer && certificate) server.setSecureContext(certificate);
    },
  };
}

function noCompiler(): never {
  throw new Error("routes have no schemas");
}
