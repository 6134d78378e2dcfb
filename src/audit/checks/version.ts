import { type Finding, finding } from "../finding.ts";
import type { Tagged } from "./patroni.ts";

export function patroniVersion(subject: string, members: readonly Tagged[]): Finding {
  const old = members
    .filter(({ agentVersion = "" }) => /^([12]\.|3\.0\.[012]\b)/.test(agentVersion))
    .map(({ name }) => name);
  return finding(
    "patroni-version",
    subject,
    { versions: members.map(({ agentVersion }) => agentVersion) },
    old.length > 0 && [
      "warning",
      `Patroni 3.0.2 or older, as on ${old.join(", ")}, can wake from a freeze and overwrite its successor's leader key.`,
      "Upgrade to Patroni 4.",
    ],
    members.some(({ agentVersion }) => !agentVersion) && ["unknown", "A member does not state its version."],
    ["ok", "Every member runs Patroni 3.0.3 or later."],
  );
}
