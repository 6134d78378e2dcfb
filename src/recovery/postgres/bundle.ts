import { createHash } from "node:crypto";
import { join } from "node:path";
import { z } from "zod";
import type { Gap } from "../engine-recovery.ts";
import type { WalLog } from "./wal/log.ts";

export const LOSER_WAL = "wal";
export const SURVIVOR_WAL = "survivor-wal";

export const catalogPath = (database: number) => `catalog/${database}.jsonl.gz`;

const position = z.number().int().nonnegative();

const logSchema = z.object({
  segmentBytes: z.number().int().positive(),
  timelines: z.array(z.object({ id: z.number(), begin: position })),
  start: position,
  end: position,
});

/** What the manifest says of a PostgreSQL bundle. */
const captureSchema = z.object({
  systemId: z.string(),
  log: logSchema,
  survivorLog: logSchema.optional(),
  /** The end of what both sides share. It is the end of `log` when nothing diverged. */
  fork: position.optional(),
  /** The survivor whose records settled the fork for good. */
  settledWith: z.string().optional(),
  /** Where decoding starts. */
  start: position.optional(),
  /** The loser could no longer commit when `log` was last extended. */
  sealed: z.boolean(),
  synchronous: z.boolean().optional(),
  commits: z.record(z.string(), z.number()),
  catalogs: z.array(z.object({ path: z.string(), database: z.string(), fromLoser: z.boolean(), takenAt: position })),
  unlogged: z.array(
    z.object({ database: z.string(), table: z.string(), path: z.string().optional(), rows: z.number().optional() }),
  ),
  gaps: z.array(
    z.object({ kind: z.string(), message: z.string(), database: z.string().optional(), table: z.string().optional() }),
  ),
});

export type Capture = z.infer<typeof captureSchema>;

const digest = (capture: unknown) => createHash("sha256").update(JSON.stringify(capture)).digest("hex");

/** A wrong position would turn shared rows into lost ones, so this part of the manifest has a checksum too. */
export function toDetail(capture: Capture): unknown {
  const plain = captureSchema.parse(capture);
  return { source: "replication", capture: plain, sha256: digest(plain) };
}

export const isFromGuard = (detail: unknown) =>
  z.object({ source: z.literal("rewind-guard") }).safeParse(detail).success;

export function fromDetail(detail: unknown): Capture {
  const { capture, sha256 } = z
    .object({ source: z.literal("replication"), capture: z.unknown(), sha256: z.string() })
    .parse(detail);
  if (digest(capture) !== sha256) throw new Error("its detail fails its checksum");
  return captureSchema.parse(capture);
}

export const logIn = (bundleDir: string, folder: string, log: Capture["log"]): WalLog => ({
  ...log,
  dir: join(bundleDir, folder),
});

/** An unlogged table that was empty has lost nothing. */
export function unloggedGaps(tables: Capture["unlogged"]): Gap[] {
  return tables
    .filter(({ rows }) => rows !== 0)
    .map(({ database, table, path, rows }) => {
      const copy = path ? `its ${rows} rows are in ${path}` : "the bundle has no copy of it";
      return {
        kind: "unlogged-table",
        database,
        table,
        message: `${table} is unlogged, so WAL lacks its changes; ${copy}`,
      };
    });
}
