import { BlockList, isIPv6 } from "node:net";
import type { Backend } from "../files/haproxy.ts";
import { type Section, textOf } from "../files/patroni.ts";
import { type Finding, finding } from "../finding.ts";

const PRIMARY_PATH = /^\/(primary|master|read-write|leader|standby-leader)?(\?|$)/;
const READER_PATH = /^\/(replica|read-only|sync|async|quorum)/;
const DATABASE_PORT = /:(543\d|6432)$/;

/** Only backends that take a database's writes: those that check a reader's path, or speak HTTP, are left out. */
export function haproxyChecks(path: string, backends: readonly Backend[]): Finding[] {
  const findings = backends.flatMap(({ name, lines }) => {
    const starting = (...start: string[]) =>
      lines.filter((words) => start.every((word, index) => words[index] === word));
    const servers = [...starting("server"), ...starting("server-template")];
    const uri = starting("http-check", "send").findLast((words) => words.includes("uri"));
    const httpCheck = starting("option", "httpchk").at(-1);
    const checked =
      httpCheck && (uri?.[uri.indexOf("uri") + 1] ?? httpCheck.find((word) => word.startsWith("/")) ?? "/");
    const isHttp = starting("mode").at(-1)?.[1] === "http";
    const isDatabase =
      checked !== undefined ||
      starting("option", "pgsql-check").length > 0 ||
      servers.some((words) => words.some((word) => DATABASE_PORT.test(word)));
    if (isHttp || !isDatabase || servers.length === 0 || READER_PATH.test(checked ?? "")) return [];

    const lacking = (option: string) =>
      servers
        .filter((words) => !` ${[...starting("default-server").flat(), ...words].join(" ")} `.includes(` ${option} `))
        .map((words) => words[1]);
    const [unchecked, lingering] = [lacking("check"), lacking("on-marked-down shutdown-sessions")];
    const subject = `${path}/${name}`;
    return [
      finding(
        "haproxy-check",
        subject,
        { path: checked ?? null, unchecked },
        !PRIMARY_PATH.test(checked ?? "none") && [
          "critical",
          "It does not ask Patroni who leads, so it sends writes to any node that is up.",
          "Add `option httpchk GET /primary`, and `check port 8008` to each server.",
        ],
        unchecked.length > 0 && [
          "critical",
          `${unchecked.join(", ")} is never checked, so it always takes writes.`,
          "Add `check port 8008` to each server.",
        ],
        ["ok", `It sends writes only where ${checked} answers 200.`],
      ),
      finding(
        "haproxy-sessions",
        subject,
        { lingering },
        lingering.length > 0 && [
          "warning",
          `Open sessions stay on ${lingering.join(", ")} after it stops leading.`,
          "Add `default-server on-marked-down shutdown-sessions`.",
        ],
        ["ok", "Sessions are cut when their node stops leading."],
      ),
    ];
  });
  return findings.length > 0
    ? findings
    : [finding("haproxy-check", path, {}, ["unknown", "No backend looks like a PostgreSQL primary's."])];
}

/** Each pool is counted once. Every further user, and every further PgBouncer, adds as much again. */
export function pgbouncerPools(
  path: string,
  settings: Section,
  databases: Section,
  connections: number | undefined,
): Finding[] {
  const totals = new Map<string, number>();
  for (const definition of Object.values(databases)) {
    const own = Object.fromEntries(
      [...(textOf(definition) ?? "").matchAll(/(\w+)\s*=\s*('[^']*'|\S+)/g)].map(([, key, value]) => [
        key,
        value?.replaceAll("'", ""),
      ]),
    );
    const pool =
      Number(own.pool_size ?? settings.default_pool_size ?? 20) +
      Number(own.reserve_pool ?? own.reserve_pool_size ?? settings.reserve_pool_size ?? 0);
    const cap = Number(own.max_db_connections ?? settings.max_db_connections ?? 0) || pool;
    const server = `${own.host ?? "local"}:${own.port ?? 5432}`;
    totals.set(server, (totals.get(server) ?? 0) + Math.min(pool, cap));
  }
  if (totals.size === 0)
    return [
      finding("pgbouncer-pools", path, {}, [
        "unknown",
        "It lists no database; an included file is not read.",
        "Audit a copy that has the [databases] section.",
      ]),
    ];
  return [...totals].map(([server, pooled]) =>
    finding(
      "pgbouncer-pools",
      `${path}/${server}`,
      { pooled, connections: connections ?? null },
      connections === undefined && [
        "unknown",
        `The pools open up to ${pooled} connections, and the server's limit is not known.`,
        "Audit it together with patroni.yml.",
      ],
      pooled > (connections ?? 0) && [
        "warning",
        `The pools open up to ${pooled} connections, and a new primary takes ${connections}.`,
        "Lower pool_size, set max_db_connections, or raise max_connections.",
      ],
      ["ok", `The pools open up to ${pooled} of ${connections} connections.`],
    ),
  );
}

export interface Client {
  readonly address: string;
  readonly user: string;
}

export function proxyBypass(
  subject: string,
  clients: readonly Client[] | undefined,
  proxies: readonly string[],
): Finding {
  const family = (address: string) => (isIPv6(address) ? "ipv6" : "ipv4");
  const allowed = new BlockList();
  for (const [address = "", bits] of proxies.map((range) => range.split("/"))) {
    allowed.addSubnet(address, Number(bits ?? (isIPv6(address) ? 128 : 32)), family(address));
  }
  const direct = (clients ?? [])
    .filter(({ address }) => !allowed.check(address, family(address)))
    .map(({ user, address }) => `${user}@${address}`);
  return finding(
    "proxy-bypass",
    subject,
    { direct: direct.slice(0, 100) },
    !clients && ["unknown", "The primary's sessions cannot be seen."],
    proxies.length === 0 && ["unknown", "The proxies' addresses are not known.", "List them under audit.proxies."],
    direct.length > 0 && [
      "warning",
      `${direct.slice(0, 5).join(", ")} connects directly, where no proxy can cut it off.`,
      "Point it at the proxy, or add its address to audit.proxies.",
    ],
    ["ok", "Every client that is connected now came through a proxy."],
  );
}
