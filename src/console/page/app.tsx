import { useEffect, useRef } from "preact/hooks";
import type { Actor } from "../../http/auth.ts";
import type { Feed } from "../feed.ts";
import { AuditPage } from "./audit.tsx";
import { session } from "./client.ts";
import { FleetPage } from "./fleet.tsx";
import { type Live, useHash, useLive } from "./hooks.ts";
import { IncidentPage } from "./incident.tsx";
import { IncidentList } from "./incident-list.tsx";
import { Loaded, Problem } from "./parts.tsx";
import { ReportPage } from "./report.tsx";
import { ShardPage } from "./shard.tsx";

const TABS = [
  ["", "Fleet"],
  ["incidents", "Incidents"],
  ["audit", "Audit"],
];

export function App() {
  const hash = useHash();
  const feed = useLive<Feed>("console/feed", 2000);
  const { data: actor } = useLive<Actor>("whoami", 10_000);
  const main = useRef<HTMLElement>(null);
  const route = routeOf(hash);
  const tab = route[0] === "shards" ? "" : (route[0] ?? "");
  const waiting = feed.data?.incidents.filter(({ asks }) => asks).length ?? 0;

  useEffect(() => {
    document.title = waiting > 0 ? `(${waiting}) splitguard` : "splitguard";
  }, [waiting]);
  // Each new page starts at its top, for the keyboard too.
  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [hash]);

  return (
    <>
      <header>
        <a class="brand" href="#/">
          <img src="console/icon.svg" alt="" /> splitguard
        </a>
        <nav>
          {TABS.map(([path, label]) => (
            <a key={path} href={`#/${path}`} aria-current={path === tab ? "page" : undefined}>
              {label}
              {path === "incidents" && waiting > 0 && <span class="count">{waiting}</span>}
            </a>
          ))}
        </nav>
        <span class={`dot ${feed.error ? "bad" : feed.data ? "good" : "quiet"}`} role="status">
          {feed.error ? "Offline" : feed.data ? "Live" : "Connecting"}
        </span>
        <span class="who soft">
          {actor && (actor.name === actor.role ? actor.name : `${actor.name} · ${actor.role}`)}
        </span>
        <button type="button" class="link" onClick={session.end}>
          Sign out
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        <Page key={hash} route={route} feed={feed} mayAct={actor && actor.role !== "viewer"} />
      </main>
    </>
  );
}

function Page({ route: [page, name, part], feed, mayAct }: { route: string[]; feed: Live<Feed>; mayAct?: boolean }) {
  if (!page) return <Loaded live={feed}>{(data) => <FleetPage feed={data} />}</Loaded>;
  if (page === "audit") return <AuditPage />;
  if (page === "shards" && name) return <ShardPage name={name} holds={feed.data?.holds ?? []} />;
  if (page !== "incidents") return <Problem>There is no such page.</Problem>;
  if (name) return part === "report" ? <ReportPage id={name} /> : <IncidentPage id={name} mayAct={mayAct} />;
  return (
    <>
      <h1>Incidents</h1>
      <IncidentList />
    </>
  );
}

function routeOf(hash: string): string[] {
  try {
    return hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["malformed"];
  }
}
