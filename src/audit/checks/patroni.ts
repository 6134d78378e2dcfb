import { isTrue } from "../../authorities/patroni/keys.ts";
import { knowsPriority } from "../../authorities/patroni/standing.ts";
import { type PatroniFile, postgresqlOf, type Section, sectionOf, textOf } from "../files/patroni.ts";
import { type Finding, finding } from "../finding.ts";
import { leaseTiming } from "./lease.ts";

const LONG_PAUSE_MS = 3600_000;
const NEEDS_FILE = "List a copy of patroni.yml under audit.files, or run splitguard audit on it.";
const editConfig = (setting: string) => `patronictl edit-config -s ${setting}`;

/** What the dynamic configuration shows, be it a file's bootstrap.dcs or the store's config key. */
export function dynamicChecks(subject: string, dynamic: Section, pausedForMs = 0): Finding[] {
  const { synchronous_mode = false, failsafe_mode = false } = dynamic;
  const paused = isTrue(dynamic.pause);
  const pauseEffect = "nothing fails over, and a primary without the lease is not demoted";
  return [
    finding(
      "synchronous-mode",
      subject,
      { synchronous_mode },
      isTrue(synchronous_mode) && ["ok", "Only a synchronous standby can be promoted."],
      [
        "warning",
        "Replication is asynchronous, so a crash or a partition loses acknowledged writes.",
        editConfig("synchronous_mode=true"),
      ],
    ),
    finding(
      "failsafe-mode",
      subject,
      { failsafe_mode },
      isTrue(failsafe_mode) && ["ok", "A primary outlives an outage of the store."],
      ["warning", "An outage of the store demotes every primary at once.", editConfig("failsafe_mode=true")],
    ),
    finding(
      "pause",
      subject,
      { pause: paused, seen_for_seconds: Math.round(pausedForMs / 1000) },
      !paused && ["ok", "The cluster is not paused."],
      pausedForMs >= LONG_PAUSE_MS && [
        "critical",
        `The cluster has been paused for over an hour: ${pauseEffect}.`,
        "patronictl resume",
      ],
      ["warning", `The cluster is paused: ${pauseEffect}.`, "patronictl resume"],
    ),
  ];
}

/** What lives in a node's own file. `local` is absent when no such file is at hand. */
export function localChecks(subject: string, dynamic: Section, local: Section | undefined): Finding[] {
  const postgresql = postgresqlOf(dynamic, local);
  return [
    watchdog(subject, local),
    finding(
      "fencing-hook",
      subject,
      { pre_promote: Boolean(postgresql.pre_promote) },
      Boolean(postgresql.pre_promote) && ["ok", "A hook runs before each promotion."],
      !local && ["unknown", "A pre_promote hook in patroni.yml cannot be seen from outside.", NEEDS_FILE],
      [
        "warning",
        "Nothing makes sure that the old primary has stopped before a promotion.",
        "Set postgresql.pre_promote to deploy/hooks/pre-promote; see docs/hooks.md.",
      ],
    ),
    evidenceDestroyed(subject, postgresql, local !== undefined),
  ];
}

function watchdog(subject: string, local: Section | undefined): Finding {
  if (!local)
    return finding("watchdog", subject, { mode: null }, [
      "unknown",
      "Patroni shows its watchdog mode nowhere.",
      NEEDS_FILE,
    ]);
  const written = sectionOf(local.watchdog).mode;
  const word = String(written === undefined ? "automatic" : written);
  const mode = /^required?$/i.test(word) ? "required" : /^auto(matic)?$/i.test(word) ? "automatic" : "off";
  const fix = "Set watchdog.mode: required in patroni.yml, and give Patroni /dev/watchdog (modprobe softdog).";
  const misread =
    mode === "off" && written !== false && !/^off$/i.test(word)
      ? "Patroni reads any mode but required and automatic as off, `on` included. "
      : "";
  return finding(
    "watchdog",
    subject,
    { mode },
    mode === "required" && ["ok", "A node without a working watchdog cannot lead."],
    mode === "automatic" && ["warning", "In automatic mode Patroni leads even when it has no watchdog.", fix],
    ["critical", `${misread}With no watchdog, a frozen Patroni leaves its primary writable.`, fix],
  );
}

function evidenceDestroyed(subject: string, postgresql: Section, seenWhole: boolean): Finding {
  const wipes = ["remove_data_directory_on_rewind_failure", "remove_data_directory_on_diverged_timelines"].filter(
    (key) => isTrue(postgresql[key]),
  );
  const rewinds = isTrue(postgresql.use_pg_rewind);
  const guarded = /splitguard|rewind-guard/.test(
    `${textOf(postgresql.bin_dir)} ${textOf(sectionOf(postgresql.bin_name).pg_rewind)}`,
  );
  const fix = "Put deploy/hooks/rewind-guard in place of pg_rewind; see docs/evidence.md.";
  return finding(
    "evidence-destroyed",
    subject,
    { use_pg_rewind: rewinds, rewind_guard: guarded, wipes },
    wipes.length > 0 && [
      "critical",
      `${wipes.join(" and ")} deletes a diverged node, with the only copy of its lost writes.`,
      `Set postgresql.${wipes.join(" and postgresql.")} to false.`,
    ],
    rewinds && guarded && ["ok", "rewind-guard saves the log before each rewind."],
    !seenWhole && ["unknown", "Rewind and wipe settings in patroni.yml cannot be seen from outside.", NEEDS_FILE],
    rewinds && ["warning", "pg_rewind erases a returning primary's lost writes within seconds.", fix],
    ["ok", "Patroni neither rewinds nor wipes a diverged node."],
  );
}

export interface Tagged {
  readonly name: string;
  readonly tags?: Section;
  readonly agentVersion?: string;
}

export function failoverTags(subject: string, members: readonly Tagged[]): Finding {
  const namesOf = (test: (member: Tagged, tags: Section) => boolean) =>
    members.filter((member) => test(member, member.tags ?? {})).map(({ name }) => name);
  const byPriority = (tags: Section) => Number(tags.failover_priority ?? 1) <= 0;
  const barred = namesOf((_, { nofailover }) => Boolean(nofailover));
  const quotedFalse = namesOf(
    (_, { nofailover }) => typeof nofailover === "string" && nofailover !== "" && !isTrue(nofailover),
  );
  const zero = namesOf((member, tags) => byPriority(tags) && tags.nofailover === undefined && knowsPriority(member));
  const ignored = namesOf(
    (member, tags) => byPriority(tags) && !tags.nofailover && (tags.nofailover !== undefined || !knowsPriority(member)),
  );
  const promotable = members.length - barred.length - zero.length;
  return finding(
    "failover-tags",
    subject,
    { nofailover: barred, priority_zero: zero },
    members.length > 1 &&
      promotable < 2 && [
        "critical",
        `Tags leave ${promotable} of ${members.length} nodes able to lead, so nothing can fail over.`,
        "Remove nofailover, or raise failover_priority above 0, on a standby.",
      ],
    quotedFalse.length > 0 && [
      "warning",
      `nofailover is quoted on ${quotedFalse.join(", ")}, and any text counts as true.`,
      "Write nofailover: false without quotes.",
    ],
    ignored.length > 0 && [
      "warning",
      `failover_priority has no effect on ${ignored.join(", ")}: nofailover overrides it, and Patroni before 3.2 ignores it.`,
      "Use nofailover: true to keep a node from leading.",
    ],
    zero.length > 0 && [
      "warning",
      `A failover_priority of 0 on ${zero.join(", ")} means never, not as a last resort.`,
      "Give it 1 and the others more, or say nofailover: true.",
    ],
    ["ok", barred.length > 0 ? `Only ${barred.join(", ")} may not lead.` : "No tag keeps a node from leading."],
  );
}

export function patroniFileChecks({ path, document, dynamic, name = path }: PatroniFile): Finding[] {
  const misplaced = ["ttl", "loop_wait", "retry_timeout"].filter((key) => key in document);
  return [
    leaseTiming(path, dynamic, misplaced),
    ...dynamicChecks(path, dynamic),
    ...localChecks(path, dynamic, document),
    failoverTags(path, [{ name, tags: sectionOf(document.tags) }]),
  ];
}
