import type { Reconciliation } from "../../core/reconciliation.ts";
import { OUTPUTS } from "../../recovery/outputs.ts";
import { counted } from "../../support/words.ts";
import { waitingPlan } from "../briefing.ts";
import { call, incidentLink, incidentPath } from "./client.ts";
import { useAction, useLive } from "./hooks.ts";
import type { IncidentProps } from "./incident.tsx";
import { Card, type Colour, Loaded, Pill, Problem, Table } from "./parts.tsx";

const PREVIEW = { rows: 10, characters: 1 << 20, perValue: 200 };
const DOWNLOAD_TIMEOUT_MS = 30 * 60_000;
const STATUS_TONES: Record<string, Colour> = { clean: "good", conflict: "bad", held: "warn" };

/** A line of rows.jsonl. */
interface LostRow {
  transaction: string;
  table: string;
  op: string;
  status: string;
  before: Record<string, string | null> | null;
  after: Record<string, string | null> | null;
}

export function Recovery({ incident, mayAct, post }: IncidentProps) {
  const { busy, error, run } = useAction();
  const { id, reconciliation, evidence_dir, outcome } = incident;
  if (!reconciliation) return null;
  const { gaps, lost, recovery_dir, outstanding } = reconciliation;
  const files = `${incidentPath(id)}/recovery`;
  const readable = mayAct && recovery_dir !== undefined;
  return (
    <Card title="Lost rows and recovery">
      <Problem>{reconciliation.error}</Problem>
      {gaps.map((gap) => (
        <p class="notice warn" key={gap}>
          Incomplete: {gap}
        </p>
      ))}
      {outstanding && (
        <p>
          The survivor lacks {counted(outstanding.transactions, "transaction")}, of which a replay would try{" "}
          {outstanding.replayable.toLocaleString("en-US")}.
        </p>
      )}
      {readable && (
        <Rows key={JSON.stringify([lost, outstanding])} path={`${files}/${OUTPUTS.rows}`} total={lost?.rows} />
      )}
      {recovery_dir === undefined && <p class="soft">No rows have been extracted yet.</p>}
      {recovery_dir !== undefined && mayAct === false && <p class="soft">Only an operator may see the rows.</p>}
      <Problem>{error}</Problem>
      <div class="buttons">
        {readable && (
          <a class="button" href={`${incidentLink(id)}/report`}>
            Read the report
          </a>
        )}
        {readable &&
          [OUTPUTS.rows, OUTPUTS.script].map((file) => (
            <Download key={file} path={`${files}/${file}`} file={`${id}-${file}`} label={file} />
          ))}
        {mayAct &&
          !outcome &&
          requestsFor(reconciliation)
            .filter((kind) => kind !== waitingPlan(incident)?.kind)
            .map((kind) => (
              <button type="button" key={kind} disabled={busy} onClick={() => run(() => post(kind, {}))}>
                Propose a {kind}
              </button>
            ))}
      </div>
      {evidence_dir && <p class="soft small">The evidence is in {evidence_dir}</p>}
    </Card>
  );
}

/** Each only asks for a plan, which then waits for approval. */
function requestsFor({ outstanding, rejoined_at, final }: Reconciliation): string[] {
  return [...(outstanding?.transactions ? ["replay"] : []), ...(final && !rejoined_at ? ["rejoin", "rebuild"] : [])];
}

function Rows({ path, total }: { path: string; total?: number }) {
  const live = useLive(path, undefined, firstRows);
  const values = (row: LostRow["after"]) =>
    Object.entries(row ?? {})
      .map(([column, value]) => `${column}=${value === null ? "NULL" : shortened(JSON.stringify(value))}`)
      .join("  ");
  return (
    <Loaded live={live}>
      {(rows) => (
        <>
          <Table head={["Status", "Table", "Change", "Transaction", "Row"]} rows={rows} empty="No rows to show here.">
            {({ status, table, op, transaction, before, after }) => (
              <tr>
                <td>
                  <Pill tone={STATUS_TONES[status] ?? "quiet"} label={status} />
                </td>
                <th scope="row">{table}</th>
                <td>{op}</td>
                <td data-label="Transaction">{transaction}</td>
                <td class="wide">
                  <code>{values(after ?? before)}</code>
                </td>
              </tr>
            )}
          </Table>
          {total !== undefined && total > rows.length && (
            <p class="soft small">
              The first {rows.length} of {counted(total, "row")}. {OUTPUTS.rows} has them all.
            </p>
          )}
        </>
      )}
    </Loaded>
  );
}

const shortened = (text: string) => (text.length > PREVIEW.perValue ? `${text.slice(0, PREVIEW.perValue)}…` : text);

/** The file may be gigabytes long, so only its start is fetched. */
async function firstRows({ body }: Response): Promise<LostRow[]> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (reader && text.length < PREVIEW.characters) {
    const { done, value } = await reader.read();
    if (done) break;
    text += value;
  }
  await reader?.cancel();
  const wholeLines = text.split("\n").slice(0, -1);
  return wholeLines.slice(0, PREVIEW.rows).map((line) => JSON.parse(line));
}

interface DownloadProps {
  path: string;
  file: string;
  label: string;
  read?(response: Response): Promise<Blob>;
}

/** A plain link would not carry the token. */
export function Download({ path, file, label, read = (response) => response.blob() }: DownloadProps) {
  const { busy, error, run } = useAction();
  async function save() {
    const href = URL.createObjectURL(await read(await call(path, { timeoutMs: DOWNLOAD_TIMEOUT_MS })));
    Object.assign(document.createElement("a"), { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return (
    <>
      <button type="button" disabled={busy} aria-label={`Download ${label}`} onClick={() => run(save)}>
        ↓ {label}
      </button>
      <Problem>{error}</Problem>
    </>
  );
}
