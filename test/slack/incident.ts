import type { Incident } from "../../src/core/incident.ts";

export const AT = "2026-03-01T03:00:00.000Z";

/** An incident that waits for approval, with `text` wherever outside words can appear. */
export function incidentWith(text: string, overrides: Partial<Incident> = {}): Incident {
  return {
    id: "20260301-abc123",
    cluster: text,
    node: text,
    address: text,
    survivor: `${text}2`,
    opened_at: AT,
    verdict: { row: "writer-without-lease", certain: true, summary: text },
    sides: [
      { node: text, role: "primary", holds_lease: false, timeline: 1, position_bytes: 1 << 24 },
      { node: `${text}2`, role: "primary", holds_lease: true, timeline: 2, position_bytes: 1 << 25 },
    ],
    guards: [{ rule: "quorum", outcome: "pass", reason: text }],
    plan: {
      id: "0a1b2c3d",
      kind: "fence",
      term: "1",
      steps: [text, text],
      reason: text,
      destructive: false,
      status: "waiting",
      expires_at: AT,
      approvals_required: 2,
      approvals: [{ actor: `slack:${text}`, at: AT }],
    },
    events: [{ at: AT, actor: text, kind: "opened", message: text }],
    ...overrides,
  };
}
