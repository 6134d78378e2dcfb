import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gunzipSync } from "node:zlib";
import type { Manifest } from "../../manifest.ts";
import { type Capture, LOSER_WAL } from "../bundle.ts";
import { readSnapshot } from "../catalog/snapshot.ts";
import { findStart } from "../wal/fork.ts";
import { historyFork, PAGE_BYTES, parseHistory, parseLsn, segmentName, segmentStart, type WalLog } from "../wal/log.ts";
import { WalReader } from "../wal/reader.ts";

const MAX_FACTS_BYTES = 16 << 20;

/** rewind-guard only copies files. This works out what `preserve` would have written down. */
export async function describeGuardBundle(bundleDir: string, manifest: Manifest): Promise<Capture> {
  const facts = gunzipSync(readFileSync(join(bundleDir, "facts.gz")), { maxOutputLength: MAX_FACTS_BYTES }).toString();
  const all = (name: string) =>
    [...facts.matchAll(new RegExp(`^${name}:[ \\t]*(.*)$`, "gm"))].map(([, value]) => value);
  const fact = (name: string) => all(name)[0] ?? "";
  const timelinesOf = (side: string) =>
    parseHistory(Number(fact(`${side} timeline`)), all(`${side} history`).join("\n"));

  const segmentBytes = Number(fact("Bytes per WAL segment"));
  const log: WalLog = {
    dir: join(bundleDir, LOSER_WAL),
    segmentBytes,
    timelines: timelinesOf("Loser"),
    start: 0,
    end: 0,
  };
  const segments = new Set(
    all("Segment")
      .filter((name = "") => name === segmentName(log, segmentStart(name, segmentBytes)))
      .map((name = "") => segmentStart(name, segmentBytes)),
  );
  if (segments.size === 0) throw new Error("it lists no WAL segment");
  log.end = [...segments].reduce((a, b) => Math.max(a, b)) + segmentBytes;
  for (log.start = log.end; segments.has(log.start - segmentBytes); ) log.start -= segmentBytes;
  log.end = endOfLog(log, parseLsn(fact("Latest checkpoint location")));

  const fork = historyFork(log.timelines, timelinesOf("Survivor"));
  const catalogs = manifest.files
    .filter(({ path }) => path.startsWith("catalog/"))
    .map(({ path }) => ({ path, database: basename(path, ".jsonl.gz"), fromLoser: false, takenAt: fork ?? 0 }));
  return {
    systemId: fact("Database system identifier"),
    log,
    fork,
    start:
      fork === undefined || fork >= log.end ? undefined : await findStart(log, fork, async (lsn) => lsn >= log.start),
    sealed: true,
    synchronous: all("Synchronous").some(Boolean),
    commits: {},
    catalogs,
    unlogged: catalogs.flatMap(({ path }) => unloggedTables(join(bundleDir, path))),
    gaps: [],
  };
}

/** A stopped server does not say where its log ends. It ends where the records do, unless any follow. */
function endOfLog(log: WalLog, checkpoint: number): number {
  const reader = new WalReader(log, checkpoint);
  while (reader.next());
  const { position, problem } = reader;
  if (position <= checkpoint || problem?.kind === "missing-log") return log.end;
  for (let page = (problem?.lsn ?? log.end) + PAGE_BYTES; page < log.end; page += PAGE_BYTES) {
    reader.restart(page);
    if (reader.next()) return log.end;
  }
  return position;
}

function unloggedTables(path: string): Capture["unlogged"] {
  try {
    const { database, rows } = readSnapshot(path);
    const schemas = new Map(rows.flatMap(({ kind, row }) => (kind === "namespace" ? [[row.oid, row.nspname]] : [])));
    return rows.flatMap(({ kind, row }) =>
      kind === "class" && row.relkind === "r" && row.relpersistence === "u"
        ? [{ database: database.datname, table: `${schemas.get(row.relnamespace)}.${row.relname}` }]
        : [],
    );
  } catch {
    // Named as a gap by its checksum, and again if its rows are needed.
    return [];
  }
}
