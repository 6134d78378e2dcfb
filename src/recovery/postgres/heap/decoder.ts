import type { RelationFile, RelationFiles } from "../wal/files.ts";
import {
  type BlockRef,
  HEAP2_MULTI_INSERT,
  HeapOp,
  oldBlockOf,
  oldItemOf,
  Rmgr,
  type WalRecord,
} from "../wal/record.ts";
import { Page, Pages } from "./pages.ts";
import type { Ref, Tape } from "./tape.ts";
import { dataStart, TUPLE_HEADER_BYTES } from "./tuple.ts";

export type Operation = "insert" | "update" | "delete";

/** A tuple that the operation should have and that is 0 could not be worked out. */
export type OnChange = (xid: number, file: RelationFile, op: Operation, before: Ref, after: Ref) => void;

const INITS_PAGE = 0x80;
const INSERT_IS_SPECULATIVE = 0x04;
const DELETE_IS_SUPER = 0x08;
const PREFIX_FROM_OLD = 0x20;
const SUFFIX_FROM_OLD = 0x40;

/**
 * Turns heap records into old and new tuples. At wal_level=replica a record only points at the old tuple, and may
 * hold only the changed bytes of the new one, so the pages are followed from their images.
 */
export class HeapDecoder {
  readonly #tape: Tape;
  /** Tuples from images wait long for their turn, and the flow of new ones must not push them out of memory. */
  readonly #waiting: Tape;
  readonly #files: RelationFiles;
  readonly #wanted: (file: RelationFile) => boolean;
  readonly #onChange: OnChange;
  readonly #pages: Pages;
  /** Stands in for the pages of files that are only inserted into. */
  readonly #passing: Page;
  readonly #restored: Page[] = [];
  /** An upsert's tuple counts only once it is confirmed. */
  readonly #speculative = new Map<number, Ref>();

  constructor(tape: Tape, files: RelationFiles, wanted: (file: RelationFile) => boolean, onChange: OnChange) {
    this.#tape = tape;
    this.#waiting = tape.lane();
    this.#files = files;
    this.#wanted = wanted;
    this.#onChange = onChange;
    this.#pages = new Pages(tape);
    this.#passing = new Page(tape);
  }

  apply(record: WalRecord): void {
    if (record.blockCount === 0) return;
    for (let i = 0; i < record.blockCount; i++) {
      const block = record.block(i);
      if (!block.imageBytes || block.fork !== 0) continue;
      const file = this.#files.find(block);
      if (!file?.modified || !this.#wanted(file)) continue;
      const page = this.#pages.of(file, block.number);
      this.#restore(page, record, block);
      page.keep(this.#files.revisited, block, this.#waiting);
    }
    this.#applyOperation(record);
    while (this.#restored.length > 0) this.#restored.pop()?.release();
  }

  #restore(page: Page, record: WalRecord, block: BlockRef): void {
    page.restore(record, block);
    this.#restored.push(page);
  }

  #applyOperation(record: WalRecord): void {
    const { rmgr, op } = record;
    if (rmgr !== Rmgr.heap && !(rmgr === Rmgr.heap2 && op === HEAP2_MULTI_INSERT)) return;
    const file = this.#files.find(record.block(0));
    if (!file || !this.#wanted(file)) return;
    if (rmgr === Rmgr.heap2) this.#multiInsert(record, file);
    else if (op === HeapOp.insert) this.#insert(record, file);
    else if (op === HeapOp.update || op === HeapOp.hotUpdate) this.#update(record, file);
    else if (op === HeapOp.delete) this.#delete(record, file);
    else if (op === HeapOp.confirm) this.#confirm(record, file);
    else if (op === HeapOp.inplace && file.modified) this.#inplace(record, file);
  }

  /** The page that gains tuples. An image shows it after the change, and replaces the record's own tuple data. */
  #target(record: WalRecord, file: RelationFile): Page {
    const block = record.block(0);
    const page = file.modified ? this.#pages.of(file, block.number) : this.#passing;
    if (block.imageBytes) {
      if (!file.modified) this.#restore(page, record, block);
    } else if (record.info & INITS_PAGE || !file.modified) page.clear();
    return page;
  }

  #insert(record: WalRecord, file: RelationFile): void {
    const { bytes, mainAt, xid } = record;
    const { imageBytes, dataAt, dataBytes } = record.block(0);
    const item = bytes.readUInt16LE(mainAt);
    const page = this.#target(record, file);
    const tuple = imageBytes ? page.get(item) : this.#tape.keep(record, dataAt, dataAt + dataBytes);
    if (file.modified) page.set(item, tuple);
    if (bytes.readUInt8(mainAt + 2) & INSERT_IS_SPECULATIVE) this.#speculative.set(xid, tuple);
    else this.#onChange(xid, file, "insert", 0, tuple);
  }

  #confirm({ xid }: WalRecord, file: RelationFile): void {
    this.#onChange(xid, file, "insert", 0, this.#speculative.get(xid) ?? 0);
    this.#speculative.delete(xid);
  }

  #multiInsert(record: WalRecord, file: RelationFile): void {
    const { bytes, mainAt, xid } = record;
    const { imageBytes, dataAt } = record.block(0);
    const page = this.#target(record, file);
    const count = bytes.readUInt16LE(mainAt + 2);
    for (let i = 0, at = dataAt; i < count; i++) {
      const item = record.info & INITS_PAGE ? i + 1 : bytes.readUInt16LE(mainAt + 4 + 2 * i);
      let tuple: Ref;
      if (imageBytes) tuple = page.get(item);
      else {
        at += (at - dataAt) % 2;
        const end = at + 2 + TUPLE_HEADER_BYTES + bytes.readUInt16LE(at);
        tuple = this.#tape.keep(record, at + 2, end);
        at = end;
      }
      if (file.modified) page.set(item, tuple);
      this.#onChange(xid, file, "insert", 0, tuple);
    }
  }

  #delete(record: WalRecord, file: RelationFile): void {
    const { bytes, mainAt, xid } = record;
    if (bytes.readUInt8(mainAt + 7) & DELETE_IS_SUPER) return;
    const before = this.#pages.of(file, record.block(0).number).get(oldItemOf(record));
    this.#onChange(xid, file, "delete", before, 0);
  }

  #update(record: WalRecord, file: RelationFile): void {
    const { bytes, mainAt, xid } = record;
    const block = record.block(0);
    const page = this.#target(record, file);
    const oldBlock = oldBlockOf(record);
    const before = (oldBlock === block ? page : this.#pages.of(file, oldBlock.number)).get(oldItemOf(record));
    const item = bytes.readUInt16LE(mainAt + 12);
    const after = block.imageBytes ? page.get(item) : this.#patch(record, block, bytes.readUInt8(mainAt + 7), before);
    page.set(item, after);
    this.#onChange(xid, file, "update", before, after);
  }

  #patch(record: WalRecord, { dataAt, dataBytes }: BlockRef, flags: number, before: Ref): Ref {
    const { bytes } = record;
    const tape = this.#tape;
    const end = dataAt + dataBytes;
    if (!(flags & (PREFIX_FROM_OLD | SUFFIX_FROM_OLD))) return tape.keep(record, dataAt, end);
    if (!before) return 0;
    let at = dataAt;
    const prefix = flags & PREFIX_FROM_OLD ? bytes.readUInt16LE(at) : 0;
    if (flags & PREFIX_FROM_OLD) at += 2;
    const suffix = flags & SUFFIX_FROM_OLD ? bytes.readUInt16LE(at) : 0;
    if (flags & SUFFIX_FROM_OLD) at += 2;
    return tape.patch(before, prefix, suffix, bytes, at, end);
  }

  /** VACUUM and ANALYZE overwrite catalog tuples, and a later update may borrow those bytes. */
  #inplace(record: WalRecord, file: RelationFile): void {
    const { imageBytes, dataAt, dataBytes, number } = record.block(0);
    const page = this.#pages.of(file, number);
    const item = oldItemOf(record);
    const before = imageBytes ? 0 : page.get(item);
    if (!before) return;
    const old = this.#tape.read(before);
    page.set(item, this.#tape.begin(dataStart(old, 0) + dataBytes));
    this.#tape.append(old, 0, dataStart(old, 0));
    this.#tape.append(record.bytes, dataAt, dataAt + dataBytes);
  }
}
