import { type Finding, SEVERITIES } from "../audit/finding.ts";
import { colour, plain } from "./output.ts";

const COLOURS = { critical: "red", warning: "yellow", unknown: "magenta", ok: "green" } as const;
const MAX_SUBJECTS = 6;

/** Findings that say the same thing are printed once, with their subjects. */
export function renderFindings(findings: readonly Finding[]): string {
  const groups = new Map<string, { first: Finding; subjects: string[] }>();
  for (const first of findings) {
    const key = JSON.stringify([first.check, first.message, first.fix, first.waived]);
    if (!groups.get(key)?.subjects.push(first.subject)) groups.set(key, { first, subjects: [first.subject] });
  }
  const blocks = [...groups.values()].map(({ first: { check, severity, message, fix, waived }, subjects }) => {
    const more = subjects.length > MAX_SUBJECTS ? ` and ${subjects.length - MAX_SUBJECTS} more` : "";
    const grade = waived ? "waived" : colour(COLOURS[severity], severity);
    const last = waived ? `Waived until ${waived.until}: ${waived.reason}` : fix && `Fix: ${fix}`;
    return `${grade} ${check}: ${plain([`${subjects.slice(0, MAX_SUBJECTS).join(", ")}${more}`, message, last].filter(Boolean).join("\n  "))}`;
  });
  return blocks.join("\n\n");
}

export function renderTotals(findings: readonly Finding[]): string {
  const count = (grade: string) =>
    findings.filter(({ severity, waived }) => (waived ? "waived" : severity) === grade).length;
  return `Findings: ${[...SEVERITIES, "waived"].map((grade) => `${count(grade)} ${grade}`).join(", ")}.`;
}
