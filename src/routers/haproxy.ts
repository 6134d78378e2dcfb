import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { parse } from "csv-parse/sync";
import { splitAddress } from "../support/address.ts";
import { withDeadline } from "../support/deadline.ts";
import { oneLine } from "../support/run-command.ts";
import type { RouterSettings } from "./config.ts";
import { eachMove } from "./each-move.ts";
import type { Destination, Move, Reading, Router } from "./router.ts";

type Settings = NonNullable<RouterSettings["haproxy"]>;
const COLUMNS = [
  "pxname",
  "svname",
  "status",
  "scur",
  "addr",
  "bck",
  "weight",
  "check_status",
  "check_code",
  "chkfail",
  "tracked",
] as const;
type Row = Partial<Record<(typeof COLUMNS)[number], string>>;

/** A large fleet's listing is parsed in slices, so that it never holds up a fence. */
const ROWS_PER_SLICE = 100;
/** Every proxy, servers only, every server. */
const SHOW_SERVERS = "show stat -1 4 -1";

/** HAProxy through its runtime API. Names in commands are only ever HAProxy's own. */
export class Haproxy implements Router {
  readonly #settings: Settings;
  readonly #timeoutMs: number;
  /** Servers that were marked down once. If their check brings them back, it does not follow the leader. */
  readonly #markedDown = new Set<string>();

  constructor(settings: Settings, timeoutMs: number) {
    this.#settings = settings;
    this.#timeoutMs = timeoutMs;
  }

  async read(): Promise<Reading> {
    const rows = await rowsOf(await this.#send(SHOW_SERVERS));
    if (rows.length > 0 && rows.every(({ addr }) => !addr))
      throw new Error("HAProxy hides its servers' addresses; the socket needs level operator or admin");
    // Its check has agreed. It may lead and step down again with no move in between.
    for (const row of rows) if (isFailing(row)) this.#markedDown.delete(`${row.pxname}/${row.svname}`);
    const backends = new Map<string, Row[]>();
    for (const row of rows) backends.set(row.pxname ?? "", [...(backends.get(row.pxname ?? "") ?? []), row]);
    const routes = new Map([...backends].map(([name, servers]) => [name, destinationsOf(servers)]));
    return {
      routes,
      point: (moves) => eachMove(moves, (move) => this.#point(move, backends.get(move.route) ?? [])),
      cut: async (route, destinations) => {
        for (const { id, inherited } of destinations) {
          // The lift opens only what was found open, so maintenance of its own would stay for good.
          if (inherited) await this.#order(`shutdown sessions server ${route}/${id}`);
          else await this.#close(`${route}/${id}`, "state maint");
        }
      },
      restore: async (route, ids, leads) => {
        for (const row of backends.get(route)?.filter(({ svname = "" }) => ids.includes(svname)) ?? []) {
          const server = `${route}/${row.svname}`;
          // A server that leaves maintenance counts as up before any check has run.
          // One that tracks another takes that one's health, and HAProxy refuses to set it.
          const distrust = hasOwnCheck(row) && !leads ? [`set server ${server} health down`] : [];
          await this.#order(`set server ${server} state ready`, ...distrust);
        }
      },
    };
  }

  close(): void {}

  async #point({ route, node, right, wrong }: Move, servers: readonly Row[]): Promise<void> {
    if (right.length === 0) throw new Error(`no server of the backend ${route} leads to ${node}`);
    for (const { id, state } of wrong) {
      const server = `${route}/${id}`;
      // Maintenance stops the checks, and with them the failover that HAProxy can do without splitguard.
      const trustCheck = mayFollowLeader(servers.find(({ svname }) => svname === id)) && !this.#markedDown.has(server);
      if (state !== "open") await this.#order(`shutdown sessions server ${server}`);
      else await this.#close(server, trustCheck ? "health down" : "state maint");
      if (state === "open") this.#markedDown.add(server);
    }
    for (const { id, state } of right) {
      this.#markedDown.delete(`${route}/${id}`);
      if (state === "closed") await this.#order(`set server ${route}/${id} state ready`);
    }
  }

  #close(server: string, how: string): Promise<void> {
    return this.#order(`set server ${server} ${how}`, `shutdown sessions server ${server}`);
  }

  /** Success is silent. */
  async #order(...commands: string[]): Promise<void> {
    const answer = oneLine(await this.#send(commands.join("; ")));
    const hint = answer.includes("Permission denied") ? " (the socket needs level admin)" : "";
    if (answer) throw new Error(`HAProxy refused "${commands[0]}": ${answer}${hint}`);
  }

  async #send(line: string): Promise<string> {
    const { socket: path, address = "" } = this.#settings;
    const socket = connect(path ? { path } : splitAddress(address));
    try {
      socket.write(`${line}\n`);
      return await withDeadline(text(socket), this.#timeoutMs, "HAProxy");
    } finally {
      socket.destroy();
    }
  }
}

async function rowsOf(answer: string): Promise<Row[]> {
  if (!answer.startsWith("# pxname,")) throw new Error(`this is not HAProxy's runtime API: ${oneLine(answer)}`);
  const [head = "", ...lines] = answer.slice(2).trim().split("\n");
  const columns = head.split(",").map((name) => COLUMNS.find((wanted) => wanted === name) ?? false);
  const rows: Row[] = [];
  for (let start = 0; start < lines.length; start += ROWS_PER_SLICE) {
    rows.push(...parse<Row>(lines.slice(start, start + ROWS_PER_SLICE).join("\n"), { columns, relax_quotes: true }));
    await nextTurn();
  }
  return rows;
}

/** In maintenance the check's status and thresholds are blank, but its count of failures is still listed. */
const hasOwnCheck = ({ check_status, chkfail }: Row) => Boolean(check_status || chkfail);

const isFailing = ({ check_status = "" }: Row) => check_status !== "" && !/OK|INI/.test(check_status);

/** An HTTP check, or any that is failing already. A passing TCP or login check passes on every node. */
function mayFollowLeader(server: Row = {}): boolean {
  return isFailing(server) || (Boolean(server.check_status) && Number(server.check_code) >= 200);
}

function destinationsOf(servers: readonly Row[]): Destination[] {
  const isUp = ({ status = "", weight }: Row) => /^(UP|no check)/.test(status) && weight !== "0";
  const backupsIdle = servers.some((server) => isUp(server) && server.bck !== "1");
  const stateOf = (server: Row) => {
    if (/^(MAINT|DRAIN)/.test(server.status ?? "")) return "closed";
    return isUp(server) && !(server.bck === "1" && backupsIdle) ? "open" : "down";
  };
  return servers.map((server) => ({
    id: server.svname ?? "",
    address: server.addr ?? "",
    state: stateOf(server),
    sessions: Number(server.scur),
    checked: hasOwnCheck(server) || Boolean(server.tracked),
    inherited: server.status?.startsWith("MAINT (via"),
  }));
}
