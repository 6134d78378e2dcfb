import { createInterface } from "node:readline";
import { request } from "undici";
import type { Etcd } from "./etcd.ts";
import type { Lab } from "./lab.ts";

export interface KeyChange {
  /** Undefined when the key was deleted, or expired. */
  value?: string;
  /** When this process heard of it, in milliseconds since the epoch. */
  atMs: number;
}

interface WatchReply {
  result?: { events?: { type?: "DELETE"; kv: { value?: string } }[] };
}

/** Returns a list that grows with each change of one key, until the lab stops. For an etcd without TLS or auth. */
export async function recordChanges(lab: Lab, etcd: Etcd, key: string): Promise<KeyChange[]> {
  const { body } = await request(`${etcd.urls[0]}/v3/watch`, {
    method: "POST",
    body: JSON.stringify({ create_request: { key: btoa(key) } }),
    bodyTimeout: 0,
  });
  lab.defer(() => body.destroy());
  const changes: KeyChange[] = [];
  createInterface({ input: body })
    .on("error", () => {}) // the stream is cut when the lab stops
    .on("line", (line) => {
      const { result }: WatchReply = JSON.parse(line);
      for (const { type, kv } of result?.events ?? []) {
        changes.push({ value: type === "DELETE" ? undefined : atob(kv.value ?? ""), atMs: Date.now() });
      }
    });
  return changes;
}
