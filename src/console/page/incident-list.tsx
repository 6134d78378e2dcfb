import type { IncidentRow } from "../feed.ts";
import { incidentLink } from "./client.ts";
import { useLive } from "./hooks.ts";
import { Ago, Loaded, Pill, Table } from "./parts.tsx";

const HEAD = ["State", "Incident", "Shard", "Opened", "What was seen"];
const needsPerson = ({ tone, asks }: IncidentRow) => Number(tone === "bad" || asks !== undefined);

/** Of one shard, or of all. Newest first, after those that need a person. */
export function IncidentList({ cluster }: { cluster?: string }) {
  const query = cluster === undefined ? "" : `?${new URLSearchParams({ cluster })}`;
  const live = useLive<IncidentRow[]>(`console/incidents${query}`, 3000);
  return (
    <Loaded live={live}>
      {(rows) => (
        <Table head={HEAD} rows={rows.toSorted((a, b) => needsPerson(b) - needsPerson(a))} empty="No incidents.">
          {({ id, tone, label, cluster, opened_at, summary }) => (
            <tr key={id}>
              <td>
                <Pill tone={tone} label={label} />
              </td>
              <th scope="row">
                <a href={incidentLink(id)}>{id}</a>
              </th>
              <td>{cluster}</td>
              <td class="soft">
                <Ago at={opened_at} />
              </td>
              <td class="wide">{summary}</td>
            </tr>
          )}
        </Table>
      )}
    </Loaded>
  );
}
