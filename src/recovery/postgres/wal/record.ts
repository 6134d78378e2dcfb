import { PAGE_BYTES, readLsn, uint16, uint32 } from "./log.ts";

export const RECORD_HEADER_BYTES = 24;

export const Rmgr = { xlog: 0, xact: 1, relmap: 7, standby: 8, heap2: 9, heap: 10, generic: 20, custom: 128 } as const;
export const HeapOp = {
  insert: 0x00,
  delete: 0x10,
  update: 0x20,
  hotUpdate: 0x40,
  confirm: 0x50,
  inplace: 0x70,
} as const;
export const HEAP2_MULTI_INSERT = 0x50;
export const XactOp = { commit: 0x00, prepare: 0x10, abort: 0x20, commitPrepared: 0x30, abortPrepared: 0x40 } as const;

const MAX_BLOCK_ID = 32;
const Tag = { topLevelXid: 252, origin: 253, longData: 254, shortData: 255 } as const;
const HAS_IMAGE = 0x10;
const SAME_RELATION = 0x80;
const IMAGE_HAS_HOLE = 0x01;
export const ImageCompression = { pglz: 0x04, lz4: 0x08, zstd: 0x10, any: 0x1c } as const;
export const POSTGRES_EPOCH_MS = Date.UTC(2000, 0, 1);

/** A page that a record touches. Offsets point into the record's bytes. */
export class BlockRef {
  id = 0;
  fork = 0;
  tablespace = 0;
  database = 0;
  filenode = 0;
  number = 0;
  imageAt = 0;
  imageBytes = 0;
  imageFlags = 0;
  holeAt = 0;
  holeBytes = 0;
  dataAt = 0;
  dataBytes = 0;
}

export class WalRecord {
  lsn = 0;
  xid = 0;
  rmgr = 0;
  info = 0;
  bytes: Buffer = Buffer.alloc(0);
  at = 0;
  end = 0;
  mainAt = 0;
  blockCount = 0;
  readonly #blocks = Array.from({ length: MAX_BLOCK_ID + 1 }, () => new BlockRef());

  /** The operation of a heap or transaction record. */
  get op(): number {
    return this.info & 0x70;
  }

  block(index: number): BlockRef {
    return this.#blocks[index] as BlockRef;
  }

  /** False when the headers do not add up to the record's length. */
  load(lsn: number, bytes: Buffer, start: number, length: number): boolean {
    this.lsn = lsn;
    this.bytes = bytes;
    this.at = start;
    this.end = start + length;
    this.xid = uint32(bytes, start + 4);
    this.info = (bytes[start + 16] as number) & 0xf0;
    this.rmgr = bytes[start + 17] as number;
    this.blockCount = 0;
    let at = start + RECORD_HEADER_BYTES;
    let payload = 0;
    let mainBytes = 0;
    while (at + payload < this.end) {
      const tag = bytes[at++] as number;
      if (tag === Tag.shortData || tag === Tag.longData) {
        mainBytes = tag === Tag.shortData ? (bytes[at] as number) : uint32(bytes, at);
        at += tag === Tag.shortData ? 1 : 4;
        break;
      }
      if (tag === Tag.origin) at += 2;
      else if (tag === Tag.topLevelXid) at += 4;
      else if (tag > MAX_BLOCK_ID || this.blockCount > MAX_BLOCK_ID) return false;
      else {
        const block = this.block(this.blockCount);
        block.id = tag;
        at = this.#loadBlock(block, at);
        payload += block.imageBytes + block.dataBytes;
        this.blockCount++;
      }
    }
    for (let i = 0; i < this.blockCount; i++) {
      const block = this.block(i);
      block.imageAt = at;
      block.dataAt = at + block.imageBytes;
      at = block.dataAt + block.dataBytes;
    }
    this.mainAt = at;
    return at + mainBytes === this.end;
  }

  #loadBlock(block: BlockRef, start: number): number {
    const { bytes } = this;
    const flags = bytes[start] as number;
    block.fork = flags & 0x0f;
    block.dataBytes = uint16(bytes, start + 1);
    block.imageBytes = 0;
    let at = start + 3;
    if (flags & HAS_IMAGE) {
      block.imageBytes = uint16(bytes, at);
      block.holeAt = uint16(bytes, at + 2);
      block.imageFlags = bytes[at + 4] as number;
      at += 5;
      block.holeBytes = block.imageFlags & ImageCompression.any ? 0 : PAGE_BYTES - block.imageBytes;
      if (block.imageFlags & ImageCompression.any && block.imageFlags & IMAGE_HAS_HOLE) {
        block.holeBytes = uint16(bytes, at);
        at += 2;
      }
    }
    if (flags & SAME_RELATION) {
      const previous = this.block(Math.max(0, this.blockCount - 1));
      block.tablespace = previous.tablespace;
      block.database = previous.database;
      block.filenode = previous.filenode;
    } else {
      block.tablespace = uint32(bytes, at);
      block.database = uint32(bytes, at + 4);
      block.filenode = uint32(bytes, at + 8);
      at += 12;
    }
    block.number = uint32(bytes, at);
    return at + 4;
  }
}

/** The page that holds the tuple which a heap record updates, deletes or overwrites. */
export const oldBlockOf = (record: WalRecord) =>
  record.block(record.blockCount > 1 && record.block(1).id === 1 ? 1 : 0);

/** That tuple's number on its page. */
export const oldItemOf = ({ bytes, mainAt, op }: WalRecord) =>
  uint16(bytes, op === HeapOp.inplace ? mainAt : mainAt + 4);

export const isCommit = ({ rmgr, op }: WalRecord) =>
  rmgr === Rmgr.xact && (op === XactOp.commit || op === XactOp.commitPrepared);

export const isAbort = ({ rmgr, op }: WalRecord) =>
  rmgr === Rmgr.xact && (op === XactOp.abort || op === XactOp.abortPrepared);

export const isCheckpoint = ({ rmgr, info }: WalRecord) => rmgr === Rmgr.xlog && info <= 0x10;

export const isRunningXacts = ({ rmgr, info }: WalRecord) => rmgr === Rmgr.standby && info === 0x10;

export function readCheckpoint({ bytes, mainAt }: WalRecord): { redo: number; nextXid: number } {
  return { redo: readLsn(bytes, mainAt), nextXid: bytes.readUInt32LE(mainAt + 24) };
}

export function commitTime({ bytes, mainAt }: WalRecord): number {
  const micros = bytes.readInt32LE(mainAt + 4) * 2 ** 32 + bytes.readUInt32LE(mainAt);
  return POSTGRES_EPOCH_MS + Math.floor(micros / 1000);
}

const Has = { database: 1, subxids: 2, files: 4, invalidations: 8, twoPhase: 16, statistics: 256 } as const;

/** The transaction that a commit or abort record ends, with the subtransactions that share its fate. */
export function readOutcome(record: WalRecord, major: number): { xid: number; subxids: number[]; database: number } {
  const { bytes, mainAt } = record;
  const outcome = { xid: record.xid, subxids: [] as number[], database: 0 };
  if (!(record.info & 0x80)) return outcome;
  const has = bytes.readUInt32LE(mainAt + 8);
  let at = mainAt + 12;
  if (has & Has.database) {
    outcome.database = bytes.readUInt32LE(at);
    at += 8;
  }
  if (has & Has.subxids) {
    const count = bytes.readUInt32LE(at);
    for (let i = 1; i <= count; i++) outcome.subxids.push(bytes.readUInt32LE(at + 4 * i));
    at += 4 + 4 * count;
  }
  if (!(has & Has.twoPhase)) return outcome;
  if (has & Has.files) at += 4 + 12 * bytes.readUInt32LE(at);
  if (has & Has.statistics) at += 4 + (major >= 18 ? 16 : 12) * bytes.readUInt32LE(at);
  if (has & Has.invalidations) at += 4 + 16 * bytes.readUInt32LE(at);
  outcome.xid = bytes.readUInt32LE(at);
  return outcome;
}
