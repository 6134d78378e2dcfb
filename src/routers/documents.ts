import { chown, readFile, stat } from "node:fs/promises";
import { ConsulClient } from "../authorities/patroni/consul-client.ts";
import { EtcdClient, type EtcdKeyValue, fromBase64, toBase64 } from "../etcd/client.ts";
import { withDeadline } from "../support/deadline.ts";
import type { RouterSettings } from "./config.ts";
import { Outdated } from "./router.ts";

const MAX_FILE_BYTES = 4 << 20;
/** A lock that its dead owner no longer refreshes is taken over after this long. */
const STALE_LOCK_MS = 10_000;

/** A text that others read and write too. */
export interface SharedDocument {
  load(): Promise<Revision>;
  close(): void;
}

export interface Revision {
  /** Absent while there is no such file or key. */
  readonly text?: string;
  /** All or nothing. Throws `Outdated` if the text has changed since it was loaded. */
  replace(text: string): Promise<void>;
}

export function fileDocument(path: string, timeoutMs: number): SharedDocument {
  async function read(): Promise<string | undefined> {
    try {
      if ((await stat(path)).size > MAX_FILE_BYTES) throw new Error(`${path} is larger than 4 MiB`);
      return new TextDecoder("utf-8", { fatal: true }).decode(await readFile(path));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
      throw error;
    }
  }
  async function swap(before: string | undefined, after: string): Promise<void> {
    const [{ lock }, { default: writeAtomically }] = await Promise.all([
      import("proper-lockfile"),
      import("write-file-atomic"),
    ]);
    let lost = false;
    const release = await lock(path, {
      realpath: before !== undefined,
      stale: STALE_LOCK_MS,
      onCompromised: () => {
        lost = true;
      },
    }).catch((error) => {
      throw error.code === "ELOCKED" ? new Outdated() : error;
    });
    try {
      if ((await read()) !== before || lost) throw new Outdated();
      await writeAtomically(
        path,
        after,
        before === undefined ? {} : { tmpfileCreated: (draft) => keepGroup(path, draft) },
      );
    } finally {
      if (!lost) await release();
    }
  }
  return {
    async load() {
      const text = await withDeadline(read(), timeoutMs, path);
      return { text, replace: (next) => withDeadline(swap(text, next), timeoutMs, path) };
    },
    close() {},
  };
}

/** Only root can keep a file's owner. If its group went too, the router could no longer read it. */
async function keepGroup(path: string, draft: string): Promise<void> {
  const { gid, mode } = await stat(path);
  await chown(draft, -1, gid).catch(() => {
    if ((mode & 0o044) === 0o040) throw new Error(`${path} would lose its group; add splitguard's user to that group`);
  });
}

export function etcdDocument(settings: NonNullable<RouterSettings["etcd"]>, timeoutMs: number): SharedDocument {
  const client = new EtcdClient(settings);
  const key = toBase64(settings.key);
  return {
    async load() {
      const { kvs: [found] = [] } = await client.read<{ kvs?: EtcdKeyValue[] }>("kv/range", { key }, timeoutMs);
      return {
        text: found && fromBase64(found.value),
        async replace(text) {
          const swap = {
            compare: [{ key, target: "MOD", result: "EQUAL", mod_revision: found?.mod_revision ?? "0" }],
            success: [{ request_put: { key, value: toBase64(text) } }],
          };
          if (!(await client.write<{ succeeded?: boolean }>("kv/txn", swap, timeoutMs)).succeeded) throw new Outdated();
        },
      };
    },
    close: () => client.close(),
  };
}

export function consulDocument(settings: NonNullable<RouterSettings["consul"]>, timeoutMs: number): SharedDocument {
  const client = new ConsulClient(settings.agent);
  const path = `kv/${settings.key.replace(/^\/+/, "")}`;
  return {
    async load() {
      const reply = await client.get({ path, query: { consistent: "" }, timeoutMs, accept: [404] });
      const [found]: { Value: string | null; ModifyIndex: number; Flags: number }[] =
        reply.status === 200 ? JSON.parse(reply.text) : [];
      return {
        text: found && fromBase64(found.Value ?? ""),
        async replace(text) {
          const query = { cas: String(found?.ModifyIndex ?? 0), flags: String(found?.Flags ?? 0) };
          if ((await client.put({ path, query, timeoutMs }, JSON.parse(text))).text.trim() !== "true")
            throw new Outdated();
        },
      };
    },
    close: () => client.close(),
  };
}
