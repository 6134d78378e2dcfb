import { OUTPUTS } from "../../recovery/outputs.ts";
import { incidentLink, incidentPath } from "./client.ts";
import { useLive } from "./hooks.ts";
import { Loaded } from "./parts.tsx";
import { Download } from "./recovery.tsx";

const asText = (response: Response) => response.text();

/** The report holds applications' rows, so it gets a frame in which no script can run. */
export function ReportPage({ id }: { id: string }) {
  const path = `${incidentPath(id)}/recovery/${OUTPUTS.report}`;
  const live = useLive(path, undefined, asText);
  const fill = ({ contentDocument }: HTMLIFrameElement, report: string) => {
    if (contentDocument) contentDocument.documentElement.innerHTML = report;
  };
  return (
    <>
      <div class="buttons">
        <a class="button" href={incidentLink(id)}>
          Back to the incident
        </a>
        <Download path={path} file={`${id}-${OUTPUTS.report}`} label={OUTPUTS.report} />
      </div>
      <Loaded live={live}>
        {(report) => (
          <iframe
            title="Recovery report"
            src="console/frame.html"
            sandbox="allow-same-origin"
            onLoad={({ currentTarget }) => fill(currentTarget, report)}
          />
        )}
      </Loaded>
    </>
  );
}
