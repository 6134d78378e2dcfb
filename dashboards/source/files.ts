import { readFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "./board.ts";
import { fleet } from "./fleet.ts";
import { incidents } from "./incidents.ts";
import { shard } from "./shard.ts";

export const ROOT = join(import.meta.dirname, "..", "..");
const CHART_FILES = "deploy/helm/splitguard/files";

/** Every generated file by its path. The chart gets copies: Helm reads nothing outside it, and npm drops links. */
export function generatedFiles(): Record<string, string> {
  const files: Record<string, string> = {
    [`${CHART_FILES}/splitguard.rules.yml`]: readFileSync(join(ROOT, "rules/splitguard.rules.yml"), "utf8"),
  };
  for (const board of [fleet, shard, incidents]) {
    const dashboard = build(board);
    files[`dashboards/${board.uid}.json`] = `${JSON.stringify(dashboard, undefined, 2)}\n`;
    files[`${CHART_FILES}/${board.uid}.json`] = `${JSON.stringify(dashboard)}\n`;
  }
  return files;
}
