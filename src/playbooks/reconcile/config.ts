import { z } from "zod";
import { commandLine, duration, type FileFields } from "../../config/fields.ts";
import { placeholdersOf } from "../../support/placeholders.ts";

const PLACEHOLDERS = [
  "incident",
  "cluster",
  "engine",
  "node",
  "host",
  "port",
  "survivor",
  "survivor_host",
  "survivor_port",
  "evidence_dir",
] as const;
export type CommandValues = Record<(typeof PLACEHOLDERS)[number], string | undefined>;

/** The longest that a timer can wait. */
const MAX_TIMEOUT_MS = 24 * 24 * 3600_000;

/** The `recovery` section. */
export function recoverySchema({ path, baseDir }: FileFields) {
  const command = commandLine
    .refine(
      (words) => placeholdersOf(words).every((name) => PLACEHOLDERS.some((known) => known === name)),
      `it has an unknown placeholder; these are known: ${PLACEHOLDERS.join(", ")}`,
    )
    .transform((words) => ({ words, cwd: baseDir }));
  return z
    .strictObject({
      /** By default `evidence` in data_dir. */
      dir: path.optional(),
      base_backup: z.boolean().default(false),
      rehearse: z.boolean().default(true),
      upload_command: command.optional(),
      /** For clusters whose manager cannot rebuild a node. */
      rebuild_command: command.optional(),
      rebuild_after: duration.prefault("10m"),
      /** For any one copy, recovery, replay or command. */
      timeout: duration.refine((ms) => ms <= MAX_TIMEOUT_MS, "must be at most 24d").prefault("6h"),
      keep: duration.prefault("30d"),
    })
    .prefault({});
}
