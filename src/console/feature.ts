import { readFile } from "node:fs/promises";
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { viewer } from "../http/auth.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { feedSource, incidentRow } from "./feed.ts";

const MAX_CLOSED_INCIDENTS = 500;

const LOCKED = "default-src 'none'; base-uri 'none'; form-action 'none'";
const OWN_FILES = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'";
const PAGE_POLICY = `${LOCKED}; ${OWN_FILES}; frame-ancestors 'none'; require-trusted-types-for 'script'`;
/** The page fills this frame with a recovery report, which has styles of its own and may run nothing. */
const FRAME_POLICY = `${LOCKED}; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox allow-same-origin`;

/** They hold no data, so they need no token. The token is never a cookie, so no other site can send it. */
const FILES: [route: string, file: string, type: string, policy?: string][] = [
  ["/", "assets/console/index.html", "text/html"],
  ["/console/frame.html", "assets/console/frame.html", "text/html", FRAME_POLICY],
  ["/console/icon.svg", "assets/console/icon.svg", "image/svg+xml"],
  ["/console/main.js", "dist/console/page/main.js", "text/javascript"],
  ["/console/main.css", "dist/console/page/main.css", "text/css"],
];

const incidentQuery = z.object({ cluster: z.string().optional() });

export function consoleFeature(runtime: Runtime): Feature {
  return {
    routes(app) {
      fileRoutes(app);
      dataRoutes(app, runtime);
    },
  };
}

function fileRoutes(app: FastifyInstance): void {
  for (const [route, file, type, policy = PAGE_POLICY] of FILES) {
    app.get(route, { config: { access: "open" } }, async (_request, reply) => {
      const content = await readFile(new URL(`../../${file}`, import.meta.url));
      reply.headers({
        "content-type": `${type}; charset=utf-8`,
        "content-security-policy": policy,
        "cross-origin-opener-policy": "same-origin",
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cache-control": "no-cache",
      });
      return content;
    });
  }
}

function dataRoutes(app: FastifyInstance, runtime: Runtime): void {
  const feed = feedSource(runtime);
  app.get("/api/v1/console/feed", viewer, async ({ headers }, reply) => {
    const { body, etag } = await feed();
    reply.headers({ etag, "cache-control": "no-store" });
    // A proxy that compresses marks the tag as weak.
    return headers["if-none-match"]?.endsWith(etag)
      ? reply.code(304).send()
      : reply.type("application/json").send(body);
  });
  app.get("/api/v1/console/incidents", viewer, async ({ query }) => {
    const { cluster } = incidentQuery.parse(query);
    return runtime.book
      .list()
      .filter((incident) => (cluster ?? incident.cluster) === incident.cluster)
      .filter(({ outcome }, index) => !outcome || index < MAX_CLOSED_INCIDENTS)
      .map(incidentRow);
  });
}
