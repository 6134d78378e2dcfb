/** A `backend` or `listen` section, with the lines of the `defaults` that it inherits first. */
export interface Backend {
  readonly name: string;
  readonly lines: readonly (readonly string[])[];
}

const SECTION =
  /^(global|defaults|frontend|backend|listen|userlist|peers|resolvers|mailers|program|cache|ring|http-errors|log-forward)$/;

export function parseHaproxy(text: string): Backend[] {
  const backends: Backend[] = [];
  const named = new Map<string | undefined, string[][]>();
  let defaults: string[][] = [];
  let lines: string[][] = [];
  for (const line of text.split(/\r\n?|\n/)) {
    const words = line
      .replace(/(^|[^\\])#.*/, "$1")
      .trim()
      .split(/\s+/)
      .map((word) => word.replace(/^["']|["']$/g, ""));
    const [keyword = "", name = ""] = words;
    if (!SECTION.test(keyword)) {
      lines.push(words);
      continue;
    }
    const parent = words.includes("from") ? named.get(words.at(-1)) : keyword === "defaults" ? [] : defaults;
    lines = [...(parent ?? [])];
    if (keyword === "defaults") {
      defaults = lines;
      named.set(name, lines);
    } else if (keyword === "backend" || keyword === "listen") backends.push({ name, lines });
  }
  return backends;
}
