import { createHash } from "node:crypto";
import type { Incident, IncidentEvent } from "../core/incident.ts";
import type { Place } from "./api.ts";

export const POSTINGS = "slack";

/** What Slack has of one incident, under the incident's id. An empty one says that a message is owed. */
export interface Posting {
  place?: Place;
  /** Of the message as last sent. */
  digest?: string;
  /** The last event in the thread. A position would not do: a long incident loses the middle of its events. */
  thread?: { at: string; digest: string };
  /** Events up to this time were already reflected in the message when it was posted, so they alarm nobody again. */
  announced_at?: string;
  updated_at?: string;
  /** The incident has ended and Slack has all of it, so a restart need not look at it. */
  settled?: boolean;
}

export const digestOf = (value: unknown) => createHash("sha256").update(JSON.stringify(value)).digest("base64url");

export const cursorAt = (event: IncidentEvent) => ({ at: event.at, digest: eventDigest(event) });

const eventDigest = ({ actor, kind, message }: IncidentEvent) => digestOf([actor, kind, message]);

export function unpostedEvents({ events }: Incident, { thread }: Posting): IncidentEvent[] {
  if (!thread) return events;
  const last = events.findLastIndex((event) => event.at === thread.at && eventDigest(event) === thread.digest);
  return last < 0 ? events.filter(({ at }) => at > thread.at) : events.slice(last + 1);
}

/** An edit notifies nobody, so a new question or a broken fence is also sent to the channel. */
export function needsAttention({ at, kind }: IncidentEvent, { announced_at = "" }: Posting): boolean {
  return at > announced_at && ["plan-proposed", "fence-failed", "fence-breached", "lift-failed"].includes(kind);
}
