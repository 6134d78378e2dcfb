import { type EtcdEvent, type EtcdKeyValue, fromBase64, keysUnder, toBase64 } from "../etcd/client.ts";
import { JOURNAL_FORMAT } from "../incidents/journal.ts";
import { UserError } from "../support/errors.ts";
import type { ReplicaPorts } from "./ports.ts";
import { isUndone, type Witness, witnessOf } from "./witness.ts";

const CALL_TIMEOUT_MS = 1500;
const PAGE_TIMEOUT_MS = 10_000;
const PAGE_KEYS = 500;
const LOST = "etcd has lost the journal";

type Position = { epoch?: string; writes: number; witness?: Witness };
type Range = { kvs?: EtcdKeyValue[]; more?: boolean };

/**
 * The journal's documents as etcd has them, by `collection/key`. Every write also touches one head key, whose
 * version counts the writes, so a poll of that key tells whether the watch has missed any.
 */
export class Mirror {
  /** Changes when etcd lost or rolled back its data. */
  epoch?: string;
  witness?: Witness;
  readonly #client: ReplicaPorts["etcd"];
  readonly #uniqueId: () => string;
  readonly #prefix: string;
  readonly #headKey: string;
  readonly #lastSeen: Position;
  readonly #onChange: (path: string) => void;
  /** A removed document leaves its revision, so that a late event cannot bring it back. */
  readonly #documents = new Map<string, { revision: number; value: unknown }>();
  readonly #removed = new Set<string>();
  #head = { version: -1, revision: 0 };
  /** Stands for the last break in the connection, until etcd has shown that it was not restored meanwhile. */
  #doubt?: object = {};

  /** `lastSeen` is from before this process started. */
  constructor(ports: ReplicaPorts, prefix: string, lastSeen: Position, onChange: (path: string) => void) {
    this.#lastSeen = lastSeen;
    this.#client = ports.etcd;
    this.#uniqueId = ports.uniqueId;
    this.#prefix = `${prefix}journal/`;
    this.#headKey = toBase64(`${this.#prefix}head`);
    this.#onChange = onChange;
  }

  get writes(): number {
    return this.#head.version;
  }

  get(path: string): unknown {
    return this.#documents.get(path)?.value;
  }

  paths(): string[] {
    return [...this.#documents.keys()];
  }

  /** Call when a connection to etcd has failed. */
  doubt(): void {
    this.#doubt = {};
  }

  watch(onGap: () => void): void {
    for (const endpoint of this.#client.endpoints) {
      void this.#client.watchAt(endpoint, keysUnder(this.#prefix), (events) => this.#follow(events) || onGap());
    }
  }

  /** Catches up. Resolves with true after a full read, whose changes are not announced one by one. */
  async pull(): Promise<boolean> {
    this.#forgetRemoved();
    const doubt = this.#doubt;
    const known = this.epoch ? { epoch: this.epoch, writes: this.writes, witness: this.witness } : this.#lastSeen;
    const head = await this.#readHead(known);
    const epoch = fromBase64(head.value);
    if (epoch === this.epoch) {
      if (this.#doubt === doubt) this.#doubt = undefined;
      if (Number(head.version) > this.writes) await this.#readChanges();
      return false;
    }
    const found = await this.#readAll();
    if (this.#doubt === doubt) this.#doubt = undefined;
    this.#documents.clear();
    this.witness = undefined;
    for (const kv of found) this.#take(kv, false);
    this.#head = { version: Number(head.version), revision: Number(head.mod_revision) };
    this.epoch = epoch;
    return true;
  }

  /** Writes only if the document is still as mirrored. Otherwise mirrors the newer one, and resolves with false. */
  async swap(path: string, value: unknown): Promise<boolean> {
    const key = toBase64(this.#prefix + path);
    const known = this.#documents.get(path);
    const { epoch, writes } = this;
    const stored = toBase64(JSON.stringify({ format: JOURNAL_FORMAT, value }));
    const { succeeded, header, responses } = await this.#client.write<{
      succeeded?: boolean;
      responses: { response_range?: Range }[];
    }>(
      "kv/txn",
      {
        compare: [
          { key, target: "MOD", mod_revision: String(known?.value === undefined ? 0 : known.revision) },
          { key: this.#headKey, target: "VALUE", value: toBase64(epoch ?? "") },
          { key: this.#headKey, target: "VERSION", result: "GREATER", version: String(writes - 1) },
        ],
        success: [
          value === undefined ? { request_delete_range: { key } } : { request_put: { key, value: stored } },
          { request_put: { key: this.#headKey, ignore_value: true } },
        ],
        failure: [{ request_range: { key } }, { request_range: { key: this.#headKey } }],
      },
      CALL_TIMEOUT_MS,
    );
    const [current, head] = responses.map(({ response_range }) => response_range?.kvs?.[0]);
    const lost = !succeeded && (fromBase64(head?.value) !== epoch || Number(head?.version) < writes);
    if (lost || epoch !== this.epoch) throw new Error(LOST);
    // A reply that a poll has overtaken would bring back a document that was removed in between.
    if (Number(header.revision) < this.#head.revision) return succeeded === true;
    if (succeeded) this.#take({ key, value: stored, mod_revision: header.revision }, false);
    else this.#take(current ?? { key, mod_revision: header.revision }, false);
    return succeeded === true;
  }

  /** Between reads, nothing older than the head is taken any more. */
  #forgetRemoved(): void {
    for (const path of this.#removed) {
      const { revision = 0, value } = this.#documents.get(path) ?? {};
      if (value === undefined && revision >= this.#head.revision) continue;
      if (value === undefined) this.#documents.delete(path);
      this.#removed.delete(path);
    }
  }

  /** Starts a new epoch when there is none, or when etcd has lost writes that were seen here. */
  async #readHead(known: Position): Promise<EtcdKeyValue> {
    const key = this.#headKey;
    const head = (await this.#client.read<Range>("kv/range", { key }, CALL_TIMEOUT_MS)).kvs?.[0];
    if (head && (fromBase64(head.value) !== known.epoch || (await this.#continues(head, known)))) return head;
    const compare = [{ key, target: "MOD", mod_revision: head?.mod_revision ?? "0" }];
    await this.#client.write(
      "kv/txn",
      { compare, success: [{ request_put: { key, value: toBase64(this.#uniqueId()) } }] },
      CALL_TIMEOUT_MS,
    );
    return this.#readHead(known);
  }

  async #continues(head: EtcdKeyValue, { writes, witness }: Position): Promise<boolean> {
    if (Number(head.version) < writes) return false;
    if (!witness || (!this.#doubt && Number(head.version) === writes)) return true;
    return !(await isUndone(witness, this.#client, CALL_TIMEOUT_MS));
  }

  /** A poll often overtakes the watch in the middle of an incident, which is no time to read every document. */
  async #readChanges(): Promise<void> {
    const range = keysUnder(this.#prefix);
    const reads = [
      { request_range: { ...range, min_mod_revision: String(this.#head.revision) } },
      { request_range: { ...range, keys_only: true } },
    ];
    const { responses } = await this.#client.read<{ responses: { response_range?: Range }[] }>(
      "kv/txn",
      { success: reads },
      PAGE_TIMEOUT_MS,
    );
    const [changed = [], present = []] = responses.map(({ response_range }) => response_range?.kvs);
    const head = changed.find(({ key }) => key === this.#headKey);
    if (!head || fromBase64(head.value) !== this.epoch) throw new Error(LOST);
    const keys = new Set(present.map(({ key }) => key));
    for (const kv of changed) this.#take(kv, true);
    for (const [path, { value }] of this.#documents) {
      const key = toBase64(this.#prefix + path);
      if (value !== undefined && !keys.has(key)) this.#take({ key, mod_revision: head.mod_revision }, true);
    }
    if (Number(head.version) > this.writes)
      this.#head = { version: Number(head.version), revision: Number(head.mod_revision) };
  }

  async #readAll(): Promise<EtcdKeyValue[]> {
    const found: EtcdKeyValue[] = [];
    for (let range = keysUnder(this.#prefix), more = true; more; ) {
      const page = await this.#client.read<Range>("kv/range", { ...range, limit: PAGE_KEYS }, PAGE_TIMEOUT_MS);
      found.push(...(page.kvs ?? []));
      range = { ...range, key: toBase64(`${fromBase64(found.at(-1)?.key)}\0`) };
      more = page.more === true;
    }
    return found;
  }

  /** Returns false when a write may have been missed. A watch that has just connected brings no events. */
  #follow(events: EtcdEvent[]): boolean {
    if (events.length === 0) this.doubt();
    if (this.#doubt) return false;
    for (const head of events.map(({ kv }) => kv).filter(({ key }) => key === this.#headKey)) {
      if (fromBase64(head.value) !== this.epoch || Number(head.version) > this.#head.version + 1) return false;
      if (Number(head.version) <= this.#head.version) continue;
      this.#head = { version: Number(head.version), revision: Number(head.mod_revision) };
      for (const { kv } of events) if (kv.mod_revision === head.mod_revision) this.#take(kv, true);
    }
    return true;
  }

  #take({ key, value, mod_revision }: EtcdKeyValue, announce: boolean): void {
    const path = fromBase64(key).slice(this.#prefix.length);
    const revision = Number(mod_revision);
    if (key === this.#headKey || revision <= (this.#documents.get(path)?.revision ?? 0)) return;
    const stored = value === undefined ? undefined : JSON.parse(fromBase64(value));
    if (stored && stored.format !== JOURNAL_FORMAT)
      throw new UserError(
        `${path} in etcd has journal format ${stored.format}, and this release reads ${JOURNAL_FORMAT}`,
      );
    this.#documents.set(path, { revision, value: stored?.value });
    if (!stored) this.#removed.add(path);
    if (stored?.value !== undefined && revision > (this.witness?.revision ?? 0))
      this.witness = witnessOf({ key, value, mod_revision });
    if (announce) this.#onChange(path);
  }
}
