import type { Incident } from "../core/incident.ts";
import { INCIDENTS } from "../incidents/book.ts";

/** Joins a document that was changed here without etcd to what etcd has. No incident event is lost. */
export function mergeDocuments(collection: string, ours: unknown, theirs: unknown): unknown {
  if (collection !== INCIDENTS || !ours || !theirs) return ours;
  const [local, remote] = [ours as Incident, theirs as Incident];
  const lastEventAt = ({ events }: Incident) => events.at(-1)?.at ?? "";
  const events = new Map([...remote.events, ...local.events].map((event) => [JSON.stringify(event), event]));
  return {
    ...(lastEventAt(local) >= lastEventAt(remote) ? local : remote),
    events: [...events.values()].sort((a, b) => a.at.localeCompare(b.at)),
  };
}
