import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Health } from "../../core/health.ts";
import type { Hold } from "../../core/incident.ts";
import type { NodeState, Tone } from "../briefing.ts";
import { type Live, useNow } from "./hooks.ts";

export type Colour = Tone | "unsure";
type Children = { children?: ComponentChildren };

export const HEALTHS: Record<Health, { label: string; tone: Colour }> = {
  "split-brain": { label: "Split-brain", tone: "bad" },
  unknown: { label: "Unknown", tone: "unsure" },
  warning: { label: "Warning", tone: "warn" },
  healthy: { label: "Healthy", tone: "good" },
};

export const NODE_TONES: Record<NodeState, Colour> = {
  writer: "good",
  "writer to fence": "bad",
  fenced: "warn",
  standby: "quiet",
  "read-only": "warn",
  unknown: "unsure",
};

export const sentence = (text: string) => `${text.charAt(0).toUpperCase()}${text.slice(1)}`;

export function Pill({ tone, label }: { tone: Colour; label: string }) {
  return <span class={`pill ${tone}`}>{label}</span>;
}

export function Card({ title, class: extra = "", children }: Children & { title: string; class?: string }) {
  return (
    <section class={`card ${extra}`} aria-label={title}>
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Problem({ children }: Children) {
  return children ? (
    <p class="notice bad" role="alert">
      {children}
    </p>
  ) : null;
}

/** Old data is never shown as if it were fresh. */
export function Loaded<Data>({ live, children }: { live: Live<Data>; children(data: Data): ComponentChildren }) {
  const { data, error, atMs } = live;
  const age = atMs === undefined ? "" : ` This is how things stood at ${new Date(atMs).toLocaleTimeString()}.`;
  return (
    <>
      <Problem>{error && `${error.message}.${age}`}</Problem>
      {data === undefined ? !error && <p class="soft">Loading…</p> : children(data)}
    </>
  );
}

const RELATIVE = new Intl.RelativeTimeFormat("en");

export function Ago({ at }: { at: string }) {
  const seconds = (Date.parse(at) - useNow(1000)) / 1000;
  const size = Math.abs(seconds);
  const [unit, length]: [Intl.RelativeTimeFormatUnit, number] =
    size < 90 ? ["second", 1] : size < 5400 ? ["minute", 60] : size < 172_800 ? ["hour", 3600] : ["day", 86_400];
  return (
    <time dateTime={at} title={at}>
      {RELATIVE.format(Math.round(seconds / length), unit)}
    </time>
  );
}

export function Holds({ holds }: { holds: Hold[] }) {
  return holds.map(({ cluster, until, reason, actor }) => (
    <p class="notice warn" key={cluster}>
      <b>{cluster === "*" ? "The whole fleet" : cluster}</b> is on hold, so nothing is fenced automatically: {reason} (
      {actor}, ends <Ago at={until} />)
    </p>
  ));
}

const PAGE = 100;

/** Long lists come a hundred rows at a time, which keeps a phone responsive. On a phone the rows stack. */
export function Table<Row>(props: {
  head: string[];
  rows: Row[];
  empty: string;
  children(row: Row): ComponentChildren;
}) {
  const { head, rows, empty, children } = props;
  const [shown, setShown] = useState(PAGE);
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    <div class="sheet">
      <table>
        <thead>
          <tr>
            {head.map((title) => (
              <th scope="col" key={title}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{rows.slice(0, shown).map(children)}</tbody>
      </table>
      {rows.length > shown && (
        <button type="button" class="more" onClick={() => setShown(shown + PAGE)}>
          Show more ({(rows.length - shown).toLocaleString("en-US")} left)
        </button>
      )}
    </div>
  );
}

interface ConfirmProps extends Children {
  title: string;
  verb: string;
  onConfirm(): void;
  onClose(): void;
}

/** The focus starts on Cancel, so a repeated Enter does no harm. */
export function Confirm({ title, verb, onConfirm, onClose, children }: ConfirmProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const confirm = () => {
    close();
    onConfirm();
  };
  return (
    <dialog ref={dialog} onClose={onClose} aria-label={title}>
      <h3>{title}</h3>
      {children}
      <div class="buttons">
        <button type="button" onClick={close}>
          Cancel
        </button>
        <button type="button" class="solid danger" onClick={confirm}>
          {verb}
        </button>
      </div>
    </dialog>
  );
}
