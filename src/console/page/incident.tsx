import { useState } from "preact/hooks";
import { fenceMayBeUp, type GuardResult, type Incident } from "../../core/incident.ts";
import { actionLine, leadershipLine, lossLine, statusOf } from "../briefing.ts";
import { call, incidentPath, shardLink } from "./client.ts";
import { Decision } from "./decision.tsx";
import { Fork } from "./fork.tsx";
import { useAction, useLive } from "./hooks.ts";
import { Ago, Card, Confirm, HEALTHS, Loaded, Pill, Problem } from "./parts.tsx";
import { Download, Recovery } from "./recovery.tsx";
import { useShard } from "./shard.tsx";

const GUARDS = { pass: ["good", "✓"], ask: ["warn", "!"], refuse: ["bad", "✕"] };

export interface IncidentProps {
  incident: Incident;
  /** Absent until the token's role is known. */
  mayAct?: boolean;
  /** Posts to one of the incident's routes, and shows the result. */
  post(route: string, json: object): Promise<void>;
}

export function IncidentPage({ id, mayAct }: { id: string; mayAct?: boolean }) {
  const live = useLive<Incident>(incidentPath(id), 1000);
  async function post(route: string, json: object) {
    await call(`${incidentPath(id)}/${route}`, { json }).finally(live.refresh);
  }
  return <Loaded live={live}>{(incident) => <Details incident={incident} mayAct={mayAct} post={post} />}</Loaded>;
}

function Details(props: IncidentProps) {
  const { incident } = props;
  const { id, cluster, opened_at, verdict, guards, fence } = incident;
  const status = statusOf(incident);
  return (
    <>
      <div class="title">
        <h1>
          <a href={shardLink(cluster)}>{cluster}</a>
        </h1>
        <Pill {...status} />
        <span class="soft">
          {id} · opened <Ago at={opened_at} />
        </span>
      </div>
      {incident.outcome ? <p class="lede">{verdict.summary}</p> : <Present cluster={cluster} seen={verdict.summary} />}
      <div class="facts">
        <Card title="Who leads">{leadershipLine(incident)}</Card>
        <Card title="What splitguard did">{actionLine(incident)}</Card>
        <Card title="Lost writes">{lossLine(incident) ?? "Not known."}</Card>
      </div>
      <div class="columns">
        <div class="side">
          <Decision {...props} />
          {guards.length > 0 && <Guards guards={guards} />}
          {fence?.undo && fenceMayBeUp(incident) && (
            <Card title="To lift the fence without splitguard">
              <pre>{fence.undo}</pre>
            </Card>
          )}
        </div>
        <div>
          <Fork incident={incident} />
          <Timeline {...props} />
        </div>
      </div>
      <Recovery {...props} />
    </>
  );
}

/** The incident records the past. Where the probes see something else by now, that comes first. */
function Present({ cluster, seen }: { cluster: string; seen: string }) {
  const { data, error } = useShard(cluster);
  if (!data || error || data.verdict.summary === seen) return <p class="lede">{seen}</p>;
  return (
    <div>
      <p class={`lede dot ${HEALTHS[data.health].tone}`}>Now: {data.verdict.summary}</p>
      <p class="soft">Earlier: {seen}</p>
    </div>
  );
}

function Guards({ guards }: { guards: GuardResult[] }) {
  const objectionsFirst = guards.toSorted((a, b) => Number(a.outcome === "pass") - Number(b.outcome === "pass"));
  return (
    <Card title="Guards of the fence">
      <ul class="guards">
        {objectionsFirst.map(({ rule, outcome, reason }) => (
          <li key={rule} class={GUARDS[outcome][0]}>
            <span class="mark" role="img" aria-label={outcome}>
              {GUARDS[outcome][1]}
            </span>
            <b>{rule}</b>
            <span>{reason}</span>
          </li>
        ))}
      </ul>
    </Card>
  );
}

function Timeline({ incident, mayAct, post }: IncidentProps) {
  const [closing, setClosing] = useState(false);
  const { error, run } = useAction();
  const toneOf = (kind: string) =>
    /failed$|breached$|^opened$/.test(kind) ? "bad" : /verified$|^resolved$|^approved$/.test(kind) ? "good" : "quiet";
  return (
    <Card title="Timeline">
      <ol class="timeline">
        {incident.events.map(({ at, actor, kind, message }) => (
          <li key={`${at} ${message}`} class={toneOf(kind)}>
            <time dateTime={at} title={at}>
              {new Date(at).toLocaleTimeString("en-GB")}
            </time>
            <span>
              {message} {actor !== "splitguard" && <b>{actor}</b>}
            </span>
          </li>
        ))}
      </ol>
      <Problem>{error}</Problem>
      <div class="buttons">
        <Download
          path={`${incidentPath(incident.id)}/postmortem`}
          file={`${incident.id}.md`}
          label="Post-mortem draft"
          read={async (response) => new Blob([(await response.json()).markdown])}
        />
        {mayAct && !incident.outcome && (
          <button type="button" onClick={() => setClosing(true)}>
            Close the incident
          </button>
        )}
      </div>
      {closing && (
        <Confirm
          title="Close this incident?"
          verb="Close it"
          onConfirm={() => run(() => post("close", {}))}
          onClose={() => setClosing(false)}
        >
          <p>A waiting plan is dropped. A fence that is up stays up.</p>
        </Confirm>
      )}
    </Card>
  );
}
