import { counted } from "../../support/words.ts";
import { STATUSES, type Status } from "../classify.ts";
import type { Conflict, Summary } from "../summary.ts";
import { forkDrawing } from "./fork.ts";
import { type Html, html } from "./html.ts";
import { STYLE } from "./style.ts";

const MEANINGS: Record<Status, { label: string; meaning: string }> = {
  clean: { label: "Can be replayed", meaning: "The survivor has not touched these rows." },
  same: { label: "Already there", meaning: "The survivor has the same result. Equal counters can still hide a loss." },
  conflict: { label: "In conflict", meaning: "The survivor's data disagrees. Someone must decide." },
  held: { label: "Held back", meaning: "They depend on a conflict or a gap, and are not replayed." },
  unchecked: { label: "Not compared", meaning: "The replay checks each row as it runs." },
};

/** One page with no script and no outside file. */
export function renderReport(summary: Summary, conflicts: Conflict[]): string {
  const { cluster, incident, created_at, format } = summary;
  const statuses = STATUSES.filter((status) =>
    summary.compared_with ? status !== "unchecked" : status === "unchecked" || status === "held",
  );
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="splitguard report, format ${format}">
<title>Lost writes in ${cluster}</title><style>${STYLE}</style></head><body>
<h1>Lost writes in ${cluster}</h1>
<p class="soft">${incident && `Incident ${incident} · `}Written ${time(created_at)}</p>
${lede(summary)}
${summary.rows.total > 0 && html`<div class="tiles">${statuses.map((status) => tile(summary, status))}</div>`}
${(summary.fork || summary.rows.total > 0) && html`<h2>The fork</h2>${forkDrawing(summary)}`}
${gaps(summary)}${tables(summary, statuses)}${conflictList(summary, conflicts)}${heldBack(summary)}${rehearsal(summary)}
<footer>This page holds application data. Beside it, <code>rows.jsonl</code> lists every row, and <code>replay.sql</code>
puts back those that can be replayed.</footer>
</body></html>
`.markup;
}

function lede(summary: Summary): Html {
  const { complete, loser, survivor, transactions, rows, first_commit_at, last_commit_at, gap_count } = summary;
  const span = first_commit_at && last_commit_at && ` between ${time(first_commit_at)} and ${time(last_commit_at)}`;
  const loss = html`${loser} committed ${!complete && "at least "}<b>${counted(transactions.total, "transaction")}</b>
    (${counted(rows.total, "row change")})${span} that did not replicate to ${survivor ?? "the survivor"}.`;
  const nothing = complete
    ? "No write was lost."
    : "No lost row could be read, which does not mean that none was lost.";
  return html`<div class="card lede ${complete ? "clean" : "conflict"}">
    <p>${rows.total > 0 ? loss : nothing}</p>
    <p>${
      complete
        ? html`<strong>Complete.</strong> Every commit after the fork is accounted for.`
        : html`<strong>Incomplete.</strong> The evidence has ${counted(gap_count, "gap")}, listed below.`
    }</p>
    ${summary.acknowledgement_unknown && html`<p><b>Acknowledgement unknown.</b> ${loser} replicated synchronously, so clients may never have been told that these commits succeeded, and may have retried them.</p>`}
  </div>`;
}

function tile({ rows, transactions }: Summary, status: Status): Html {
  const { label, meaning } = MEANINGS[status];
  return html`<div class="card ${status}"><h3>${label}</h3><b>${counted(rows[status], "row")}</b>
    <p>${counted(transactions[status], "transaction")}</p><small>${meaning}</small></div>`;
}

function section(title: string, note: string | false, head: Html, rows: Html[]): Html | false {
  const table = html`<div class="card"><table><thead><tr>${head}</tr></thead><tbody>${rows}</tbody></table></div>`;
  return rows.length > 0 && html`<h2>${title}</h2>${note && html`<p class="soft">${note}</p>`}${table}`;
}

function gaps({ gaps, gap_count }: Summary) {
  const note = `What could not be read or cannot be replayed. ${showing(gaps.length, gap_count)}`;
  const rows = gaps.map(
    ({ kind, message, transaction }) =>
      html`<tr><th style="white-space: nowrap">${kind}</th><td>${message}</td><td class="count">${transaction}</td></tr>`,
  );
  return section("Gaps", note, html`<th>Kind</th><th>What is missing</th><th class="count">Transaction</th>`, rows);
}

function tables({ tables }: Summary, statuses: Status[]) {
  const cell = (count: number, tone = "") => html`<td class="count ${count ? tone : "zero"}">${count}</td>`;
  const headings = ["Inserted", "Updated", "Deleted", ...statuses.map((status) => MEANINGS[status].label)];
  const rows = tables.map(
    (table) => html`<tr><th>${table.table} <small>in ${table.database}${!table.has_key && ", no key"}</small></th>
      ${[table.insert, table.update, table.delete].map((count) => cell(count))}
      ${statuses.map((status) => cell(table[status], status))}</tr>`,
  );
  const note =
    tables.some(({ has_key }) => !has_key) &&
    "In a table with no key, a lost insert cannot be told from a retry that reached the survivor: review those.";
  return section(
    "Rows by table",
    note,
    html`<th>Table</th>${headings.map((text) => html`<th class="count">${text}</th>`)}`,
    rows,
  );
}

function conflictList(summary: Summary, conflicts: Conflict[]) {
  const note = `The survivor's rows stay as they are. ${showing(conflicts.length, summary.rows.conflict)}`;
  const cards = conflicts.map((conflict) => conflictCard(summary, conflict));
  return cards.length > 0 && html`<h2>Conflicts</h2><p class="soft">${note}</p>${cards}`;
}

function conflictCard({ loser, survivor }: Summary, conflict: Conflict): Html {
  const { present, columns, key, committedAt } = conflict;
  const titles = {
    before: `Before, on ${loser}`,
    after: `Lost write, on ${loser}`,
    survivor: `Now, on ${survivor ?? "the survivor"}`,
  };
  const sides = (["before", "after", "survivor"] as const).filter((side) => present[side] !== undefined);
  const rows = columns.map(
    (column) => html`<tr class="${column.differs && "differs"}">
      <th>${column.name} ${key.includes(column.name) && html`<small>key</small>`}</th>
      ${sides.map((side) => html`<td>${present[side] ? value(column[side]) : html`<i>no row</i>`}</td>`)}</tr>`,
  );
  return html`<div class="card"><h3>${conflict.table}: ${conflict.reason}</h3>
    <small>${conflict.op} in ${conflict.database} · transaction ${conflict.transaction}${committedAt && ` · ${time(committedAt)}`}</small>
    <table class="sides"><thead><tr><th style="width: 19%">Column</th>${sides.map((side) => html`<th>${titles[side]}</th>`)}</tr></thead>
    <tbody>${rows}</tbody></table></div>`;
}

function value(text: string | null | undefined): Html {
  if (text) return html`<span class="value">${text}</span>`;
  return html`<i>${text === null ? "null" : text === "" ? "empty" : "not in the log"}</i>`;
}

function heldBack({ held_because }: Summary) {
  const rows = Object.entries(held_because).map(
    ([reason, count]) => html`<tr><td>${reason}</td><td class="count">${count}</td></tr>`,
  );
  const note = "A transaction is replayed whole or not at all. Besides those in conflict, these stay out.";
  return section("Held back", note, html`<th>Why a row is held</th><th class="count">Transactions</th>`, rows);
}

function rehearsal({ rehearsal }: Summary) {
  if (!rehearsal) return false;
  if ("error" in rehearsal) return html`<h2>Rehearsal</h2><div class="card lede conflict">${rehearsal.error}</div>`;
  const { applied, held, untried, reasons } = rehearsal;
  return html`<h2>Rehearsal</h2><div class="card">
    <p>The replay was tried on the survivor and rolled back: ${counted(applied, "transaction")} went through, and ${held}
    did not.${untried > 0 && html` It stopped before the last ${untried}, so as not to keep rows locked.`}</p>
    ${reasons.map(({ transaction, reason }) => html`<p class="soft">Transaction ${transaction}: ${reason}</p>`)}</div>`;
}

function showing(shown: number, total: number): string {
  return shown < total ? `${shown} of ${total.toLocaleString("en-US")} are shown.` : "";
}

function time(iso: string): string {
  return iso.replace(/^(.{10})T(.{8}).*Z$/, "$1 $2 UTC");
}
