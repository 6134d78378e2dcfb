import { fenceHolds, type Incident } from "../../core/incident.ts";
import { commitsLine, sideFacts } from "../briefing.ts";
import { Card } from "./parts.tsx";

const MAX_DOTS = 9;

/** One history that parts, with a branch for each side. The dots are in proportion to each side's commits. */
export function Fork({ incident }: { incident: Incident }) {
  const { node, survivor, reconciliation } = incident;
  const sides = incident.sides.toSorted((a, b) => Number(a.node === node) - Number(b.node === node));
  if (sides.length === 0) return null;
  const commitsOf = (name: string) => Number(reconciliation?.commits?.[name]) || 0;
  const scale = Math.min(1, MAX_DOTS / Math.max(1, ...sides.map((side) => commitsOf(side.node))));
  const isFenced = fenceHolds(incident);
  const branches = sides.map((side, index) => ({
    side,
    y: ((index + 0.5) * 100) / sides.length,
    tone: side.node === node ? "bad" : side.node === survivor ? "good" : "quiet",
    fate:
      side.node === node ? (isFenced ? "fenced" : "diverged") : side.node === survivor ? "goes on" : "also a primary",
    dots: Array.from({ length: Math.ceil(commitsOf(side.node) * scale) }, (_, dot) => 47 + dot * 5.6),
  }));
  return (
    <Card title="The fork">
      <div class="fork">
        <svg role="img" aria-label="One history parts into a branch for each side">
          <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
            <path class="quiet" d="M1 50H20" />
            {branches.map(({ side, y, tone }) => (
              <path key={side.node} class={tone} d={`M20 50C32 50 28 ${y} 41 ${y}H98`} />
            ))}
          </svg>
          {branches.map(({ side, y, tone, dots }) => (
            <g key={side.node} class={tone}>
              {dots.map((x) => (
                <circle key={x} cx={`${x}%`} cy={`${y}%`} r="5" />
              ))}
              {side.node === node && isFenced && <line x1="98%" x2="98%" y1={`${y - 9}%`} y2={`${y + 9}%`} />}
            </g>
          ))}
          <circle class="quiet" cx="20%" cy="50%" r="7" />
        </svg>
        <ul>
          {branches.map(({ side, tone, fate }) => (
            <li key={side.node} class={tone}>
              <h3>
                {side.node} <span>{fate}</span>
              </h3>
              <div>{commitsLine(incident, side.node)}</div>
              <div class="soft small">{sideFacts(side).join(" · ")}</div>
            </li>
          ))}
        </ul>
      </div>
      <p class="soft small">
        {reconciliation?.fork
          ? `The histories part at ${reconciliation.fork}.`
          : "Where the histories part is not known."}{" "}
        Roles and positions are as of the last verdict.
      </p>
    </Card>
  );
}
