/** A list stands for several arguments, so its placeholder must be an argument by itself. */
export type PlaceholderValues = Readonly<Record<string, string | readonly string[] | undefined>>;

/** `{name}`, or `{{name}}` for that very text. Other braces, as in JSON or nftables rules, are left alone. */
const PLACEHOLDER = /\{(\{[a-z]\w*\})\}|\{([a-z]\w*)\}/g;

export const PLAIN_WORD_RULE =
  "it may hold only letters, digits and _ . : / -, must not start with - or . and must not hold .. or //";

/**
 * Names come from the store, and ssh hands its arguments to a shell. So a value must mean nothing to a shell or an
 * option parser, climb no path, and be no URL: the aws program reads `file://` values from disk.
 */
export function isPlainWord(text: string): boolean {
  return /^[\w:/][\w.:/-]{0,254}$/.test(text) && !/\.\.|\/\//.test(text);
}

export function placeholdersOf(template: readonly string[]): string[] {
  return [...new Set(template.flatMap((word) => [...word.matchAll(PLACEHOLDER)].flatMap(([, , name]) => name ?? [])))];
}

/** Throws when a value is missing or is not a plain word. */
export function fillPlaceholders(template: readonly string[], values: PlaceholderValues): string[] {
  if (placeholdersOf(template.slice(0, 1)).length > 0) throw new Error("the program cannot hold a placeholder");
  const wordsOf = (name: string): readonly string[] => {
    const words = (Object.hasOwn(values, name) ? [values[name] ?? []] : []).flat(2);
    if (words.length === 0) throw new Error(`there is no value for {${name}}`);
    const odd = words.find((word) => !isPlainWord(word));
    if (odd !== undefined) throw new Error(`${JSON.stringify(odd)} cannot stand for {${name}}: ${PLAIN_WORD_RULE}`);
    return words;
  };
  return template.flatMap((word) => {
    const [only] = placeholdersOf([word]);
    if (only !== undefined && word === `{${only}}`) return wordsOf(only);
    return word.replace(PLACEHOLDER, (_match, literal: string | undefined, name: string) => {
      if (literal) return literal;
      const words = wordsOf(name);
      if (words.length > 1) throw new Error(`{${name}} is a list, so it must be an argument by itself`);
      return words.join();
    });
  });
}
