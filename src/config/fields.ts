import { readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import type { ConnectionOptions } from "node:tls";
import ms from "ms";
import { z } from "zod";
import { splitAddress } from "../support/address.ts";
import { describeFileError } from "./read-errors.ts";
import { Secret } from "./secret.ts";

const MAX_FILE_BYTES = 4 << 20;

/** Reads 250ms, 30s, 2h or 7d into milliseconds. A bare number is refused: its unit would be a guess. */
export const duration = z
  .string("expected a duration with a unit, such as 250ms, 30s or 2h")
  .transform((text) => (/[a-z]$/i.test(text.trim()) ? (ms(text.trim() as ms.StringValue) ?? 0) : 0))
  .refine((value) => value > 0, "expected a duration with a unit, such as 250ms, 30s or 2h");

export const address = z
  .string("expected host:port")
  .trim()
  .regex(/^(\[[0-9a-f:.]+\]|[^\s:/@[\]]*):\d{1,5}$/i, "expected host:port")
  .refine((text) => !(splitAddress(text).port > 65535), "the port is above 65535");

/** Credentials are refused here because URLs appear in logs and errors. */
export const httpUrl = z
  .url({ protocol: /^https?$/, error: "expected an http:// or https:// URL", abort: true })
  .refine((text) => !new URL(text).username && !new URL(text).password, "put credentials in their own keys")
  .transform((text) => text.replace(/\/+$/, ""));

/** A list, or one comma-separated string as Patroni's own files allow. */
export const httpUrls = z
  .preprocess(
    (value) => (typeof value === "string" ? value.split(",").map((url) => url.trim()) : value),
    z.array(httpUrl).min(1),
  )
  .transform((urls) => [...new Set(urls)]);

/** A program and its arguments. No shell is involved. */
export const commandLine = z.tuple(
  [z.string().min(1)],
  z.union([z.string(), z.number().transform(String)], "expected text; quote a word that starts with {"),
  "expected a list: the program, then its arguments",
);

/** Blank lines after a secret go too. Spaces on its own line stay, since a password may end in one. */
function withoutLastLineEnd(text: string): string {
  const filled = text.trimEnd();
  return filled && filled + text.slice(filled.length).split(/[\r\n]/, 1)[0];
}

/** The field types that name files, whose relative paths start at `baseDir`. */
export function fileFields(baseDir: string) {
  const path = z
    .string()
    .min(1)
    .transform((text) => resolve(baseDir, text));
  const textFile = path.transform((file, context) => {
    try {
      return readTextFile(file);
    } catch (error) {
      context.addIssue(`cannot read that file: ${describeFileError(error)} (relative paths start at ${baseDir})`);
      return z.NEVER;
    }
  });
  const secretFile = textFile
    .transform(withoutLastLineEnd)
    .refine((text) => text !== "", "the file is empty")
    .transform((text) => new Secret(text));
  const tls = z.strictObject({
    ca_file: textFile.optional(),
    cert_file: textFile.optional(),
    key_file: secretFile.optional(),
    server_name: z.string().optional(),
    insecure_skip_verify: z.boolean().default(false),
  });
  const login = z.strictObject({ user: z.string().min(1), password_file: secretFile.optional() });
  return { baseDir, path, textFile, secretFile, tls, login };
}

export type FileFields = ReturnType<typeof fileFields>;
/** After loading, each `*_file` key holds the file's content. */
export type Tls = z.output<FileFields["tls"]>;
export type Login = z.output<FileFields["login"]>;

/** UTF-8, with or without a byte-order mark. */
export function readTextFile(file: string): string {
  if (statSync(file).size > MAX_FILE_BYTES)
    throw Object.assign(new Error("it is larger than 4 MiB"), { code: "EFBIG" });
  return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file));
}

export function tlsOptions(
  tls: Tls,
): Pick<ConnectionOptions, "ca" | "cert" | "key" | "servername" | "rejectUnauthorized"> {
  return {
    ca: tls.ca_file,
    cert: tls.cert_file,
    key: tls.key_file?.reveal(),
    servername: tls.server_name,
    rejectUnauthorized: !tls.insecure_skip_verify,
  };
}
