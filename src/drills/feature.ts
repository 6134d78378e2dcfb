import { z } from "zod";
import { operator, viewer } from "../http/auth.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { UserError } from "../support/errors.ts";
import type { Conductor } from "./conductor.ts";
import { viewOf } from "./config.ts";
import { registerDrillMetrics } from "./metrics.ts";
import { amend, DRILLS, type Drill, drillsIn, KINDS } from "./record.ts";

const TICK_MS = 1000;

const order = z.strictObject({
  kind: z.enum(KINDS, `expected one of ${KINDS.join(", ")}`),
  cluster: z.string("name the cluster"),
  term: z.string().optional(),
  dry_run: z.boolean().optional(),
});
const listing = z.object({ cluster: z.string().optional() });

type IdParams = { Params: { id: string } };

export function drillsFeature(runtime: Runtime): Feature {
  const { journal } = runtime;
  registerDrillMetrics(runtime);
  let loaded: Promise<Conductor> | undefined;
  let timer: NodeJS.Timeout | undefined;

  function conductor(): Promise<Conductor> {
    loaded ??= import("./conductor.ts").then(({ Conductor }) => new Conductor(runtime));
    return loaded;
  }

  /** A fault is undone even if the config has dropped drills since. */
  async function tick(): Promise<void> {
    if (loaded || runtime.config.drills || journal.all(DRILLS).size > 0) (await conductor()).tick();
  }

  function find(id: string) {
    const drill = journal.all<Drill>(DRILLS).get(id);
    if (!drill) throw new UserError(`there is no drill ${id}`, 404);
    return viewOf(runtime.config.drills, drill);
  }

  return {
    routes(app) {
      app.get("/api/v1/drills", viewer, async ({ query }) => {
        const { cluster } = listing.parse(query);
        return drillsIn(journal)
          .filter((drill) => (cluster ?? drill.cluster) === drill.cluster)
          .map((drill) => viewOf(runtime.config.drills, drill));
      });
      app.get<IdParams>("/api/v1/drills/:id", viewer, async ({ params }) => find(params.id));
      app.post("/api/v1/drills", operator, async ({ body, actor }) => {
        const { dry_run, ...wanted } = order.parse(body ?? {});
        if (!dry_run) return find(await (await conductor()).start({ ...wanted, actor: actor.name }));
        const { preflight, previewOf } = await import("./preflight.ts");
        return previewOf(await preflight(runtime, wanted.kind, wanted.cluster));
      });
      app.post<IdParams>("/api/v1/drills/:id/abort", operator, async ({ params: { id }, actor }) => {
        if (find(id).status === "running")
          await amend(journal, id, (draft) => Object.assign(draft, { abort_by: actor.name }));
        return find(id);
      });
    },
    async start() {
      timer = setInterval(tick, TICK_MS);
      await tick();
    },
    async windDown() {
      clearInterval(timer);
      await (await loaded)?.stop();
    },
  };
}
