import { z } from "zod";
import { commandLine, duration, type FileFields } from "../../config/fields.ts";
import { isPlainWord, PLAIN_WORD_RULE, placeholdersOf } from "../../support/placeholders.ts";

/** The layers that need no settings here. */
const BUILT_IN = ["sql", "routers"] as const;
const RESERVED_NAMES: readonly string[] = BUILT_IN;
const NODE_FACTS: readonly string[] = ["cluster", "node", "host", "port"];
/** Nothing else runs in a cluster while one of its layers does. */
const MAX_WAIT_MS = 120_000;

const word = z.union([z.string(), z.int().transform(String)]).refine(isPlainWord, PLAIN_WORD_RULE);
const values = z
  .record(
    z.string(),
    z.preprocess((value) => [value].flat(), z.array(word).min(1)),
  )
  .refine((map) => !NODE_FACTS.some((name) => name in map), `${NODE_FACTS.join(", ")} are filled in by splitguard`);
const command = z
  .unknown()
  // To YAML, a bare {host} is a map.
  .refine((words) => !Array.isArray(words) || words.every((item) => typeof item !== "object"), {
    error: 'put quotes around a placeholder, as in "{host}"',
    abort: true,
  })
  .pipe(commandLine)
  .refine((words) => placeholdersOf(words.slice(0, 1)).length === 0, "the program cannot hold a placeholder");
/** A command whose placeholders are all among `names`. */
export const commandWith = (names: readonly string[]) =>
  command.refine(
    (words) => placeholdersOf(words).every((name) => names.includes(name)),
    `it may hold ${names.map((name) => `{${name}}`).join(", ") || "no placeholder"}; write {{name}} for that very text`,
  );
export const environmentFields = (fields: FileFields) => ({
  env: z.record(z.string(), z.coerce.string()).default({}),
  env_files: z.record(z.string(), fields.secretFile).default({}),
});
const wait = duration.refine((ms) => ms <= MAX_WAIT_MS, "must be at most 2m").prefault("10s");

const commandLayerSchema = (fields: FileFields) =>
  z
    .strictObject({
      name: z
        .string()
        .regex(/^[\w-]{1,40}$/, "expected up to 40 letters, digits, _ and -")
        .refine((name) => !RESERVED_NAMES.includes(name), "that name belongs to a built-in layer"),
      apply: command,
      undo: command,
      verify: command.optional(),
      verify_output: z.string().trim().min(1).optional(),
      harmless_error: z.string().trim().min(1).optional(),
      timeout: wait,
      verify_timeout: wait,
      recheck_interval: duration.prefault("30s"),
      values: values.default({}),
      nodes: z.record(z.string(), values).default({}),
      ...environmentFields(fields),
    })
    .superRefine((layer, context) => {
      const complain = (path: string[], message: string) => context.addIssue({ code: "custom", path, message });
      for (const key of ["verify_output", "harmless_error"] as const)
        if (layer[key] !== undefined && !layer.verify) complain([key], "needs a verify command");
      const perNode = placeholdersOf([...layer.apply, ...layer.undo, ...(layer.verify ?? [])]).filter(
        (name) => !NODE_FACTS.includes(name) && !Object.hasOwn(layer.values, name),
      );
      for (const name of perNode) {
        const lacking = Object.entries(layer.nodes).filter(([, own]) => !Object.hasOwn(own, name));
        if (lacking.length === Object.keys(layer.nodes).length)
          complain(
            [],
            `{${name}} has no value: give one under values or nodes, or write {{${name}}} for that very text`,
          );
        else for (const [node] of lacking) complain(["nodes", node], `has no value for {${name}}`);
      }
    })
    .transform((layer) => ({ ...layer, cwd: fields.baseDir }));

export type CommandLayerSettings = z.output<ReturnType<typeof commandLayerSchema>>;

export function fenceLayersSchema(fields: FileFields) {
  const builtIn = z.enum(BUILT_IN, `expected ${BUILT_IN.join(" or ")}, or a map with name, apply and undo`);
  // A union would report only that neither form fits, and hide which key is wrong.
  const entry = z.unknown().transform((value, context) => {
    const result = (typeof value === "string" ? builtIn : commandLayerSchema(fields)).safeParse(value, {
      reportInput: true,
    });
    for (const issue of result.error?.issues ?? []) context.addIssue({ ...issue });
    return result.data ?? z.NEVER;
  });
  return z
    .array(entry)
    .min(1, "expected at least one layer")
    .refine(
      (layers) =>
        new Set(layers.map((layer) => (typeof layer === "string" ? layer : layer.name))).size === layers.length,
      "two layers have the same name",
    );
}
