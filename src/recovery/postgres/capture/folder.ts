import { existsSync } from "node:fs";
import { chmod, mkdir, open, readdir, rm, statfs } from "node:fs/promises";
import { dirname, join } from "node:path";
import { UserError } from "../../../support/errors.ts";
import { formatBytes } from "../../../support/format.ts";
import type { PreserveJob } from "../../engine-recovery.ts";
import { BUNDLE_FORMAT, describeFile, type Manifest, readManifest, writeManifest } from "../../manifest.ts";
import { type Capture, fromDetail, SURVIVOR_WAL, toDetail } from "../bundle.ts";

/** Left free for the journal, which usually shares the disk. */
const RESERVE_BYTES = 64 << 20;

const RELISTED = /wal\/\w+(\.history)?$|\.(gz|csv)$/;

export class NoSpace extends UserError {}

/** A bundle that is being written. Only files written now get a new checksum, so earlier damage stays visible. */
export class BundleFolder {
  readonly dir: string;
  readonly earlier?: Capture;
  readonly #manifest: Manifest;
  readonly #written = new Set<string>();

  private constructor(dir: string, manifest: Manifest) {
    this.dir = dir;
    this.#manifest = manifest;
    this.earlier = manifest.detail ? fromDetail(manifest.detail) : undefined;
  }

  static async open({ bundleDir, cluster, incident, loser, survivor }: PreserveJob): Promise<BundleFolder> {
    await mkdir(bundleDir, { recursive: true, mode: 0o700 });
    await chmod(bundleDir, 0o700);
    const names = { cluster, incident, loser: loser.node, survivor: survivor.node };
    if (!existsSync(join(bundleDir, "manifest.json"))) {
      const created_at = new Date().toISOString();
      return new BundleFolder(bundleDir, {
        format: BUNDLE_FORMAT,
        engine: "postgres",
        ...names,
        created_at,
        files: [],
        detail: undefined,
      });
    }
    const manifest = await readManifest(bundleDir);
    if (manifest.loser !== loser.node)
      throw new UserError(`${bundleDir} holds the log of ${manifest.loser}, not of ${loser.node}`);
    const bundle = new BundleFolder(bundleDir, { ...manifest, ...names });
    // What an interrupted call left unlisted.
    const listed = new Set(manifest.files.map(({ path }) => path));
    for (const path of await readdir(bundleDir, { recursive: true }))
      if (RELISTED.test(path) && !listed.has(path)) bundle.claim(path);
    return bundle;
  }

  get bytes(): number {
    return this.#manifest.files.reduce((total, { bytes }) => total + bytes, 0);
  }

  has(path: string): boolean {
    return this.#manifest.files.some((file) => file.path === path);
  }

  /** Gives up the survivor's log, which the survivor still has, when the space is needed. */
  async makeRoom(bytes: number): Promise<void> {
    if ((await this.#freeBytes()) >= bytes + RESERVE_BYTES) return;
    await this.unlist((path) => dirname(path) === SURVIVOR_WAL);
    await rm(join(this.dir, SURVIVOR_WAL), { recursive: true, force: true });
  }

  async needSpace(bytes: number, what: string): Promise<void> {
    const [needed, free] = [bytes + RESERVE_BYTES, await this.#freeBytes()];
    if (free >= needed) return;
    throw new NoSpace(`Saving ${what} needs ${formatBytes(needed)} in ${this.dir}, and ${formatBytes(free)} are free`);
  }

  async #freeBytes(): Promise<number> {
    const { bavail, bsize } = await statfs(this.dir);
    return bavail * bsize;
  }

  async makeFolder(path: string): Promise<void> {
    await mkdir(join(this.dir, path), { recursive: true, mode: 0o700 });
  }

  /** Announces a file that the caller writes, and returns its full path. */
  claim(path: string): string {
    this.#written.add(path);
    return join(this.dir, path);
  }

  /** Takes files off the manifest before they change, so that being killed meanwhile does not read as damage. */
  async unlist(changing: (path: string) => boolean): Promise<void> {
    const { files } = this.#manifest;
    if (!files.some(({ path }) => changing(path))) return;
    for (const { path } of files) if (changing(path)) this.#written.add(path);
    this.#manifest.files = files.filter(({ path }) => !changing(path));
    await writeManifest(this.dir, this.#manifest);
  }

  async place(path: string): Promise<string> {
    await this.makeFolder(dirname(path));
    await this.unlist((listed) => listed === path);
    return this.claim(path);
  }

  async remove(path: string): Promise<void> {
    this.#written.add(path);
    await rm(join(this.dir, path), { force: true });
  }

  /** Makes what was written durable, and then lists it. */
  async save(capture: Capture): Promise<void> {
    const files = new Map(this.#manifest.files.map((file) => [file.path, file]));
    const folders = new Set<string>();
    for (const path of this.#written) {
      files.delete(path);
      if (!existsSync(join(this.dir, path))) continue;
      const [file] = await Promise.all([describeFile(this.dir, path), this.#sync(path)]);
      files.set(path, file);
      folders.add(dirname(path));
    }
    this.#written.clear();
    for (const folder of folders) await this.#sync(folder);
    this.#manifest.files = [...files.values()].sort((a, b) => a.path.localeCompare(b.path));
    this.#manifest.detail = toDetail(capture);
    await writeManifest(this.dir, this.#manifest);
    await this.#sync(".");
  }

  async #sync(path: string): Promise<void> {
    const handle = await open(join(this.dir, path), "r");
    await handle.sync().finally(() => handle.close());
  }
}
