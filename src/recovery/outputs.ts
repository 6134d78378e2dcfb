/** What `recover` writes, in order. Where summary.json is, the others are whole. */
export const OUTPUTS = { rows: "rows.jsonl", script: "replay.sql", report: "report.html", summary: "summary.json" };

/** They all hold the application's rows. */
export const PRIVATE = { mode: 0o600 };
