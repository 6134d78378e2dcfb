import { open } from "node:fs/promises";
import { join } from "node:path";
import type { FastifyInstance } from "fastify";
import { operator, viewer } from "../../http/auth.ts";
import { incidentView } from "../../http/views.ts";
import { OUTPUTS } from "../../recovery/outputs.ts";
import type { Runtime } from "../../runtime.ts";
import { UserError } from "../../support/errors.ts";
import type { ReconcilePlaybook } from "./playbook.ts";
import { postmortem } from "./postmortem.ts";

const TYPES = new Map([
  [OUTPUTS.report, "text/html"],
  [OUTPUTS.rows, "application/x-ndjson"],
  [OUTPUTS.script, "text/plain"],
  [OUTPUTS.summary, "application/json"],
]);

type IdParams = { Params: { id: string } };
type FileParams = { Params: { id: string; file: string } };

export function reconcileRoutes(app: FastifyInstance, { plans }: Runtime, playbook: ReconcilePlaybook): void {
  for (const kind of ["replay", "rejoin", "rebuild"] as const) {
    app.post<IdParams>(`/api/v1/incidents/:id/${kind}`, operator, async ({ params, actor }) => {
      await playbook.request(params.id, kind, actor.name);
      return incidentView(plans.find(params.id));
    });
  }
  app.get<IdParams>("/api/v1/incidents/:id/postmortem", viewer, async ({ params }) => ({
    markdown: postmortem(plans.find(params.id)),
  }));
  // These hold the application's rows, which a viewer may not see.
  app.get<FileParams>("/api/v1/incidents/:id/recovery/:file", operator, async ({ params: { id, file } }, reply) => {
    const { recovery_dir, instance } = plans.find(id).reconciliation ?? {};
    const type = TYPES.get(file);
    if (!type || recovery_dir === undefined) throw new UserError(`incident ${id} has no such file`, 404);
    const handle = await open(join(recovery_dir, file)).catch(() => {
      throw new UserError(`${file} is not here; it was written to ${recovery_dir} on instance ${instance}`, 404);
    });
    const policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'";
    reply.headers({
      "cache-control": "no-store",
      "content-security-policy": policy,
      "x-content-type-options": "nosniff",
    });
    return reply.type(`${type}; charset=utf-8`).send(handle.createReadStream());
  });
}
