import { extname } from "node:path";
import { decode } from "ini";
import { readTextFile } from "../../config/fields.ts";
import { describeReadError, refuseTemplate } from "../../config/read-errors.ts";
import { UserError } from "../../support/errors.ts";
import { type Backend, parseHaproxy } from "./haproxy.ts";
import { type PatroniFile, parsePatroniYaml, patroniFile, type Section, sectionOf } from "./patroni.ts";

export type ConfigFile =
  | PatroniFile
  /** Keys are in lower case, as Go matches them without regard to case. */
  | { readonly kind: "orchestrator"; readonly path: string; readonly settings: Section }
  | { readonly kind: "haproxy"; readonly path: string; readonly backends: readonly Backend[] }
  | { readonly kind: "pgbouncer"; readonly path: string; readonly settings: Section; readonly databases: Section }
  /** Option names are in lower case, with underscores and without `loose`. */
  | { readonly kind: "mysql"; readonly path: string; readonly options: Section };

const PATRONI_KEYS = ["scope", "bootstrap", "postgresql", "restapi", "etcd3", "etcd", "consul", "watchdog"];
const ORCHESTRATOR_KEY = /^(mysqltopology|mysqlorchestrator|raft|recover|listenaddress|backenddb|failuredetection)/;
const SERVER_GROUP = /^(mysqld|server|mariadbd?)$/;

/** Tells the kind of file from what is in it. No error quotes the file, as these hold passwords. */
export function readConfigFile(path: string): ConfigFile {
  try {
    const text = readTextFile(path);
    refuseTemplate(text);
    const file = parse(path, text);
    if (!file) throw new Error("it is not a config file of Patroni, orchestrator, HAProxy, PgBouncer or MySQL");
    return file;
  } catch (error) {
    throw new UserError(`${path}: ${describeReadError(error)}`);
  }
}

function parse(path: string, text: string): ConfigFile | undefined {
  const isYaml = [".yml", ".yaml"].includes(extname(path));
  if (!isYaml && /^\s*\[(pgbouncer|databases|mysqld|server|mariadbd?)\]/im.test(text)) return parseIni(path, text);
  if (!isYaml && /^\s*(backend|listen)[ \t]+[^\s:]/m.test(text))
    return { kind: "haproxy", path, backends: parseHaproxy(text) };
  const document = !isYaml && text.trimStart().startsWith("{") ? sectionOf(JSON.parse(text)) : parsePatroniYaml(text);
  if (PATRONI_KEYS.some((key) => key in document)) return patroniFile(path, document);
  const settings = withKeys(document, (key) => key.toLowerCase());
  return Object.keys(settings).some((key) => ORCHESTRATOR_KEY.test(key))
    ? { kind: "orchestrator", path, settings }
    : undefined;
}

function parseIni(path: string, text: string): ConfigFile {
  const groups = withKeys(decode(text.replace(/^[ \t]+/gm, "")), (name) => name.toLowerCase());
  if ("pgbouncer" in groups || "databases" in groups) {
    return {
      kind: "pgbouncer",
      path,
      settings: withKeys(sectionOf(groups.pgbouncer), (key) => key.toLowerCase()),
      databases: sectionOf(groups.databases),
    };
  }
  const server = Object.entries(groups).flatMap(([name, group]) =>
    SERVER_GROUP.test(name) ? Object.entries(sectionOf(group)) : [],
  );
  const options = withKeys(Object.fromEntries(server), (name) =>
    name
      .toLowerCase()
      .replaceAll("-", "_")
      .replace(/^loose_/, ""),
  );
  return { kind: "mysql", path, options };
}

function withKeys(section: Section, rename: (key: string) => string): Section {
  return Object.fromEntries(Object.entries(section).map(([key, value]) => [rename(key), value]));
}
