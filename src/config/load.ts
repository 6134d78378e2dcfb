import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { CORE_SCHEMA, load, mergeTag } from "js-yaml";
import type { z } from "zod";
import { UserError } from "../support/errors.ts";
import { inconsistencies } from "./consistency.ts";
import { fileFields, readTextFile } from "./fields.ts";
import { describeReadError, refuseTemplate } from "./read-errors.ts";
import { type Config, configSchema } from "./schema.ts";

const MAX_DEPTH = 20;
/** Aliases can make a small file stand for a huge document. */
const MAX_VALUES = 500_000;

/** No error from here quotes the file, since any line of it may hold a password by mistake. */
export function loadConfig(file: string): Config {
  const fail = (problems: string[]) => new UserError(problems.map((problem) => `${file}: ${problem}`).join("\n"));
  let document: unknown;
  try {
    document = withoutNulls(parse(readTextFile(file)), { left: MAX_VALUES });
  } catch (error) {
    const hint = existsSync(file) ? "" : "; name one with --config.file, or make one with splitguard init";
    throw fail([describeReadError(error) + hint]);
  }
  const result = configSchema(fileFields(dirname(resolve(file)))).safeParse(document, { reportInput: true });
  if (!result.success) throw fail(result.error.issues.flatMap((issue) => describeIssue(issue, document)));
  const problems = inconsistencies(result.data);
  if (problems.length > 0) throw fail(problems);
  return result.data;
}

function parse(text: string): unknown {
  try {
    return load(text, { schema: CORE_SCHEMA.withTags(mergeTag), maxDepth: MAX_DEPTH });
  } catch (error) {
    // Only now, as a quoted word of a command may hold double braces.
    refuseTemplate(text);
    throw error;
  }
}

/** A key with nothing after it, as left when its lines are commented out, counts as absent. */
function withoutNulls(value: unknown, budget: { left: number }, depth = 0): unknown {
  if (budget.left-- < 0 || depth > MAX_DEPTH)
    throw new Error(`its aliases expand to more than ${MAX_VALUES} values or ${MAX_DEPTH} levels`);
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, budget, depth + 1));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, withoutNulls(item ?? undefined, budget, depth + 1)]),
  );
}

function describeIssue(issue: z.core.$ZodIssue, document: unknown): string[] {
  const path = pathAsWritten(issue.path, document);
  const at = (...more: string[]) => [...path, ...more].join(".") || "the top level";
  if (issue.code !== "unrecognized_keys") {
    const missing = issue.input === undefined && (issue.code === "invalid_type" || issue.code === "invalid_value");
    return [`${at()}: ${missing ? "is missing" : issue.message.replace(/^Invalid (input|option): /, "")}`];
  }
  return issue.keys.map((key) => {
    if (/^(password|token)$/.test(key)) return `${at(key)}: unknown key; secrets go in a file, named by ${key}_file`;
    const looksLikeKey = /^[A-Za-z][\w.-]{0,39}$/.test(key) && (issue.input?.[key] !== undefined || path.length === 0);
    return looksLikeKey
      ? `${at(key)}: unknown key`
      : `${at()}: holds an unknown key that is not shown, as it may be a secret`;
  });
}

/** A section that may be one entry or a list is checked as a list. The index is left out where none was written. */
function pathAsWritten(path: readonly PropertyKey[], document: unknown): string[] {
  let value = document;
  return path.flatMap((key) => {
    if (typeof key === "number" && !Array.isArray(value)) return [];
    value = (value as Record<PropertyKey, unknown> | undefined)?.[key];
    return [String(key)];
  });
}
