import type { TableName } from "../engine-recovery.ts";

// Quoted text never holds a raw dollar sign or line break. So it cannot end a dollar quote or a comment, and no
// line of a script starts with it.
const SPECIAL = /[\p{Cc}\\$\u2028\u2029]/u;
const ALL_SPECIAL = new RegExp(SPECIAL, "gu");
const codeOf = (character: string) => character.charCodeAt(0).toString(16).padStart(4, "0");

export function literal(text: string | null | undefined): string {
  if (text === null || text === undefined) return "NULL";
  const quoted = text.includes("'") ? text.replaceAll("'", "''") : text;
  if (!SPECIAL.test(text)) return `'${quoted}'`;
  const escaped = (character: string) => SHORT_ESCAPES[character] ?? `\\u${codeOf(character)}`;
  return `E'${quoted.replace(ALL_SPECIAL, escaped)}'`;
}

const SHORT_ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", $: "\\044" };

/** A script repeats the same few names millions of times. */
const identifiers = new Map<string, string>();

export function identifier(name: string): string {
  let spelled = identifiers.get(name);
  if (spelled === undefined) {
    spelled = spellIdentifier(name);
    identifiers.set(name, spelled);
  }
  return spelled;
}

function spellIdentifier(name: string): string {
  const quoted = name.includes('"') ? name.replaceAll('"', '""') : name;
  if (!SPECIAL.test(name)) return `"${quoted}"`;
  return `U&"${quoted.replace(ALL_SPECIAL, (character) => `\\${codeOf(character)}`)}"`;
}

export function qualified({ schema, name }: TableName): string {
  return `${identifier(schema)}.${identifier(name)}`;
}

/** Without ONLY, a statement would also reach tables that inherit from this one. */
export function relation(table: TableName & { partitioned?: boolean }): string {
  return `${table.partitioned ? "" : "ONLY "}${qualified(table)}`;
}
