/** Markup that is safe to embed. Anything else that goes into `html` is text. */
export class Html {
  readonly markup: string;

  constructor(markup: string) {
    this.markup = markup;
  }
}

type Part = Html | string | number | false | undefined | Part[];

export function html(strings: TemplateStringsArray, ...parts: Part[]): Html {
  return new Html(String.raw({ raw: strings }, ...parts.map(render)));
}

function render(part: Part): string {
  if (part instanceof Html) return part.markup;
  if (Array.isArray(part)) return part.map(render).join("");
  if (typeof part === "number") return part.toLocaleString("en-US");
  return part ? part.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`) : "";
}
