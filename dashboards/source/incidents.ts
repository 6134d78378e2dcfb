import type { Board } from "./board.ts";
import { bands, figure, graph, listing } from "./panels.ts";
import { queries } from "./queries.ts";

const { series, by, byNode } = queries("=~");
const incident = by("cluster, node, incident");
const drill = by("cluster, kind");
const phase = by("cluster, kind, phase");
const inState = (states: string) => incident("splitguard_incident_open", `state=~"${states}"`);
/** 0, and not unknown, for as long as splitguard is scraped. */
const orNone = (expr: string) => `${expr} or 0 * max(splitguard_build_info)`;

export const incidents: Board = {
  uid: "splitguard-incidents",
  title: "incidents and drills",
  description: "What splitguard found and did, what is still to do, and how drills went.",
  clusters: "many",
  from: "now-24h",
  rows: {
    Incidents: [
      figure({
        title: "Open",
        description: "An incident stays open until its node has rejoined and its lost writes are dealt with.",
        width: 6,
        expr: orNone(`count(${incident("splitguard_incident_open")})`),
        alarm: "orange",
      }),
      figure({
        title: "Waiting for approval",
        description: "Run `splitguard approve ID`, or use the console or Slack.",
        width: 6,
        expr: orNone(`count(${inState("awaiting_approval")})`),
        alarm: "red",
      }),
      figure({
        title: "Failing fences",
        description: "The node may still accept writes.",
        width: 6,
        expr: orNone(`count(${incident("splitguard_fence_failed")})`),
        alarm: "red",
      }),
      figure({
        title: "Holds",
        description: "Holds that suspend automatic action, on any shard or the whole fleet.",
        width: 6,
        expr: orNone("count(max by (cluster) (splitguard_hold_until_timestamp_seconds) > time())"),
        alarm: "orange",
      }),
      listing({
        title: "Open incidents",
        description: "`splitguard incidents ID` has the whole story.",
        width: 24,
        height: 6,
        columns: {
          "": { expr: by("cluster, node, incident, state")("splitguard_incident_open") },
          Evidence: {
            expr: incident("splitguard_evidence_failed"),
            states: { 0: ["no failure", "green"], 1: ["not saved", "red"] },
          },
          Gaps: { expr: incident("splitguard_evidence_gaps"), alarm: "orange" },
          "Lost transactions": { expr: incident("splitguard_unreconciled_transactions"), alarm: "red" },
        },
      }),
      bands({
        title: "Incidents over time",
        description: "One band for each incident.",
        width: 24,
        empty: "No incident",
        states: {
          1: ["open", "yellow"],
          2: ["fenced", "purple"],
          3: ["waiting", "orange"],
          4: ["fence failed", "red"],
        },
        series: {
          "{{cluster}} {{node}} {{incident}}": [
            `4 * ${inState("fence_failed")}`,
            `3 * ${inState("awaiting_approval")}`,
            `2 * ${inState("fenced")}`,
            incident("splitguard_incident_open"),
          ].join(" or "),
        },
      }),
      listing({
        title: "Fences of the last day",
        description: "Also those too short for a scrape to see.",
        width: 12,
        worstFirst: "Verified",
        columns: {
          Verified: { expr: `1000 * ${byNode("splitguard_last_fence_timestamp_seconds")}`, unit: "dateTimeAsIso" },
        },
      }),
      listing({
        title: "Incidents by cause",
        description: "Since each instance started, by the row of the verdict table.",
        width: 12,
        worstFirst: "Incidents",
        columns: { Incidents: { expr: `sum by (cluster, row) (${series("splitguard_incidents_total")})` } },
      }),
      graph({
        title: "Fences held back, by safety rule",
        description: "For the whole fleet: fences that a rule refused, or passed to a person.",
        width: 12,
        series: { "{{rule}}": "sum by (rule) (increase(splitguard_refusals_total[$__rate_interval]))" },
      }),
      graph({
        title: "Alerts at the webhook",
        description: "For the whole fleet, since each instance started. `unknown_cluster` points to wrong labels.",
        width: 12,
        series: { "{{result}}": "sum by (result) (splitguard_webhook_alerts_total)" },
      }),
    ],
    Drills: [
      listing({
        title: "Latest drills",
        description: "`splitguard drills CLUSTER` has the earlier ones, and the cause of a failure.",
        width: 12,
        worstFirst: "Age",
        columns: {
          Result: { expr: drill("splitguard_drill_passed"), states: { 0: ["failed", "red"], 1: ["passed", "green"] } },
          Age: { expr: `time() - ${drill("splitguard_drill_timestamp_seconds")}`, unit: "s" },
          "Lost writes": { expr: drill("splitguard_drill_lost_writes"), alarm: "red" },
        },
      }),
      graph({
        title: "Drill phases against their budgets",
        description: "Each line steps when a new drill ends.",
        width: 12,
        unit: "s",
        empty: "No drill has run",
        series: {
          "{{cluster}} {{kind}} {{phase}}": phase("splitguard_drill_phase_seconds"),
          "budget: {{cluster}} {{kind}} {{phase}}": phase("splitguard_drill_budget_seconds"),
        },
      }),
    ],
  },
};
