import type { Picture } from "../../core/picture.ts";
import type { ServerSample } from "../../core/snapshot.ts";
import { countMissing, filterOrigins, type History, isBy, missingFrom } from "./gtid.ts";
import type { Reading } from "./reading.ts";

/** `ServerSample.detail` of a MySQL or MariaDB server. */
export interface MysqlDetail extends Reading {
  readonly answeredAtMs: number;
  /** From the sample before this one. */
  readonly earlier?: { readonly history: History; readonly answeredAtMs: number };
}

export const detailOf = (server: ServerSample) => server.detail as MysqlDetail;

/** The primary that the others are compared with: the authority's, or else the only writer. */
export function referenceOf({ holder, writers }: Picture): ServerSample | undefined {
  const reference = holder ?? (writers.length === 1 ? writers[0] : undefined);
  return reference?.server.role === "primary" && !reference.server.multiPrimary ? reference.server : undefined;
}

/**
 * How many transactions a server has that the primary lacks. It takes an answer from before the primary was asked,
 * so that nothing the primary did in between counts. Undefined when there is no such answer yet.
 */
export function errantTransactions(server: ServerSample, primary: ServerSample): number | undefined {
  const [own, theirs] = [detailOf(server), detailOf(primary)];
  const history = [own, own.earlier].find((read) => read && read.answeredAtMs <= primary.sampledAtMs)?.history;
  if (!history || !theirs.facts.gtids) return undefined;
  const errant = filterOrigins(
    missingFrom(theirs.history, history),
    (origin) =>
      // A primary sends a transaction before it commits it, and further channels bring others' transactions by design.
      !isBy(origin, theirs.facts.author) && (own.channels.length < 2 || isBy(origin, own.facts.author)),
  );
  return countMissing(errant, history);
}
