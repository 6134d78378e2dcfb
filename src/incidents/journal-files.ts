import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, open, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { UserError } from "../support/errors.ts";
import { JOURNAL_FORMAT } from "./journal.ts";

export const journalDirOf = (dataDir: string) => join(dataDir, "journal");

/** Keys are users' text. The hash keeps apart those that differ only in what a file name cannot hold. */
export function documentFile(dir: string, collection: string, key: string): string {
  const readable = key.replace(/[^\w-]/g, "_").slice(0, 80);
  const plain = readable === key && key === key.toLowerCase();
  const name = plain ? key : `${readable}.${createHash("sha256").update(key).digest("hex").slice(0, 16)}`;
  return join(dir, collection, `${name}.json`);
}

/** Calls `onDocument` for each document in a journal folder, and returns the files that cannot be read as one. */
export function readJournal(
  dir: string,
  onDocument: (collection: string, key: string, document: unknown) => void,
  collections = existsSync(dir) ? readdirSync(dir) : [],
): string[] {
  const damaged: string[] = [];
  for (const collection of collections.filter((name) => existsSync(join(dir, name, "/")))) {
    for (const name of readdirSync(join(dir, collection)).filter((entry) => entry.endsWith(".json"))) {
      const file = join(dir, collection, name);
      const stored = parseStored(readFileSync(file, "utf8"));
      if (!stored) damaged.push(file);
      else if (stored.format === JOURNAL_FORMAT) onDocument(collection, stored.key, stored.value);
      else throw new UserError(`${file} has journal format ${stored.format}, and this release reads ${JOURNAL_FORMAT}`);
    }
  }
  return damaged;
}

function parseStored(text: string): { format: unknown; key: string; value: unknown } | undefined {
  try {
    const stored = JSON.parse(text);
    return "format" in stored && typeof stored.key === "string" && stored.value !== undefined ? stored : undefined;
  } catch {
    return undefined;
  }
}

/** Replaces the file whole through a rename, so that a crash leaves the old document or the new one. */
export async function writeDocument(file: string, key: string, value: unknown): Promise<void> {
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  if (value === undefined) await rm(file, { force: true });
  else await writeFileAtomic(file, `${JSON.stringify({ format: JOURNAL_FORMAT, key, value })}\n`, { mode: 0o600 });
  // The rename is durable only once its folder is.
  const folder = await open(dirname(file), "r");
  await folder.sync().finally(() => folder.close());
}
