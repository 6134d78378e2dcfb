import { createHash } from "node:crypto";
import type { EtcdKeyValue } from "../etcd/client.ts";
import { messageOf } from "../support/errors.ts";
import type { ReplicaPorts } from "./ports.ts";

/**
 * The latest write that an instance has seen. A restored etcd uses its revisions a second time, and may be past the
 * old ones before this instance is back. Only what was written at a revision tells the two histories apart.
 */
export interface Witness {
  readonly key: string;
  readonly revision: number;
  readonly digest: string;
}

export function witnessOf({ key, mod_revision, value = "" }: EtcdKeyValue): Witness {
  return { key, revision: Number(mod_revision), digest: createHash("sha256").update(value).digest("base64") };
}

/** Whether etcd's history lacks that write. History that was compacted away gets the benefit of the doubt. */
export async function isUndone(witness: Witness, etcd: ReplicaPorts["etcd"], timeoutMs: number): Promise<boolean> {
  const { key, revision, digest } = witness;
  try {
    const { kvs } = await etcd.read<{ kvs?: EtcdKeyValue[] }>("kv/range", { key, revision: `${revision}` }, timeoutMs);
    const found = kvs?.[0] && witnessOf(kvs[0]);
    return found?.revision !== revision || found.digest !== digest;
  } catch (error) {
    if (/future revision/.test(messageOf(error))) return true;
    if (/compacted/.test(messageOf(error))) return false;
    throw error;
  }
}
