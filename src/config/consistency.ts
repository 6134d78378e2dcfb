import { unknownApproverTokens } from "../slack/config.ts";
import { declaredClusters, enginesInUse } from "./clusters.ts";
import type { Config } from "./schema.ts";

const ENGINES = ["postgres", "mysql"] as const;

/** What is wrong between keys that are each well formed, as "key: cause". */
export function inconsistencies(config: Config): string[] {
  const problems: string[] = [];
  const check = (holds: unknown, key: string, cause: string) => holds || problems.push(`${key}: ${cause}`);
  const unique = (key: string, what: string, values: readonly string[]) =>
    check(new Set(values).size === values.length, key, `two entries have the same ${what}`);

  check(
    enginesInUse(config).length > 0,
    "patroni",
    "there is nothing to watch; give patroni, orchestrator, or clusters with nodes",
  );
  check(
    config.patroni.length === 0 || config.postgres.monitor,
    "postgres.monitor",
    "is needed to probe Patroni's nodes",
  );
  check(
    config.orchestrator.length === 0 || config.mysql.monitor,
    "mysql.monitor",
    "is needed to probe orchestrator's nodes",
  );
  for (const { name, engine, logins } of declaredClusters(config)) {
    check(logins.monitor, `${engine}.monitor`, `is needed to probe the cluster ${name}`);
  }

  const stateMode = "must be stated when there is a fencer login: observe, approve or auto";
  check(config.mode || !ENGINES.some((engine) => config[engine].fencer), "mode", stateMode);
  for (const [index, entry] of config.clusters.entries()) {
    const key = `clusters.${index}`;
    const hasNodes = Object.keys(entry.nodes).length > 0;
    check(entry.engine || !hasNodes, `${key}.engine`, "is needed with nodes: postgres or mysql");
    check(entry.mode || config.mode || !ENGINES.some((engine) => entry[engine]?.fencer), `${key}.mode`, stateMode);
    check(
      hasNodes || config.patroni.length + config.orchestrator.length > 0,
      `${key}.nodes`,
      "is needed, as no manager is configured",
    );
  }

  unique(
    "clusters",
    "name",
    config.clusters.map(({ name }) => name),
  );
  unique(
    "patroni",
    "name",
    [...config.patroni, ...config.orchestrator].map(({ name }) => name),
  );
  unique("tokens", "name (admin and splitguard are taken)", [
    "admin",
    "splitguard",
    ...config.tokens.map(({ name }) => name),
  ]);
  const secrets = [config.token_file, ...config.tokens.map(({ token_file }) => token_file)];
  unique(
    "tokens",
    "token, or the administrator's",
    secrets.flatMap((secret) => secret?.reveal().trim() ?? []),
  );
  return [...problems, ...unknownApproverTokens(config.slack, ["admin", ...config.tokens.map(({ name }) => name)])];
}
