import { type EtcdEvent, type EtcdKeyValue, fromBase64, toBase64 } from "../../../src/etcd/client.ts";
import type { Change, Entry, Etcd } from "./etcd.ts";

export interface KeyRange {
  key: string;
  range_end?: string;
}
interface RangeRequest extends KeyRange {
  limit?: number;
  revision?: string;
  min_mod_revision?: string;
  keys_only?: boolean;
}
interface PutRequest {
  key: string;
  value?: string;
  lease?: string;
  ignore_value?: boolean;
}
interface Compare {
  key: string;
  target: "CREATE" | "MOD" | "VERSION" | "VALUE" | "LEASE";
  result?: "GREATER";
  create_revision?: string;
  mod_revision?: string;
  version?: string;
  value?: string;
  lease?: string;
}
type Operation = { request_range?: RangeRequest; request_put?: PutRequest; request_delete_range?: KeyRange };
type Transaction = { compare?: Compare[]; success?: Operation[]; failure?: Operation[] };

/** A request that etcd turns down. */
export class Refusal extends Error {}

/** etcd's JSON gateway, as far as replication uses it. As there, zero values are left out. Values stay in base64. */
export class Gateway {
  readonly #etcd: Etcd;
  readonly #plain = new Map<string, string>();
  readonly #shown = new WeakMap<Entry, EtcdKeyValue>();

  constructor(etcd: Etcd) {
    this.#etcd = etcd;
  }

  serve(path: string, body: unknown): object {
    const reply = this.#serve(path, body);
    return Object.assign(reply, { header: { revision: String(this.#etcd.revision) } });
  }

  /** The events of one revision come together. */
  watch(range: KeyRange, onEvents: (events: EtcdEvent[]) => void): void {
    this.#etcd.follow((keys) => {
      const events = keys.filter(this.#within(range)).map((key): EtcdEvent => {
        const entry = this.#etcd.get(key);
        if (entry) return { kv: this.#show(entry) };
        return { type: "DELETE", kv: { key: toBase64(key), mod_revision: String(this.#etcd.revision) } };
      });
      if (events.length > 0) onEvents(events);
    });
  }

  #serve(path: string, body: unknown): object {
    const etcd = this.#etcd;
    const { ID, TTL } = body as { ID: string; TTL: number };
    switch (path) {
      case "kv/range":
        return this.#range(body as RangeRequest);
      case "kv/put":
        return this.#transact({ success: [{ request_put: body as PutRequest }] });
      case "kv/txn":
        return this.#transact(body as Transaction);
      case "lease/grant":
        return { ID: etcd.grant(1000 * TTL) };
      case "lease/keepalive":
        return { result: etcd.renew(ID) ? { TTL: String(Math.round((etcd.remainingMs(ID) ?? 0) / 1000)) } : {} };
      case "lease/revoke":
        etcd.revoke(this.#live(ID));
        return {};
      default:
        throw new Error(`the simulated etcd has no ${path}`);
    }
  }

  #range(request: RangeRequest): { kvs?: EtcdKeyValue[]; more?: true } {
    const { limit, revision, min_mod_revision = "0", keys_only } = request;
    if (revision && BigInt(revision) > this.#etcd.revision) throw new Refusal("required revision is a future revision");
    const [within, least] = [this.#within(request), BigInt(min_mod_revision)];
    const found: Entry[] = [];
    for (const entry of this.#etcd.keysAt(revision ? BigInt(revision) : undefined).values())
      if (within(entry.key) && entry.modRevision >= least) found.push(entry);
    if (found.length === 0) return {};
    // A page may be shorter than was asked for, and here is so short that every journal takes several.
    const page = found.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, limit && 2);
    const kvs = page.map((entry) => (keys_only ? { ...this.#show(entry), value: undefined } : this.#show(entry)));
    return { kvs, more: page.length < found.length || undefined };
  }

  #transact({ compare = [], success = [], failure = [] }: Transaction): object {
    const succeeded = compare.every((each) => this.#holds(each));
    const operations = succeeded ? success : failure;
    this.#etcd.commit(operations.flatMap((operation) => this.#changeOf(operation)));
    const responses = operations.map(({ request_range }) => ({
      response_range: request_range && this.#range(request_range),
    }));
    return { succeeded: succeeded || undefined, responses };
  }

  #changeOf({ request_put: put, request_delete_range: removal }: Operation): Change[] {
    const key = this.#decode((put ?? removal)?.key ?? "");
    const entry = this.#etcd.get(key);
    if (!put) return removal && entry ? [{ key }] : [];
    if (put.ignore_value && !entry) throw new Refusal("key not found");
    const value = (put.ignore_value ? entry : put)?.value ?? "";
    return [{ key, value, lease: put.lease && this.#live(put.lease) }];
  }

  #holds({ key, target, result, ...wanted }: Compare): boolean {
    const entry = this.#etcd.get(this.#decode(key));
    if (target === "VALUE") return entry !== undefined && entry.value === wanted.value;
    if (target === "LEASE") return entry?.lease === wanted.lease;
    const actual = BigInt(
      { CREATE: entry?.createRevision, MOD: entry?.modRevision, VERSION: entry?.version }[target] ?? 0,
    );
    const number = BigInt(wanted.create_revision ?? wanted.mod_revision ?? wanted.version ?? 0);
    return result === "GREATER" ? actual > number : actual === number;
  }

  #live(lease: string): string {
    if (this.#etcd.remainingMs(lease) === undefined) throw new Refusal("requested lease not found");
    return lease;
  }

  #within({ key, range_end }: KeyRange): (key: string) => boolean {
    const [first, end] = [this.#decode(key), range_end && this.#decode(range_end)];
    return (other) => (end ? other >= first && other < end : other === first);
  }

  #decode(key: string): string {
    const plain = this.#plain.get(key) ?? fromBase64(key);
    this.#plain.set(key, plain);
    return plain;
  }

  #show(entry: Entry): EtcdKeyValue {
    const shown = this.#shown.get(entry) ?? {
      key: toBase64(entry.key),
      value: entry.value || undefined,
      create_revision: String(entry.createRevision),
      mod_revision: String(entry.modRevision),
      version: String(entry.version),
      lease: entry.lease,
    };
    this.#shown.set(entry, shown);
    return shown;
  }
}
