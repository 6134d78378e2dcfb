import { existsSync } from "node:fs";
import { chmod, mkdir, mkdtemp, open, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Endpoint } from "../../config/logins.ts";
import { literal, type Session, withSession } from "../../engines/mysql/connect.ts";
import { countMissing, formatGtids, type History, missingFrom } from "../../engines/mysql/gtid.ts";
import { readAfresh } from "../../engines/mysql/reading.ts";
import type { Gap, Preserved, PreserveJob, Progress } from "../engine-recovery.ts";
import { BUNDLE_FORMAT, describeFile, type Manifest, readManifest, writeManifest } from "../manifest.ts";
import { CATALOG, type Detail, detailSchema, LOSER_DIR, SURVIVOR_DIR } from "./bundle.ts";
import { readCatalog } from "./catalog.ts";
import { BinlogTool } from "./tool.ts";

const STATEMENT_TIMEOUT_MS = 120_000;
/** The survivor keeps its own log, so only the part next to the fork is saved. */
const MAX_SURVIVOR_LOGS = 2;

interface LogFile {
  name: string;
  bytes: number;
}

/** Saves the binlogs that hold what the loser has and the survivor lacks, and the survivor's from the same point. */
export async function preserve(job: PreserveJob, progress: Progress): Promise<Preserved> {
  await mkdir(job.bundleDir, { recursive: true, mode: 0o700 });
  const earlier = existsSync(join(job.bundleDir, "manifest.json")) ? await readManifest(job.bundleDir) : undefined;
  const draftDir = await mkdtemp(join(job.bundleDir, ".draft-"));
  try {
    return resultOf(
      await withSession(job.loser, STATEMENT_TIMEOUT_MS, (loser) =>
        withSession(job.survivor, STATEMENT_TIMEOUT_MS, (survivor) =>
          copy(job, { loser, survivor }, new Draft(job.bundleDir, draftDir, earlier, progress)),
        ),
      ),
    );
  } finally {
    await rm(draftDir, { recursive: true, force: true });
  }
}

async function copy(
  job: PreserveJob,
  sessions: Record<"loser" | "survivor", Session>,
  draft: Draft,
): Promise<Manifest> {
  // In this order, what the survivor has yet to be sent does not count as errant.
  const loser = await readAfresh(sessions.loser);
  const survivor = await readAfresh(sessions.survivor);
  const { flavor, gtids, logBin, semiSync } = loser.facts;
  const before = draft.earlier && detailSchema.parse(draft.earlier.detail);
  if (draft.earlier && before && missingFrom(loser.history, before.loser).size > 0) {
    const gap = { kind: "missing-log", message: `${job.loser.node} was reset before the last of its log was copied` };
    const gaps = before.provisional ? [...before.gaps, gap] : before.gaps;
    return draft.publish({ ...draft.earlier, detail: { ...before, gaps, provisional: false } });
  }

  const errant = missingFrom(survivor.history, loser.history);
  const gaps: Gap[] = [];
  const provisional = !(loser.superReadOnly ?? loser.readOnly) || survivor.readOnly;
  const detail: Detail = {
    format: 1,
    flavor,
    loser: loser.history,
    survivor: survivor.history,
    semi_sync: semiSync !== undefined || Boolean(loser.marker?.previous.semi_sync),
    provisional,
    gaps,
  };
  const { cluster, incident } = job;
  const created_at = draft.earlier?.created_at ?? new Date().toISOString();
  const names = { cluster, incident, loser: job.loser.node, survivor: job.survivor.node };
  const manifest = { format: BUNDLE_FORMAT, engine: "mysql", ...names, created_at, detail } as const;
  if (!gtids || !logBin) {
    gaps.push({ kind: "no-gtids", message: `${job.loser.node} logs no GTIDs, so there is no telling what diverged` });
  }
  if (errant.size === 0 || !logBin) return draft.publish(manifest);

  const tool = await BinlogTool.find(flavor);
  const { files, purged } = await logsBeyond(sessions.loser, survivor.history);
  const copiedBefore = before !== undefined && !before.gaps.some(({ kind }) => kind === "purged-log");
  if (purged && !(copiedBefore && missingFrom(before.loser, { executed: purged }).size === 0)) {
    const lost = formatGtids(missingFrom(survivor.history, { executed: purged }));
    gaps.push({ kind: "purged-log", message: `${job.loser.node} has purged the binlog that held ${lost}` });
  }
  await draft.fetch(tool, job.loser, files, LOSER_DIR);
  await draft.write(CATALOG, JSON.stringify(await readCatalog(sessions.loser)));
  const saved = await draft.publish(manifest);
  if (!survivor.facts.logBin || (provisional && saved.files.some(({ path }) => path.startsWith(SURVIVOR_DIR))))
    return saved;
  const theirs = await logsBeyond(sessions.survivor, loser.history);
  await draft.fetch(tool, job.survivor, theirs.files.slice(0, MAX_SURVIVOR_LOGS), SURVIVOR_DIR);
  return draft.publish(manifest);
}

/** The logs from the first that holds a transaction which `other` lacks. `purged` is set when that one is gone. */
async function logsBeyond(session: Session, other: History): Promise<{ files: LogFile[]; purged?: string }> {
  const files: LogFile[] = [];
  let preceding = "";
  for (const { Log_name, File_size } of (await session.rows("SHOW BINARY LOGS")).reverse()) {
    const name = Log_name ?? "";
    if (!/^[^/\\]+\.\d+$/.test(name)) throw new Error("the server lists a binlog under an unusable name");
    files.unshift({ name, bytes: Number(File_size) });
    const opening = await session.rows(`SHOW BINLOG EVENTS IN ${literal(name)} LIMIT 3`);
    const list = opening.find(({ Event_type }) => Event_type === "Previous_gtids" || Event_type === "Gtid_list");
    preceding = list?.Info?.replace(/[[\]]/g, "") ?? "";
    if (missingFrom(other, { executed: preceding }).size === 0) return { files };
  }
  return { files, purged: preceding };
}

/** New files wait beside the bundle, so that a copy that fails leaves the earlier one whole. */
class Draft {
  readonly #files: Map<string, Manifest["files"][number]>;
  readonly #waiting = new Map<string, string>();

  constructor(
    private readonly bundleDir: string,
    private readonly dir: string,
    readonly earlier: Manifest | undefined,
    private readonly progress: Progress,
  ) {
    this.#files = new Map(earlier?.files.map((file) => [file.path, file]));
  }

  async fetch(tool: BinlogTool, endpoint: Endpoint, files: LogFile[], folder: string): Promise<void> {
    for (const [index, file] of files.entries()) {
      if (this.#files.get(folder + file.name)?.bytes === file.bytes) continue;
      await tool.fetch(endpoint, file, this.dir);
      await this.#add(file.name, folder + file.name);
      this.progress(`copying ${folder}`, index + 1, files.length);
    }
  }

  async write(name: string, content: string): Promise<void> {
    await writeFile(join(this.dir, name), content);
    await this.#add(name, name);
  }

  async publish(outline: Omit<Manifest, "files">): Promise<Manifest> {
    for (const [name, path] of this.#waiting) {
      await mkdir(dirname(join(this.bundleDir, path)), { recursive: true, mode: 0o700 });
      await rename(join(this.dir, name), join(this.bundleDir, path));
    }
    this.#waiting.clear();
    const manifest = { ...outline, files: [...this.#files.values()] };
    await writeManifest(this.bundleDir, manifest);
    return manifest;
  }

  async #add(name: string, path: string): Promise<void> {
    await chmod(join(this.dir, name), 0o600);
    const file = await open(join(this.dir, name));
    await file.sync().finally(() => file.close());
    this.#files.set(path, { ...(await describeFile(this.dir, name)), path });
    this.#waiting.set(name, path);
  }
}

export function resultOf(manifest: Manifest): Preserved {
  const { loser, survivor, gaps, provisional } = detailSchema.parse(manifest.detail);
  const errant = missingFrom(survivor, loser);
  return {
    fork: formatGtids(errant) || undefined,
    commits: {
      [manifest.loser]: countMissing(errant, loser),
      [manifest.survivor ?? "survivor"]: countMissing(missingFrom(loser, survivor), survivor),
    },
    gaps,
    bytes: manifest.files.reduce((total, { bytes }) => total + bytes, 0),
    provisional,
  };
}
