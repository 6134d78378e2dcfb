import { useState } from "preact/hooks";
import { useLive } from "./hooks.ts";
import { type Colour, Loaded, Pill, sentence, Table } from "./parts.tsx";

/** Worst first. */
const TONES = { critical: "bad", warning: "warn", unknown: "unsure", waived: "quiet", ok: "good" } as const;
type Grade = keyof typeof TONES;
const GRADES = Object.keys(TONES) as Grade[];

interface Finding {
  check: string;
  severity: Exclude<Grade, "waived">;
  subject: string;
  message: string;
  fix?: string;
  waived?: { reason: string; until: string };
}

const gradeOf = ({ severity, waived }: Finding): Grade => (waived ? "waived" : severity);

export function AuditPage() {
  const live = useLive<{ findings: Finding[] }>("audit", 30_000);
  return (
    <>
      <h1>Audit</h1>
      <p class="lede">What in the fleet's setup could lead to split-brain, or make one worse.</p>
      <Loaded live={live}>{({ findings }) => <Findings findings={findings} />}</Loaded>
    </>
  );
}

function Findings({ findings }: { findings: Finding[] }) {
  const [only, setOnly] = useState<Grade>();
  const graded = (grade: Grade) => findings.filter((finding) => gradeOf(finding) === grade);
  const toneOf = (grade: Grade): Colour => (graded(grade).length > 0 ? TONES[grade] : "quiet");
  const rows = (only ? [only] : GRADES).flatMap(graded);
  return (
    <>
      <div class="filters">
        {GRADES.map((grade) => (
          <button
            type="button"
            key={grade}
            class={`tile ${toneOf(grade)}`}
            aria-pressed={only === grade}
            onClick={() => setOnly(only === grade ? undefined : grade)}
          >
            <b>{graded(grade).length.toLocaleString("en-US")}</b> {sentence(grade)}
          </button>
        ))}
      </div>
      <Table head={["Severity", "Check", "Subject", "Finding"]} rows={rows} empty="No findings.">
        {(finding) => (
          <tr>
            <td>
              <Pill tone={TONES[gradeOf(finding)]} label={sentence(gradeOf(finding))} />
            </td>
            <th scope="row">{finding.check}</th>
            <td>{finding.subject}</td>
            <td class="wide">
              {finding.message}
              {finding.fix && finding.severity !== "ok" && <div class="soft">Fix: {finding.fix}</div>}
              {finding.waived && (
                <div class="soft">
                  Waived until {finding.waived.until}: {finding.waived.reason}
                </div>
              )}
            </td>
          </tr>
        )}
      </Table>
    </>
  );
}
