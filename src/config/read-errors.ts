import { YAMLException } from "js-yaml";
import { messageOf } from "../support/errors.ts";

/** Jinja's two forms, on a line that is no comment. */
const TEMPLATE = /^(?![ \t]*[#;]).*(\{\{-?[ \t]*[A-Za-z_][\w.]*([ \t|[(][^\n}]*)?\}\}|\{%-?[ \t]*\w[^\n]*%\})/m;

const lineAt = (text: string, index: number) => text.slice(0, index).split("\n").length;

export function refuseTemplate(text: string): void {
  const found = TEMPLATE.exec(text);
  if (!found) return;
  const line = lineAt(text, found.index);
  throw new Error(`line ${line}: it is a Jinja template that has not been rendered; give the file as it is deployed`);
}

const FILE_ERRORS: Record<string, string> = {
  ENOENT: "there is no such file",
  EACCES: "permission denied",
  EISDIR: "it is a folder, not a file",
  EFBIG: "it is larger than 4 MiB",
  ERR_ENCODING_INVALID_ENCODED_DATA: "it is not UTF-8 text; save it as UTF-8",
};

/** Why a file cannot be opened, without its name: people paste the secret itself where its file belongs. */
export function describeFileError(error: unknown): string {
  const { code = "unknown error" } = error as NodeJS.ErrnoException;
  return FILE_ERRORS[code] ?? code;
}

/** What comes along when YAML is copied from a page or a chat. The parser stumbles over these on some other line. */
function pastingHint(text = ""): string {
  const found = /\u00a0|^```/m.exec(text);
  if (!found) return "";
  const what = found[0] === "```" ? "is a Markdown fence" : "has a no-break space in place of a space";
  return `; line ${lineAt(text, found.index)} ${what}`;
}

/** Why a file cannot be read, without any of its text: any line of it may hold a password. */
export function describeReadError(error: unknown): string {
  if (error instanceof YAMLException) {
    const place = error.mark ? `line ${error.mark.line + 1}, column ${error.mark.column + 1}: ` : "";
    return `${place}${error.reason.replace(/\s*(["!<]|: ).*/s, "")}${pastingHint(error.mark?.buffer)}`;
  }
  if (error instanceof SyntaxError) return `it is not valid JSON${/ at position \d+/.exec(error.message)?.[0] ?? ""}`;
  return FILE_ERRORS[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
}
