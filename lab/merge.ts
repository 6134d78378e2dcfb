export type Tree = Record<string, unknown>;

const isTree = (value: unknown): value is Tree => typeof value === "object" && value !== null && !Array.isArray(value);

/** Lays config overrides over a base. Maps merge, anything else replaces, and `undefined` removes the key. */
export function merge(base: Tree, ...overrides: (Tree | undefined)[]): Tree {
  const merged = { ...base };
  for (const [key, value] of overrides.flatMap((override) => Object.entries(override ?? {}))) {
    const old = merged[key];
    if (value === undefined) delete merged[key];
    else merged[key] = isTree(value) ? merge(isTree(old) ? old : {}, value) : value;
  }
  return merged;
}
