import { join } from "node:path";
import type { Config } from "../../config/schema.ts";

/** Where one incident's files are kept. */
export function placesOf({ recovery, data_dir }: Config, incident: string) {
  const root = join(recovery.dir ?? join(data_dir, "evidence"), incident);
  return { root, bundleDir: join(root, "bundle"), outDir: join(root, "recovered") };
}
