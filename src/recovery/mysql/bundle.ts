import { z } from "zod";
import type { Manifest } from "../manifest.ts";

export const CATALOG = "catalog.json";
export const LOSER_DIR = "loser/";
export const SURVIVOR_DIR = "survivor/";

const history = z.object({ executed: z.string(), applied: z.string().optional() });

/** The manifest's `detail`. */
export const detailSchema = z.object({
  format: z.literal(1),
  flavor: z.enum(["mysql", "mariadb"]),
  loser: history,
  survivor: history,
  semi_sync: z.boolean(),
  provisional: z.boolean(),
  gaps: z.array(z.object({ kind: z.string(), message: z.string() })),
});

export type Detail = z.infer<typeof detailSchema>;

/** The loser's logs, oldest first. */
export function loserLogs({ files }: Manifest): string[] {
  return files
    .map(({ path }) => path)
    .filter((path) => path.startsWith(LOSER_DIR))
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
}
