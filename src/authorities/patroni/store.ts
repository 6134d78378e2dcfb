import type { Voter } from "../authority.ts";

/** Where Patroni keeps its keys: etcd or Consul. Keys are relative to the namespace, with no leading slash. */
export interface PatroniStore {
  /** A linearizable read of every key under `prefix`. Rejects without quorum. */
  read(prefix: string): Promise<StoreAnswer>;
  /** The keys as they were at an earlier revision, where the store keeps history. */
  readAt?(prefix: string, revision: bigint): Promise<StoreAnswer>;
  /** Absent when the lease is gone. */
  lease(id: string): Promise<{ ttlSeconds: number; remainingSeconds?: number } | undefined>;
  /** Calls `onChange` for each changed key, until `close`. Only a hint: it can fall silent or skip events. */
  watch(onChange: (key: string, deleted: boolean) => void): void;
  voters(): Promise<Voter[]>;
  close(): void;
}

export interface StoreAnswer {
  /** Changes when the store is replaced by another. */
  readonly identity: string;
  /** Never goes backwards in a store that kept its data. */
  readonly revision: bigint;
  readonly keys: readonly StoreKey[];
}

export interface StoreKey {
  readonly key: string;
  readonly value: string;
  /** Changes each time the key is created, or acquired, anew. */
  readonly createRevision: bigint;
  /** The etcd lease or Consul session that the key dies with. */
  readonly lease?: string;
}
