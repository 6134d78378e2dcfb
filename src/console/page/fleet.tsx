import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { HEALTH_ORDER, type Health } from "../../core/health.ts";
import { counted } from "../../support/words.ts";
import type { Feed, IncidentRow, ShardRow } from "../feed.ts";
import { incidentLink, shardLink } from "./client.ts";
import { Ago, HEALTHS, Holds, NODE_TONES, Pill, Table } from "./parts.tsx";

const MAX_CARDS = 3;
const byName = new Intl.Collator("en", { numeric: true });
const urgency = ({ tone, asks }: IncidentRow) => 2 * Number(tone === "bad") + Number(asks !== undefined);

export function FleetPage({ feed: { shards, incidents, holds } }: { feed: Feed }) {
  const [search, setSearch] = useState("");
  const [only, setOnly] = useState<Health>();
  const sorted = useMemo(() => worstFirst(shards, incidents), [shards, incidents]);
  const wanted = search.trim().toLowerCase();
  const matches = ({ name, nodes }: ShardRow) =>
    [name, ...nodes.map(([node]) => node)].some((text) => text.toLowerCase().includes(wanted));
  const rows = sorted.filter((shard) => (only ?? shard.health) === shard.health && matches(shard));
  const count = (health: Health) => shards.filter((shard) => shard.health === health).length;
  const urgent = incidents.toSorted((a, b) => urgency(b) - urgency(a) || b.opened_at.localeCompare(a.opened_at));

  return (
    <>
      <h1>{headline(shards.length, count)}</h1>
      <Holds holds={holds} />
      {urgent.slice(0, MAX_CARDS).map((incident) => (
        <IncidentCard key={incident.id} incident={incident} />
      ))}
      {urgent.length > MAX_CARDS && (
        <a href="#/incidents">{counted(urgent.length - MAX_CARDS, "more open incident")}</a>
      )}
      <div class="filters">
        {HEALTH_ORDER.map((health) => (
          <button
            type="button"
            key={health}
            class={`tile ${count(health) > 0 ? HEALTHS[health].tone : "quiet"}`}
            aria-pressed={only === health}
            onClick={() => setOnly(only === health ? undefined : health)}
          >
            <b>{count(health).toLocaleString("en-US")}</b> {HEALTHS[health].label}
          </button>
        ))}
        <Search onSearch={setSearch} />
      </div>
      <Table
        head={["Health", "Shard", "Leader", "Nodes", "Mode", "What is wrong"]}
        rows={rows}
        empty="No shard matches."
      >
        {(shard) => <ShardLine key={shard.name} shard={shard} />}
      </Table>
    </>
  );
}

function worstFirst(shards: ShardRow[], incidents: IncidentRow[]): ShardRow[] {
  const troubled = new Set(incidents.map(({ cluster }) => cluster));
  const rank = ({ health, name }: ShardRow) => 2 * HEALTH_ORDER.indexOf(health) - Number(troubled.has(name));
  return shards.toSorted((a, b) => rank(a) - rank(b) || byName.compare(a.name, b.name));
}

function headline(total: number, count: (health: Health) => number): string {
  const among = (health: Health) => `${count(health).toLocaleString("en-US")} of ${counted(total, "shard")}`;
  if (count("split-brain") > 0) return `Split-brain in ${among("split-brain")}`;
  if (count("unknown") > 0) return `Cannot tell for ${among("unknown")}`;
  if (count("warning") > 0) return `Warnings in ${among("warning")}`;
  return total === 0 ? "No shard has been found yet" : "Every shard is healthy";
}

function IncidentCard({ incident }: { incident: IncidentRow }) {
  const { id, cluster, tone, label, summary, leads, did, asks, opened_at } = incident;
  return (
    <article class={`card alarm ${tone}`}>
      <div class="title">
        <h3>{cluster}</h3>
        <Pill tone={tone} label={label} />
        <span class="soft">
          opened <Ago at={opened_at} />
        </span>
      </div>
      <dl>
        <div>
          <dt>What was seen</dt>
          <dd>{summary}</dd>
        </div>
        <div>
          <dt>Who leads</dt>
          <dd>{leads}</dd>
        </div>
        <div>
          <dt>What splitguard did</dt>
          <dd>{did}</dd>
        </div>
      </dl>
      <a class={`button ${asks ? "solid" : ""}`} href={incidentLink(id)}>
        {asks ? `Review: ${asks}` : "Open the incident"}
      </a>
    </article>
  );
}

function ShardLine({ shard: { name, health, leader, nodes, mode, note } }: { shard: ShardRow }) {
  return (
    <tr>
      <td>
        <Pill {...HEALTHS[health]} />
      </td>
      <th scope="row">
        <a href={shardLink(name)}>{name}</a>
      </th>
      <td data-label="Leader">{leader ?? <span class="soft">none</span>}</td>
      <td>
        {nodes.map(([node, state]) => (
          <span
            key={node}
            class={`node ${NODE_TONES[state]}`}
            role="img"
            title={`${node}: ${state}`}
            aria-label={`${node}: ${state}`}
          />
        ))}
      </td>
      <td class="soft" data-label="Mode">
        {mode}
      </td>
      <td class="wide">{note}</td>
    </tr>
  );
}

/** The key `/` leads here. */
function Search({ onSearch }: { onSearch(text: string): void }) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const jump = (event: KeyboardEvent) => {
      if (event.key !== "/" || event.target === input.current) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", jump);
    return () => removeEventListener("keydown", jump);
  }, []);
  return (
    <input
      ref={input}
      type="search"
      aria-label="Find a shard or node"
      aria-keyshortcuts="/"
      placeholder="Find a shard or node  ( / )"
      onInput={({ currentTarget }) => onSearch(currentTarget.value)}
    />
  );
}
