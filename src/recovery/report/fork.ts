import { counted } from "../../support/words.ts";
import type { Summary } from "../summary.ts";
import { type Html, html } from "./html.ts";

const MAX_DOTS = 14;
const NAME_CHARACTERS = 28;

/** One history that parts in two, with a dot for each commit while they are few. */
export function forkDrawing({ fork, commits, loser, survivor, transactions }: Summary): Html {
  const lost = commits[loser] ?? transactions.total;
  const kept = survivor === undefined ? undefined : commits[survivor];
  const scale = Math.min(1, MAX_DOTS / Math.max(lost, kept ?? 0, 1));
  const branch = (y: number, tone: string, name: string, role: string, count: number | undefined) => html`
    <g class="${tone}"><path d="M230 80C280 80 270 ${y} 320 ${y}H690"/>
    ${Array.from({ length: Math.ceil((count ?? 0) * scale) }, (_, dot) => html`<circle cx="${340 + dot * 26}" cy="${y}" r="6"/>`)}
    <text x="710" y="${y - 3}"><tspan font-weight="600">${shortened(name)}</tspan> ${role}</text>
    <text x="710" y="${y + 17}" class="soft">${count === undefined ? "commits not counted" : `${counted(count, "commit")} after the fork`}</text></g>`;
  return html`<div class="card"><svg viewBox="0 0 1000 160" role="img" aria-label="The history forks in two">
    ${branch(35, "clean", survivor ?? "The survivor", "goes on", kept)}
    ${branch(125, "conflict", loser, "was left behind", lost)}
    <g class="unchecked"><path d="M10 80H230"/><circle cx="230" cy="80" r="9"/></g>
    <text x="10" y="64">Shared history</text>
    <text x="230" y="112" text-anchor="end" class="soft">fork${fork && ` at ${shortened(fork)}`}</text>
  </svg></div>`;
}

function shortened(text: string): string {
  return text.length > NAME_CHARACTERS ? `${text.slice(0, NAME_CHARACTERS - 1)}…` : text;
}
