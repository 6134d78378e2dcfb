import { z } from "zod";
import { address } from "../config/fields.ts";
import { joinAddress, splitAddress } from "../support/address.ts";
import { messageOf } from "../support/errors.ts";
import type { Destination, Move } from "./router.ts";

const FORMAT = 1;

const entry = z.union(
  [
    address,
    z.object({ host: z.string().min(1), port: z.coerce.number().int().min(1).max(65535) }).transform(joinAddress),
  ],
  'expected "host:port", or an object with host and port',
);
const shardMap = z.object({
  format: z.literal(FORMAT, `this release reads format ${FORMAT}`).optional(),
  shards: z.record(z.string(), z.unknown(), "expected an object with one entry for each shard"),
});

interface ShardMap {
  shards: Record<string, unknown>;
}

/** As it was written, with every key that splitguard does not know. */
function parseMap(text = ""): ShardMap {
  if (text.trim() === "") return { format: FORMAT, shards: {} } as ShardMap;
  try {
    const map = JSON.parse(text.replace(/^\uFEFF/, ""));
    shardMap.parse(map);
    return map;
  } catch (error) {
    // The parser's own message quotes the text, which may hold passwords.
    throw new Error(
      `the shard map cannot be read: ${error instanceof SyntaxError ? "it is not JSON" : messageOf(error)}`,
    );
  }
}

/** An entry that names no address leads nowhere, and does not spoil the others. */
export function routesIn(text: string | undefined): Map<string, Destination[]> {
  return new Map(
    Object.entries(parseMap(text).shards).map(([route, value]) => {
      const { data } = entry.safeParse(value);
      return [route, data ? [{ id: data, address: data, state: "open", sessions: 0 }] : []];
    }),
  );
}

/** The map with these entries moved, each in the form that it had. */
export function withMoves(text: string | undefined, moves: readonly Move[]): string {
  const tokens = text?.match(/"(?:[^"\\]|\\.)*"|[\d.]+/g) ?? [];
  if (tokens.some((token) => /^[\d.]{16,}$/.test(token) && String(Number(token)) !== token))
    throw new Error("the shard map holds a number with more digits than would survive a rewrite; put it in quotes");
  const map = parseMap(text);
  const shards = new Map(Object.entries(map.shards));
  for (const { route, address } of moves) {
    const before = shards.get(route);
    if (Array.isArray(before)) throw new Error(`the entry ${route} is a list, which a move would overwrite`);
    shards.set(route, typeof before === "string" ? address : { ...(before as object), ...splitAddress(address) });
  }
  return `${JSON.stringify({ ...map, shards: Object.fromEntries(shards) }, null, 2)}\n`;
}
