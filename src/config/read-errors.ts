import { YAMLException } from "js-yaml";
import { messageOf } from "../support/errors.ts";

/** Jinja's two forms, on a line that is no comment. */
const TEMPLATE = /^(?![ \t]*[#;]).*(\{\{-?[ \t]*[A-Za-z_][\w.]*([ \t|[(][^\n}]*)?\}\}|\{%-?[ \t]*\w[^\n]*%\})/m;

export function refuseTemplate(text: string): void {
  const found = TEMPLATE.exec(text);
  if (!found) return;
  const line = text.slice(0, found.index).split("\n").length;
  throw new Error(`line ${line}: it is a Jinja template that has not been rendered; give the file as it is deployed`);
}

/** Why a file cannot be read, without any of its text: any line of it may hold a password. */
export function describeReadError(error: unknown): string {
  if (error instanceof YAMLException) {
    const place = error.mark ? `line ${error.mark.line + 1}, column ${error.mark.column + 1}: ` : "";
    return `${place}${error.reason.replace(/\s*(["!<]|: ).*/s, "")}`;
  }
  if (error instanceof SyntaxError) return `it is not valid JSON${/ at position \d+/.exec(error.message)?.[0] ?? ""}`;
  const { code } = error as NodeJS.ErrnoException;
  if (code === "ENOENT") return "there is no such file";
  return code === "ERR_ENCODING_INVALID_ENCODED_DATA" ? "it is not UTF-8 text; save it as UTF-8" : messageOf(error);
}
