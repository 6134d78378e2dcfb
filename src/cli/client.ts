import { adminToken } from "../config/admin-token.ts";
import { readTextFile } from "../config/fields.ts";
import { describeFileError } from "../config/read-errors.ts";
import type { Config } from "../config/schema.ts";
import { joinAddress, splitAddress } from "../support/address.ts";
import { messageOf, UserError } from "../support/errors.ts";
import { type Call, HttpClient } from "../support/http-client.ts";
import { configOf, type ServerOptions } from "./command.ts";

/** A fence by hand may wait for a command layer. */
const TIMEOUT_MS = 180_000;
const WITHOUT_SERVER = "Start splitguard serve, or give --url. status and unfence --direct need no server.";

/** Calls the API. The parts of `path` are escaped, and a refusal becomes a UserError. */
export type ApiClient = <Reply>(
  method: Call["method"],
  path: string[],
  json?: unknown,
  query?: Record<string, string>,
) => Promise<Reply>;

/** With both `--url` and `--token-file`, no config is needed. */
export async function connect(options: ServerOptions): Promise<ApiClient> {
  let loaded: Config | undefined;
  const config = async () => {
    loaded ??= await configOf(options);
    return loaded;
  };
  if (options.url && !/^https?:\/\//i.test(options.url))
    throw new UserError("--url: expected an http:// or https:// URL");
  const url = options.url?.replace(/\/+$/, "") ?? localUrl(await config());
  const token = options.tokenFile
    ? readToken(options.tokenFile)
    : adminToken(await config(), { create: false }).reveal();
  const certificate = options.url ? undefined : loaded?.web.tls?.cert_file;
  const http = new HttpClient(undefined, certificate);

  return async (method, path, json, query) => {
    const address = `${url}/api/v1/${path.map(encodeURIComponent).join("/")}${query ? `?${new URLSearchParams(query)}` : ""}`;
    const headers = { authorization: `Bearer ${token.trim()}` };
    const { status, text } = await http
      .call(address, { method, json, headers, timeoutMs: TIMEOUT_MS })
      .catch((error) => {
        const hint = error.code === "ECONNREFUSED" ? `\n${WITHOUT_SERVER}` : "";
        throw new UserError(`no splitguard answers at ${url}: ${messageOf(error)}${hint}`);
      });
    if (!/^[[{]/.test(text)) throw new UserError(`${url} answered ${status}, and not as splitguard does`);
    if (status !== 200) throw new UserError(JSON.parse(text).error, status);
    return JSON.parse(text);
  };
}

function readToken(file: string): string {
  try {
    return readTextFile(file);
  } catch (error) {
    throw new UserError(`--token-file: cannot read that file: ${describeFileError(error)}`);
  }
}

function localUrl({ listen, web }: Config): string {
  const { host, port } = splitAddress(listen);
  const local = { "": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1" }[host] ?? host;
  return `${web.tls ? "https" : "http"}://${joinAddress({ host: local, port })}`;
}
