import { join } from "node:path";
import { messageOf } from "../../../support/errors.ts";
import type { Gap } from "../../engine-recovery.ts";
import { type Capture, catalogPath } from "../bundle.ts";
import { Catalog, FOLLOWED } from "../catalog/catalog.ts";
import { type CatalogRow, readSnapshot } from "../catalog/snapshot.ts";
import { HeapDecoder, type Operation } from "../heap/decoder.ts";
import { type Ref, Tape } from "../heap/tape.ts";
import { Undecodable } from "../heap/tuple.ts";
import type { RelationFile } from "../wal/files.ts";
import { type WalLog, xidPrecedes } from "../wal/log.ts";
import { WalReader } from "../wal/reader.ts";
import type { Survey } from "../wal/survey.ts";

const FIRST_ORDINARY_XID = 3;

type RowPair = [before: CatalogRow | undefined, after: CatalogRow | undefined];

/** Both are undefined for a catalog that is not followed. */
export function readCatalogChange(catalog: Catalog, oid: number, tape: Tape, op: Operation, ...refs: Ref[]): RowPair {
  const kind = FOLLOWED.get(oid);
  const read = (ref: Ref | undefined, expected: boolean) => {
    if (!kind || !expected) return undefined;
    if (!ref) throw new Undecodable("the log lacks a catalog row as it was before a change");
    return catalog.readRow(oid, kind, tape.read(ref));
  };
  return [read(refs[0], op !== "insert"), read(refs[1], op !== "delete")];
}

/** The catalogs of the databases that the log writes to, as they were at the fork. */
export class Catalogs {
  readonly #usable = new Map<number, Catalog>();
  readonly #reasons = new Map<number, string>();

  constructor(bundleDir: string, capture: Capture, log: WalLog, survey: Survey, addGap: (gap: Gap) => void) {
    const written = new Set(survey.files.all().map(({ database }) => catalogPath(database)));
    for (const { path, database, fromLoser } of capture.catalogs.filter(
      ({ path }, i) => i === 0 || written.has(path),
    )) {
      try {
        this.#load(join(bundleDir, path), fromLoser, survey);
      } catch (error) {
        addGap({ kind: "missing-catalog", database, message: `${path} cannot be read: ${messageOf(error)}` });
      }
    }
    this.#windBack(log, survey);
  }

  /** Every database describes the shared catalogs, whose database is 0. */
  of(database: number): Catalog | undefined {
    return database === 0 ? this.#usable.values().next().value : this.#usable.get(database);
  }

  whyNot(database: number): string {
    return this.#reasons.get(database) ?? "its catalog is not in the bundle";
  }

  #load(path: string, fromLoser: boolean, survey: Survey): void {
    const snapshot = readSnapshot(path);
    const { oid, xmax } = snapshot.database;
    const oldest = survey.horizon ?? survey.oldestLostXid ?? xmax;
    const unverified = (xid: number) => {
      if (xid < FIRST_ORDINARY_XID || survey.committedBeforeFork(xid) || (fromLoser && survey.lostWith(xid)))
        return false;
      return survey.open.has(xid) || (!xidPrecedes(xid, oldest) && xidPrecedes(xid, xmax));
    };
    if (survey.remapped.has(oid)) this.#reasons.set(oid, "its catalog was rewritten after the fork");
    else if (!fromLoser && survey.from > survey.fork) {
      this.#reasons.set(oid, "the survivor's catalog does not describe a log whose beginning is missing");
    } else this.#usable.set(oid, new Catalog(snapshot, fromLoser, unverified));
  }

  #windBack(log: WalLog, survey: Survey): void {
    const followed = new Map<RelationFile, number>();
    for (const file of survey.files.all()) {
      const oid = this.#usable.get(file.database)?.relationIn(file)?.oid ?? 0;
      if (FOLLOWED.has(oid)) followed.set(file, oid);
    }
    if (followed.size === 0) return;
    const changes: { file: RelationFile; op: Operation; before: Ref; after: Ref }[] = [];
    const tape = new Tape(log);
    try {
      const decoder = new HeapDecoder(
        tape,
        survey.files,
        (file) => followed.has(file),
        (xid, file, op, before, after) => survey.lostWith(xid) && changes.push({ file, op, before, after }),
      );
      const reader = new WalReader({ ...log, end: survey.end }, survey.from, { checksums: false });
      while (reader.next()) decoder.apply(reader.record);
      for (const { file, op, before, after } of changes.reverse()) {
        const catalog = this.#usable.get(file.database);
        try {
          catalog?.undo(...readCatalogChange(catalog, followed.get(file) ?? 0, tape, op, before, after));
        } catch (error) {
          this.#usable.delete(file.database);
          this.#reasons.set(file.database, messageOf(error));
        }
      }
    } finally {
      tape.close();
    }
  }
}
