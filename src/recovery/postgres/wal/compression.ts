import { decompress as zstdDecompress } from "fzstd";
import lz4 from "lz4js";

export type Compression = "pglz" | "lz4" | "zstd";

export function decompress(method: Compression, source: Buffer, rawBytes: number): Buffer {
  const target = Buffer.allocUnsafe(rawBytes);
  let written: number;
  if (method === "pglz") written = pglzDecompress(source, target);
  else if (method === "lz4") written = lz4.decompressBlock(source, target, 0, source.length, 0);
  else written = zstdDecompress(source, target).length;
  if (written !== rawBytes) throw new Error(`${method} data does not have its stated size`);
  return target;
}

/** PostgreSQL's own format: each bit of a control byte announces a literal or a copy of earlier output. */
function pglzDecompress(source: Buffer, target: Buffer): number {
  let from = 0;
  let to = 0;
  while (from < source.length && to < target.length) {
    const control = source[from++] as number;
    for (let bit = 1; bit < 256 && from < source.length && to < target.length; bit <<= 1) {
      const first = source[from++] as number;
      if (!(control & bit)) {
        target[to++] = first;
        continue;
      }
      const distance = ((first & 0xf0) << 4) | (source[from++] as number);
      let length = (first & 0x0f) + 3;
      if (length === 18) length += source[from++] as number;
      if (distance === 0 || distance > to || from > source.length) return -1;
      for (const end = Math.min(to + length, target.length); to < end; to++)
        target[to] = target[to - distance] as number;
    }
  }
  return to;
}
