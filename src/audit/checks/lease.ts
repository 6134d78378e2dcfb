import type { Section } from "../files/patroni.ts";
import { type Finding, finding } from "../finding.ts";

export interface Timing {
  ttl: number;
  loop_wait: number;
  retry_timeout: number;
}

const marginOf = ({ ttl, loop_wait, retry_timeout }: Timing) => ttl - loop_wait - 2 * retry_timeout;
const spelled = ({ ttl, loop_wait, retry_timeout }: Timing) =>
  `ttl ${ttl}, loop_wait ${loop_wait}, retry_timeout ${retry_timeout}`;

/** Patroni takes a quoted number too, and drops a fraction. NaN where it would refuse the value. */
export function timingOf({ ttl, loop_wait, retry_timeout }: Section): Timing {
  const whole = (value: unknown, fallback: number) =>
    typeof value === "number"
      ? Math.trunc(value)
      : /^\s*\d+\s*$/.test(String(value ?? fallback))
        ? Number(value ?? fallback)
        : Number.NaN;
  return { ttl: whole(ttl, 30), loop_wait: whole(loop_wait, 10), retry_timeout: whole(retry_timeout, 10) };
}

/** What Patroni 3.2 and later make of the values, with no more than a line in their log. */
export function corrected(written: Timing): Timing {
  const ttl = Math.max(20, written.ttl);
  const retry_timeout = Math.max(3, written.retry_timeout);
  if (1 + 2 * retry_timeout > ttl) return { ttl, loop_wait: 1, retry_timeout: Math.floor((ttl - 1) / 2) };
  return { ttl, retry_timeout, loop_wait: Math.min(Math.max(1, written.loop_wait), ttl - 2 * retry_timeout) };
}

function marginCases(timing: Timing, preface: string) {
  const margin = marginOf(timing);
  const fix = `patronictl edit-config -s ttl=${Math.max(20, timing.ttl - margin + 5)}, and the same in bootstrap.dcs`;
  const said = `${preface}${spelled(timing)} leave a margin of ${margin} s`;
  return [
    Number.isNaN(margin) && [
      "critical",
      "ttl, loop_wait or retry_timeout is not a whole number.",
      "Write each as seconds, with no unit.",
    ],
    margin < 0 && ["critical", `${said}: a cut-off primary can outlive its lease.`, fix],
    margin === 0 && ["warning", `${said}: a cut-off primary starts to demote only as its lease ends.`, fix],
    ["ok", `${said}.`],
  ] satisfies Parameters<typeof finding>[3][];
}

export function leaseTiming(subject: string, dynamic: Section, misplaced: readonly string[] = []): Finding {
  const written = timingOf(dynamic);
  const preface = misplaced.length > 0 ? `Patroni ignores ${misplaced.join(" and ")} outside bootstrap.dcs. ` : "";
  const values = { ...written, margin: marginOf(written), from_patroni_3_2: corrected(written) };
  return finding("lease-timing", subject, values, ...marginCases(written, preface));
}

/** The lease that was really granted outranks what the configuration says. */
export function leaseInForce(
  subject: string,
  dynamic: Section,
  corrects: boolean,
  grantedTtl: number | undefined,
): Finding {
  const written = timingOf(dynamic);
  if (grantedTtl === undefined)
    return finding("lease-in-force", subject, {}, [
      "unknown",
      "No lease is held now.",
      "Audit again once a node leads.",
    ]);
  const timing = { ...(corrects ? corrected(written) : written), ttl: grantedTtl };
  const differs = spelled(timing) !== spelled(written);
  return finding(
    "lease-in-force",
    subject,
    { ...timing, margin: marginOf(timing) },
    differs &&
      marginOf(timing) > 0 && [
        "warning",
        `In force are ${spelled(timing)}, not ${spelled(written)} as written.`,
        "Write the values that are in force.",
      ],
    ...marginCases(timing, "In force, "),
  );
}

/** A rule of thumb: Patroni's least ttl for one shard, and 5 s more for each doubling of those that wobble together. */
export const leastTtlFor = (shards: number) => 20 + 5 * Math.floor(Math.log2(Math.max(1, shards)));

export function leaseForZone(subject: string, ttl: number, zone: string | undefined, shards: number): Finding {
  const least = leastTtlFor(shards);
  const fix = `patronictl edit-config -s ttl=${least}, or spread the primaries over more zones`;
  const primaries = shards === 1 ? "the primary" : `${shards} primaries`;
  return finding(
    "lease-for-zone",
    subject,
    { ttl, zone, shards, least_ttl: least },
    ttl >= least && ["ok", `A ttl of ${ttl} s suits ${primaries} in one zone.`],
    zone === undefined &&
      shards > 1 && [
        "unknown",
        `A ttl of ${ttl} s is short if all ${shards} primaries share a zone.`,
        "Give each node a zone tag, or list it under audit.zones.",
      ],
    ["warning", `A network stall of ${ttl} s demotes ${primaries}${shards === 1 ? "" : " at once"}.`, fix],
  );
}
