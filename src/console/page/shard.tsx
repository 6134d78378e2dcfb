import type { Hold } from "../../core/incident.ts";
import type { ClusterView, NodeRow } from "../../http/views.ts";
import { formatBytes, formatLsn } from "../../support/format.ts";
import { nodeState } from "../briefing.ts";
import { useLive, useNow } from "./hooks.ts";
import { IncidentList } from "./incident-list.tsx";
import { HEALTHS, Holds, Loaded, NODE_TONES, Pill, sentence } from "./parts.tsx";

export const useShard = (name: string) => useLive<ClusterView>(`clusters/${encodeURIComponent(name)}`, 1000);

export function ShardPage({ name, holds }: { name: string; holds: Hold[] }) {
  const live = useShard(name);
  return (
    <Loaded live={live}>
      {(shard) => (
        <>
          <div class="title">
            <h1>{name}</h1>
            <Pill {...HEALTHS[shard.health]} />
            <span class="soft">
              {shard.engine} · mode {shard.mode}
            </span>
          </div>
          <p class="lede">{shard.verdict.summary}</p>
          <Holds holds={holds.filter(({ cluster }) => cluster === name || cluster === "*")} />
          {shard.warnings.map((warning) => (
            <p class="notice warn" key={warning}>
              {warning}
            </p>
          ))}
          <Topology shard={shard} readAtMs={live.error ? undefined : live.atMs} />
          <h2>Incidents</h2>
          <IncidentList cluster={name} />
        </>
      )}
    </Loaded>
  );
}

/** The authority, under it whoever acts as a primary, and under each of those the standbys on its timeline. */
function Topology({ shard: { nodes, authority, verdict }, readAtMs }: { shard: ClusterView; readAtMs?: number }) {
  const heads = nodes.filter(({ role, holds_lease, membership }) => !membership && (role === "primary" || holds_lease));
  const others = nodes.filter((node) => !heads.includes(node));
  const headOf = ({ streaming, membership, timeline }: NodeRow) => {
    const possible = streaming && !membership ? heads.filter((head) => head.timeline === timeline) : [];
    return possible.length === 1 ? possible[0] : undefined;
  };
  const under = (head?: NodeRow) => (
    <div class="tier">
      {others
        .filter((node) => headOf(node) === head)
        .map((node) => (
          <Node key={node.name} node={node} losers={verdict.losers} linked={head !== undefined} />
        ))}
    </div>
  );
  return (
    <section class="topology" aria-label="Topology">
      <Authority authority={authority} readAtMs={readAtMs} />
      <div class="tier">
        {heads.map((head) => (
          <div class="family" key={head.name}>
            <Node node={head} losers={verdict.losers} linked={head.holds_lease} />
            {under(head)}
          </div>
        ))}
      </div>
      {under(undefined)}
    </section>
  );
}

function Authority({ authority, readAtMs }: { authority: ClusterView["authority"]; readAtMs?: number }) {
  if (!authority) return <div class="card authority soft">No authority says who leads this shard.</div>;
  const { trust, doubt, holder, paused, failsafe, lease_ttl_seconds: ttl, lease_remaining_seconds: left } = authority;
  const trusted = trust === "quorum";
  return (
    <div class="card authority">
      <div class="title">
        <h3>
          {holder === undefined ? "Nobody holds the lease" : `${holder} ${trusted ? "holds" : "last held"} the lease`}
        </h3>
        <Pill tone={trusted ? "good" : "bad"} label={sentence(trust.replace("-", " "))} />
        {paused && <Pill tone="warn" label="Paused" />}
        {failsafe === "active" && <Pill tone="warn" label="Failsafe active" />}
      </div>
      {trusted && holder !== undefined && ttl !== undefined && left !== undefined && readAtMs !== undefined && (
        <Countdown ttl={ttl} endsAtMs={readAtMs + left * 1000} />
      )}
      {doubt && <p class="soft">{doubt}</p>}
    </div>
  );
}

function Countdown({ ttl, endsAtMs }: { ttl: number; endsAtMs: number }) {
  const left = Math.max(0, (endsAtMs - useNow(100)) / 1000);
  return (
    <div class={`lease ${left < ttl / 3 ? "bad" : "good"}`}>
      <progress max={ttl} value={left} aria-label="Time left on the lease" />
      <span>
        <b>{Math.ceil(left)} s</b> of {ttl} left
      </span>
    </div>
  );
}

function Node({ node, losers, linked }: { node: NodeRow; losers: readonly string[]; linked: boolean }) {
  const { name, address, holds_lease, streaming, membership, timeline, position_bytes, candidate, error } = node;
  const state = nodeState(node, losers);
  const lag = [
    ...(node.lag_bytes === undefined ? [] : [formatBytes(node.lag_bytes)]),
    ...(node.lag_seconds ? [`${node.lag_seconds.toFixed(1)} s`] : []),
  ];
  const facts = Object.entries({
    Address: address,
    Timeline: timeline,
    Position: position_bytes === undefined ? undefined : formatLsn(position_bytes),
    Lag: lag.join(", "),
    Promotable: candidate && (candidate.answer === "yes" ? "yes" : candidate.reason),
    Error: error,
  }).filter(([, value]) => value);
  return (
    <article class={`card server ${NODE_TONES[state]} ${linked ? "linked" : ""}`}>
      <div class="title">
        <h3>{name}</h3>
        <Pill tone={NODE_TONES[state]} label={sentence(membership ?? state)} />
        {holds_lease && <Pill tone="good" label="Lease" />}
        {streaming === false && <Pill tone="warn" label="Not replicating" />}
      </div>
      <dl class="pairs">
        {facts.map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </article>
  );
}
