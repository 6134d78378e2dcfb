import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { duration } from "../config/fields.ts";
import { WHOLE_FLEET } from "../incidents/holds.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { UserError } from "../support/errors.ts";
import { operator, viewer } from "./auth.ts";
import { clusterView, fleetView, incidentView } from "./views.ts";

const MAX_HOLD_MS = 30 * 24 * 3600_000;

const reason = z.string().trim().min(1).max(1000);
const incidentQuery = z.object({
  open: z.stringbool().default(false),
  cluster: z.string().optional(),
  limit: z.coerce.number().int().min(1).default(1000),
});
const decision = z.strictObject({ plan: z.string("name the plan that you decide on") });
const closing = z.strictObject({ reason: reason.optional() }).default({});
const fencing = z.strictObject({ term: z.string().optional(), dry_run: z.boolean().optional() }).default({});
const holding = z.strictObject({ for: duration.refine((ms) => ms <= MAX_HOLD_MS, "a hold lasts at most 30d"), reason });

type IdParams = { Params: { id: string } };
type ClusterParams = { Params: { cluster: string } };
type NodeParams = { Params: { cluster: string; node: string } };

export function apiFeature(runtime: Runtime): Feature {
  return {
    routes(app) {
      app.get("/api/v1/whoami", viewer, async ({ actor }) => actor);
      incidentRoutes(app, runtime);
      clusterRoutes(app, runtime);
      holdRoutes(app, runtime);
    },
  };
}

function incidentRoutes(app: FastifyInstance, { book, plans }: Runtime): void {
  app.get("/api/v1/incidents", viewer, async ({ query }) => {
    const { open, cluster, limit } = incidentQuery.parse(query);
    const matching = book
      .list()
      .filter((incident) => !(open && incident.outcome) && (cluster ?? incident.cluster) === incident.cluster);
    // An open incident is never pushed out of sight by newer ones.
    return matching.filter(({ outcome }, index) => index < limit || !outcome).map(incidentView);
  });
  app.get<IdParams>("/api/v1/incidents/:id", viewer, async ({ params }) => incidentView(plans.find(params.id)));
  for (const verb of ["approve", "reject"] as const) {
    app.post<IdParams>(`/api/v1/incidents/:id/${verb}`, operator, async ({ params, body, actor }) =>
      incidentView(await plans[verb](params.id, decision.parse(body ?? {}).plan, actor.name)),
    );
  }
  app.post<IdParams>("/api/v1/incidents/:id/close", operator, async ({ params, body, actor }) =>
    incidentView(await plans.close(params.id, actor.name, closing.parse(body).reason)),
  );
}

function clusterRoutes(app: FastifyInstance, runtime: Runtime): void {
  const { fleet, book, byHand, log } = runtime;
  app.get("/api/v1/clusters", viewer, async () => fleetView(fleet.clusters));
  app.get<ClusterParams>("/api/v1/clusters/:cluster", viewer, async ({ params }) =>
    clusterView(fleet.find(params.cluster)),
  );
  app.post<NodeParams>(
    "/api/v1/clusters/:cluster/nodes/:node/fence",
    operator,
    async ({ params: { cluster, node }, body, actor }) => {
      const { term, dry_run } = fencing.parse(body);
      if (runtime.config.approvals.required.fence > 1 && actor.role !== "admin") {
        throw new UserError("a fence needs several approvers, so only the administrator may order one alone", 403);
      }
      return dry_run
        ? byHand.preview(cluster, node)
        : incidentView(await byHand.fence(cluster, node, actor.name, term));
    },
  );
  app.post<NodeParams>(
    "/api/v1/clusters/:cluster/nodes/:node/unfence",
    operator,
    async ({ params: { cluster, node }, actor }) => ({
      lifted: await byHand.unfence(cluster, node, actor.name),
    }),
  );
  app.delete<NodeParams>(
    "/api/v1/clusters/:cluster/nodes/:node",
    operator,
    async ({ params: { cluster, node }, actor }) => {
      const open = book.active(cluster).find((incident) => incident.node === node && !incident.outcome);
      if (open) throw new UserError(`incident ${open.id} is about ${node}; close it first`, 409);
      fleet.forget(cluster, node);
      log.info({ cluster, node, actor: actor.name }, "forgot a node");
      return { forgotten: node };
    },
  );
}

function holdRoutes(app: FastifyInstance, { fleet, holds, log, clock }: Runtime): void {
  app.get("/api/v1/holds", viewer, async () => holds.list());
  app.put<ClusterParams>("/api/v1/holds/:cluster", operator, async ({ params: { cluster }, body, actor }) => {
    const request = holding.parse(body);
    if (cluster !== WHOLE_FLEET && !fleet.has(cluster)) throw new UserError(`there is no cluster ${cluster}`, 404);
    const longer = holds
      .list()
      .find((held) => held.cluster === cluster && Date.parse(held.until) > clock.wallMs() + request.for);
    if (longer)
      throw new UserError(
        `${longer.actor} has a hold on it until ${longer.until}; release that first to shorten it`,
        409,
      );
    const hold = await holds.place(cluster, request.for, request.reason, actor.name);
    log.info(hold, "placed a hold");
    return hold;
  });
  app.delete<ClusterParams>("/api/v1/holds/:cluster", operator, async ({ params: { cluster }, actor }) => {
    if (!holds.list().some((hold) => hold.cluster === cluster))
      throw new UserError(`there is no hold on ${cluster}`, 404);
    await holds.release(cluster);
    log.info({ cluster, actor: actor.name }, "released a hold");
    return { released: cluster };
  });
}
