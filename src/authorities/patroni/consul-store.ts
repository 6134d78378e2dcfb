import type { PatroniStore } from "./store.ts";

export function consulStore(_settings: never, _namespace: string): PatroniStore {
  throw new Error("Consul is not supported");
}
