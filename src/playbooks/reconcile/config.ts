import { z } from "zod";
import { commandLine, duration, type FileFields } from "../../config/fields.ts";

/** The `recovery` section. */
export const recoverySchema = ({ path }: FileFields) =>
  z
    .strictObject({
      /** By default `evidence` in data_dir. */
      dir: path.optional(),
      base_backup: z.boolean().default(false),
      rehearse: z.boolean().default(true),
      upload_command: commandLine.optional(),
      rebuild_command: commandLine.optional(),
      rebuild_after: duration.prefault("10m"),
      /** For any one copy, recovery, replay or command. */
      timeout: duration.prefault("6h"),
      keep: duration.prefault("30d"),
    })
    .prefault({});

export type RecoverySettings = z.output<ReturnType<typeof recoverySchema>>;
