import { splitAddress } from "../support/address.ts";
import { isPlainWord } from "../support/placeholders.ts";

const SECTION = /^\s*\[(.*?)\]/;
const DATABASE = /^(\s*(?:"((?:[^"]|"")*)"|([^\s=;#]+))\s*=)(.*?)(\r?)$/;
const PARAMETER = /(\w+)\s*=\s*('(?:[^']|'')*'|\S*)/g;

/** pgbouncer.ini, or a file that it includes, with one database's host and port changed and nothing else. */
export function withDatabaseAt(text: string, database: string, address: string): string {
  const { host, port } = splitAddress(address);
  // The address comes from the store, and must not be able to add a parameter or a line.
  if (!isPlainWord(host)) throw new Error(`${JSON.stringify(host)} is not a host name`);
  let section = "databases";
  let found = false;
  const lines = text.split("\n").map((line) => {
    section = SECTION.exec(line)?.[1] ?? section;
    const [, head, quoted, bare, parameters = "", end] = DATABASE.exec(line) ?? [];
    if (section !== "databases" || (quoted?.replaceAll('""', '"') ?? bare) !== database) return line;
    found = true;
    return `${head}${withParameter(withParameter(parameters, "host", host), "port", String(port))}${end}`;
  });
  if (!found) throw new Error(`the file under pgbouncer.databases has no line for ${database}`);
  return lines.join("\n");
}

function withParameter(parameters: string, name: string, value: string): string {
  if (![...parameters.matchAll(PARAMETER)].some(([, key]) => key === name)) return `${parameters} ${name}=${value}`;
  return parameters.replace(PARAMETER, (whole, key) => (key === name ? `${name}=${value}` : whole));
}
