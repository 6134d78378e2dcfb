import type { Socket } from "node:net";
import type pg from "pg";
import type { Endpoint } from "../../../config/logins.ts";
import { connectPostgres, dropPostgres } from "../../../engines/postgres/connect.ts";
import { messageOf } from "../../../support/errors.ts";
import { NO_TRANSACTION_TIMEOUT, TEXT_SETTINGS } from "../replay-catalog.ts";
import { parseHistory, parseLsn, type Timeline } from "../wal/log.ts";

const QUERY_TIMEOUT_MS = 60_000;
const SILENCE_TIMEOUT_MS = 15_000;
const UNITS: Record<string, number> = { MB: 2 ** 20, GB: 2 ** 30 };

/** A server's log, as the replication protocol describes it. */
export interface Identity {
  systemId: string;
  timeline: number;
  timelines: Timeline[];
  histories: Map<number, string>;
  segmentBytes: number;
  /** Flushed, so all that can be streamed. */
  end: number;
  inRecovery: boolean;
}

async function using<Result>(client: pg.Client, work: (client: pg.Client) => Promise<Result>): Promise<Result> {
  try {
    return await work(client);
  } finally {
    dropPostgres(client);
  }
}

/** It never reports a position, so the server never counts it as a synchronous standby. */
export async function withReplication<Result>(endpoint: Endpoint, work: (client: pg.Client) => Promise<Result>) {
  const options = "-c wal_sender_timeout=0";
  return using(await connectPostgres(endpoint, { replication: "true", options, query_timeout: 0 }), work);
}

export async function withSession<Result>(
  endpoint: Endpoint,
  database: string | undefined,
  work: (client: pg.Client) => Promise<Result>,
): Promise<Result> {
  const settings = ["default_transaction_read_only=on", "search_path=pg_catalog", "row_security=off", "jit=off"];
  const limits = ["lock_timeout=2s", "statement_timeout=0"];
  const options = [...settings, ...limits].map((setting) => `-c ${setting}`).join(" ");
  const client = await connectPostgres({ ...endpoint, database }, { options, query_timeout: 0 });
  return using(client, async () => {
    failWhenSilent(client, QUERY_TIMEOUT_MS);
    await client.query(`${TEXT_SETTINGS} ${NO_TRANSACTION_TIMEOUT}`);
    return work(client);
  });
}

/** A transfer may take any time, as long as it moves. */
export function failWhenSilent(client: pg.Client, ms = SILENCE_TIMEOUT_MS): void {
  const socket = client.connection.stream as Socket;
  socket.setTimeout(ms, () => socket.destroy(new Error(`the server sent nothing for ${ms / 1000} s`)));
}

export const tryIdentify = (endpoint: Endpoint) => identify(endpoint).catch((error) => new Error(messageOf(error)));

function identify(endpoint: Endpoint): Promise<Identity> {
  return withReplication(endpoint, async (client) => {
    failWhenSilent(client);
    const row = async (command: string) => (await client.query(command)).rows[0];
    // Asked first, so that a promotion in between reads as a standby, whose fork is only provisional.
    const inRecovery = (await row("SHOW in_hot_standby")).in_hot_standby === "on";
    const { systemid, timeline: current, xlogpos } = await row("IDENTIFY_SYSTEM");
    const [, size, unit = ""] = /^(\d+)(\w+)$/.exec((await row("SHOW wal_segment_size")).wal_segment_size) ?? [];
    const timeline = Number(current);
    const history = async (id: number) => `${(await row(`TIMELINE_HISTORY ${id}`)).content}`;
    const histories = new Map(timeline > 1 ? [[timeline, await history(timeline)]] : []);
    return {
      systemId: systemid,
      timeline,
      timelines: parseHistory(timeline, histories.get(timeline) ?? ""),
      histories,
      segmentBytes: Number(size) * (UNITS[unit] ?? Number.NaN),
      end: parseLsn(xlogpos),
      inRecovery,
    };
  });
}

/** Runs a command that answers with COPY data, until it ends or `receive` returns true. `receive` must not keep the chunk. */
export function copyOut(client: pg.Client, command: string, receive: (chunk: Buffer) => boolean): Promise<void> {
  return new Promise((resolve, reject) => {
    let done = false;
    const listener = ({ chunk }: { chunk: Buffer }) => {
      if (done) return;
      try {
        done = receive(chunk);
        if (done) resolve();
      } catch (error) {
        done = true;
        reject(error);
      }
    };
    client.connection.on("copyData", listener);
    client
      .query(command)
      .then(() => resolve(), reject)
      .finally(() => client.connection.off("copyData", listener));
  });
}

/** Passes on the log between two positions of one timeline. */
export function streamWal(
  endpoint: Endpoint,
  { timeline, from, to }: { timeline: number; from: string; to: number },
  receive: (lsn: number, bytes: Buffer) => void,
): Promise<void> {
  return withReplication(endpoint, async (client) => {
    failWhenSilent(client);
    let reached = 0;
    await copyOut(client, `START_REPLICATION PHYSICAL ${from} TIMELINE ${timeline}`, (message) => {
      if (message[0] !== "w".charCodeAt(0)) return false;
      const lsn = Number(message.readBigUInt64BE(1));
      const bytes = message.subarray(25, 25 + to - lsn);
      receive(lsn, bytes);
      reached = lsn + bytes.length;
      return reached >= to;
    });
    if (reached < to) throw new Error("the server ended the stream early");
  });
}
