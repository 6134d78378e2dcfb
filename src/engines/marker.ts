import { z } from "zod";
import type { FenceMarker } from "../core/snapshot.ts";

export type Settings = Record<string, string | null>;

const storedMarker = z.object({
  format: z.literal(1),
  kind: z.enum(["manual", "last-writer", "second-writer"]),
  incident: z.string(),
  node: z.string(),
  previous: z.record(z.string(), z.string().nullable()),
});

export type StoredMarker = FenceMarker & { previous: Settings };

export function encodeMarker(marker: FenceMarker, previous: Settings): string {
  return JSON.stringify({ format: 1, ...marker, previous });
}

/** A marker that cannot be read still marks a fence, which then only a person lifts. */
export function decodeMarker(text: string | null | undefined): StoredMarker | undefined {
  if (!text) return undefined;
  try {
    const { kind, incident, node, previous } = storedMarker.parse(JSON.parse(text));
    return { kind, incident, node, previous };
  } catch {
    return { kind: "manual", incident: "", node: "", previous: {} };
  }
}

/** For the undo instructions, which a person pastes into a shell. */
export function shellWord(text: string): string {
  return /^[\w.:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
