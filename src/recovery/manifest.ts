import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readFile } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { pipeline } from "node:stream/promises";
import writeFileAtomic from "write-file-atomic";
import { z } from "zod";
import { messageOf, UserError } from "../support/errors.ts";
import type { Gap } from "./engine-recovery.ts";

const MANIFEST = "manifest.json";
export const BUNDLE_FORMAT = 1;

const insideBundle = (path: string) => !isAbsolute(path) && !path.split("/").includes("..");

const manifestSchema = z.object({
  format: z.literal(BUNDLE_FORMAT, "this release reads bundle format 1 only"),
  engine: z.enum(["postgres", "mysql"]),
  cluster: z.string(),
  loser: z.string(),
  survivor: z.string().optional(),
  incident: z.string().optional(),
  created_at: z.string(),
  files: z.array(z.object({ path: z.string().refine(insideBundle), bytes: z.number(), sha256: z.string() })),
  /** Read only by the engine that wrote it. */
  detail: z.unknown(),
});

export type Manifest = z.infer<typeof manifestSchema>;

export async function readManifest(bundleDir: string): Promise<Manifest> {
  try {
    return manifestSchema.parse(JSON.parse(await readFile(join(bundleDir, MANIFEST), "utf8")));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT")
      throw new UserError(`${bundleDir} is not an evidence bundle: it has no ${MANIFEST}`);
    throw new UserError(`${join(bundleDir, MANIFEST)} is not the manifest of an evidence bundle: ${messageOf(error)}`);
  }
}

export async function writeManifest(bundleDir: string, manifest: Manifest): Promise<void> {
  await writeFileAtomic(join(bundleDir, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`, { mode: 0o600 });
}

export async function describeFile(bundleDir: string, path: string): Promise<Manifest["files"][number]> {
  const hash = createHash("sha256");
  const source = createReadStream(join(bundleDir, path), { highWaterMark: 1 << 20 });
  await pipeline(source, hash);
  return { path, bytes: source.bytesRead, sha256: hash.digest("hex") };
}

/** One gap for each file that is missing or differs from its checksum. */
export async function checkFiles(bundleDir: string, manifest: Manifest): Promise<(Gap & { path: string })[]> {
  const gaps: (Gap & { path: string })[] = [];
  for (const { path, sha256 } of manifest.files) {
    const found = await describeFile(bundleDir, path).catch(() => undefined);
    if (!found) gaps.push({ kind: "missing-file", message: `${path} is missing from the bundle`, path });
    else if (found.sha256 !== sha256) gaps.push({ kind: "corrupt-file", message: `${path} fails its checksum`, path });
  }
  return gaps;
}
