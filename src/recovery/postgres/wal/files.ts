import type { BlockRef } from "./record.ts";
import { RevisitedTuples } from "./revisited.ts";

/** A relation's file, which is all that WAL says of a table. */
export interface RelationFile {
  tablespace: number;
  database: number;
  filenode: number;
  /** Rows in it are updated or deleted, so its pages must be remembered. */
  modified: boolean;
}

/** One shared object for each file, so that it can key a map. */
export class RelationFiles {
  readonly revisited = new RevisitedTuples();
  readonly #byFilenode = new Map<number, RelationFile[]>();

  find(block: BlockRef): RelationFile | undefined {
    const files = this.#byFilenode.get(block.filenode);
    if (!files) return undefined;
    for (const file of files) if (file.database === block.database && file.tablespace === block.tablespace) return file;
    return undefined;
  }

  add(block: BlockRef): RelationFile {
    const known = this.find(block);
    if (known) return known;
    const { tablespace, database, filenode } = block;
    const file = { tablespace, database, filenode, modified: false };
    this.#byFilenode.set(filenode, [...(this.#byFilenode.get(filenode) ?? []), file]);
    return file;
  }

  all(): RelationFile[] {
    return [...this.#byFilenode.values()].flat();
  }
}
