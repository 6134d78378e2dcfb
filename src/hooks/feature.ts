import { z } from "zod";
import { scrapedGauge } from "../metrics/gauge.ts";
import type { Feature, Runtime } from "../runtime.ts";
import { UserError } from "../support/errors.ts";
import { type Finding, HOOKS, type Hook, refuses } from "./assess.ts";
import { inquire } from "./inquiry.ts";

const MAX_WAIT_SECONDS = 120;
const hookAccess = { config: { access: "hook" } } as const;

const clusterName = z.string("name the cluster").min(1).max(500);
const call = z.object({ cluster: clusterName, wait: z.coerce.number().min(0.1).max(MAX_WAIT_SECONDS).default(19) });
const check = z.object({ cluster: clusterName.optional() });

const flat = (text: string) => text.replace(/\p{Cc}+/gu, " ");

/** The answers are plain lines, since a shell script reads them. */
export function hooksFeature(runtime: Runtime): Feature {
  const { fleet, clock, log } = runtime;
  const answers = new Map<string, { labels: Record<string, string>; atSeconds: number }>();
  scrapedGauge(
    runtime.registry,
    "splitguard_hook_answer_timestamp_seconds",
    "When a hook last got this finding and decision.",
    (emit) => {
      for (const { labels, atSeconds } of answers.values()) emit(labels, atSeconds);
    },
  );

  function blocks(name: string, kind: Finding["kind"]): boolean {
    const { hooks, mode = "observe" } = runtime.config;
    const onUnknown = hooks.clusters[name]?.on_unknown ?? hooks.on_unknown;
    return refuses(kind, fleet.get(name)?.settings.mode ?? mode, onUnknown);
  }

  /** The script keeps the lines after the first, to know what to do when it gets no answer. */
  function reply(word: string, says: string): string {
    const strict = fleet.clusters.filter(({ name }) => blocks(name, "unknown"));
    return [`${word} ${says}`, ...strict.map(({ name }) => `refuse-unknown ${name}`)]
      .map((line) => `${flat(line)}\n`)
      .join("");
  }

  async function answer(hook: Hook, name: string, actor: string, waitSeconds: number): Promise<string> {
    const cluster = fleet.get(name);
    const isElsewhere = !cluster && fleet.has(name);
    if (isElsewhere) void runtime.requests.add(name, { actor, alert: hook });
    const finding: Finding = cluster
      ? await inquire(runtime, cluster, hook, actor, waitSeconds * 1000)
      : {
          kind: "unknown",
          says: isElsewhere ? `another instance watches ${name}` : `splitguard knows no cluster ${name}`,
        };
    const decision = blocks(name, finding.kind) ? "refuse" : "proceed";
    // A name from the caller never becomes a label.
    const labels = { cluster: cluster?.name ?? "", hook, finding: finding.kind, decision };
    answers.set(JSON.stringify(labels), { labels, atSeconds: clock.wallMs() / 1000 });
    log[finding.kind === "safe" ? "info" : "warn"]({ ...labels, actor }, finding.says);
    return reply(decision, finding.says);
  }

  return {
    routes(app) {
      for (const hook of HOOKS) {
        app.post(`/api/v1/hooks/${hook}`, hookAccess, async ({ query, body, actor }) => {
          const { cluster, wait } = call.parse(body ?? query);
          const answering = answer(hook, cluster, actor.name, wait);
          if (fleet.get(cluster)?.settings.mode !== "observe") return answering;
          answering.catch((error: Error) => log.error({ cluster, hook, error: error.stack }, "a hook's look failed"));
          return reply("proceed", "the mode is observe");
        });
      }
      app.get("/api/v1/hooks/check", hookAccess, async ({ query }) => {
        const { cluster: name } = check.parse(query);
        if (name === undefined) return reply("ok", "the token is accepted");
        const cluster = fleet.get(name);
        if (!cluster) throw new UserError(`splitguard knows no cluster ${name}`, 404);
        const fallback = blocks(name, "unknown") ? "refuses" : "proceeds";
        return reply("ok", `${name} is in ${cluster.settings.mode} mode; when it cannot tell, the hook ${fallback}`);
      });
    },
  };
}
