import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { repositoryDir } from "../../lab/index.ts";

export const pathOf = (file: string) => join(repositoryDir, file);
export const read = (file: string) => readFileSync(pathOf(file), "utf8");

interface Rule {
  alert?: string;
  record?: string;
  expr: string;
  for?: string;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

const RULES_FILE = "rules/splitguard.rules.yml";
export const groups = (load(read(RULES_FILE)) as { groups: { name: string; rules: Rule[] }[] }).groups;
export const rules = groups.flatMap((group) => group.rules);
export const alerts = Object.fromEntries(rules.flatMap((rule) => (rule.alert ? [[rule.alert, rule]] : [])));

/** The exporter's metrics that a query or a page names. */
export const metricsIn = (text: string) => [
  ...new Set(text.match(/(?<![\w:])(?:splitguard_|pg_is_in_|process_|nodejs_)\w+/g)),
];
