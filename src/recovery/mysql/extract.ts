import { readFile } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { formatGtids, type GtidSet, missingFrom, parseGtids, subtract } from "../../engines/mysql/gtid.ts";
import type { Extracted, ExtractSink, Progress } from "../engine-recovery.ts";
import { checkFiles, readManifest } from "../manifest.ts";
import { Assembler } from "./assembler.ts";
import { CATALOG, type Detail, detailSchema, loserLogs } from "./bundle.ts";
import { catalogSchema } from "./catalog.ts";
import { Layouts } from "./layouts.ts";
import { resultOf } from "./preserve.ts";
import { type LogItem, PrintedLog } from "./printed-log.ts";
import { BinlogTool } from "./tool.ts";

const MAX_LISTED_CHARACTERS = 300;

export async function extract(bundleDir: string, sink: ExtractSink, progress: Progress): Promise<Extracted> {
  const manifest = await readManifest(bundleDir);
  const detail = detailSchema.parse(manifest.detail);
  const { fork, commits } = resultOf(manifest);
  const result = { fork, commits, acknowledgementUnknown: detail.semi_sync };
  const damage = await checkFiles(bundleDir, manifest);
  for (const { kind, message } of [...detail.gaps, ...damage]) sink.gap({ kind, message });
  const errant = missingFrom(detail.survivor, detail.loser);
  if (errant.size === 0) return result;

  const isSound = (path: string) => !damage.some((file) => file.path === path);
  const logs = loserLogs(manifest)
    .filter(isSound)
    .map((path) => resolve(bundleDir, path));
  const hasCatalog = manifest.files.some(({ path }) => path === CATALOG) && isSound(CATALOG);
  const layouts = new Layouts(
    hasCatalog ? catalogSchema.parse(JSON.parse(await readFile(join(bundleDir, CATALOG), "utf8"))) : [],
  );
  const tool = await BinlogTool.find(detail.flavor);

  // The catalog was read last, so a row can be named only once it is known that no DDL came after it.
  let ordinal = 0;
  for (const path of logs) {
    const log = new PrintedLog(detail.flavor, path, (item) => {
      if (item.is === "begin") ordinal++;
      else if (item.is === "statement") layouts.noteStatement(ordinal, item.text);
    });
    await tool.print(path, false, (line) => void log.line(line));
  }

  const assembler = new Assembler(errant, layouts, sink);
  for (const [index, path] of logs.entries()) {
    const name = basename(path);
    const items: LogItem[] = [];
    const log = new PrintedLog(detail.flavor, path, (item) => items.push(item));
    const drain = async () => {
      for (const item of items.splice(0)) await assembler.take(item, name);
      log.wantsRows = assembler.isOpen;
    };
    const whole = await tool.print(path, true, (line) => {
      log.line(line);
      return items.length > 0 ? drain() : undefined;
    });
    await assembler.close();
    if (!whole) sink.gap({ kind: "corrupt-log", message: `${name} could not be read to its end` });
    progress("reading binlogs", index + 1, logs.length);
  }

  await assembler.finish();

  const unseen = formatGtids(notSeen(errant, assembler.seen, detail.flavor));
  if (unseen) {
    sink.gap({ kind: "missing-log", message: `the bundle lacks ${unseen.slice(0, MAX_LISTED_CHARACTERS)}` });
    return result;
  }
  const counted = [...assembler.seen.values()].reduce((total, numbers) => total + numbers.length, 0);
  return { ...result, commits: { ...commits, [manifest.loser]: counted } };
}

/** One MariaDB server's numbers may skip, so there only the last is known to exist. */
function notSeen(errant: GtidSet, seen: Map<string, number[]>, flavor: Detail["flavor"]): GtidSet {
  const listed = [...seen].map(([origin, numbers]) =>
    flavor === "mysql" ? `${origin}:${numbers.join(":")}` : `${origin}-${numbers.reduce((a, b) => Math.max(a, b))}`,
  );
  return subtract(errant, parseGtids(listed.join()));
}
