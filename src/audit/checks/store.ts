import { type Finding, finding } from "../finding.ts";

/** A voter of the store, or a database node. */
export interface Place {
  readonly name: string;
  readonly hosts: readonly string[];
  readonly zone?: string;
}

const ADD_VOTERS = "Run 3 or 5 voters, each in a zone of its own.";
const canonical = (host: string) => (/^(localhost|\[?::1\]?)$/i.test(host) ? "127.0.0.1" : host.toLowerCase());
const sharesHost = (voter: Place, nodes: readonly Place[]) =>
  nodes.some((node) => node.hosts.some((host) => voter.hosts.map(canonical).includes(canonical(host))));

/** `listedOnly`: the count is of a file's endpoints, and one of them may stand for more. */
export function voterChecks(subject: string, count: number, listedOnly: boolean): Finding[] {
  const values = { voters: count };
  const unseen =
    count === 0 &&
    (["unknown", "The store's members cannot be seen.", "Audit the live fleet while the store answers."] as const);
  const lone = listedOnly ? "Only one member of the store is listed" : "The store has one voter";
  return [
    finding(
      "store-voters",
      subject,
      values,
      unseen && [...unseen],
      count === 1 && [
        listedOnly ? "warning" : "critical",
        `${lone}: it gives no quorum, and its loss stops every shard.`,
        ADD_VOTERS,
      ],
      count === 2 && ["critical", "With two voters, losing either one loses quorum.", ADD_VOTERS],
      count % 2 === 0 && [
        "warning",
        `${count} voters survive no more losses than ${count - 1}, and can split evenly.`,
        ADD_VOTERS,
      ],
      ["ok", `${count} voters survive the loss of ${(count - 1) / 2}.`],
    ),
    finding(
      "single-observer",
      subject,
      values,
      unseen && [...unseen],
      count === 1 && [
        listedOnly ? "warning" : "critical",
        `${lone}, so one machine's view decides each failover.`,
        ADD_VOTERS,
      ],
      ["ok", "A majority decides each failover."],
    ),
  ];
}

export function storePlacement(subject: string, voters: readonly Place[], nodes: readonly Place[]): Finding {
  const shared = voters.filter((voter) => sharesHost(voter, nodes)).map(({ name }) => name);
  return finding(
    "store-placement",
    subject,
    { on_database_hosts: shared },
    shared.length > 0 && [
      "warning",
      `The store runs on database hosts (${shared.join(", ")}), so one failure takes a node and a vote.`,
      "Move the store's members to small hosts of their own.",
    ],
    (voters.length === 0 || nodes.length === 0) && [
      "unknown",
      "The hosts of the store or of the databases are not known.",
    ],
    ["ok", "No member of the store has the address of a database host."],
  );
}

export function storeZones(
  subject: string,
  voters: readonly Place[],
  primaryZones: ReadonlySet<string | undefined>,
): Finding {
  const counts = new Map<string, number>();
  for (const { zone } of voters) if (zone !== undefined) counts.set(zone, (counts.get(zone) ?? 0) + 1);
  // Half is enough: what is left is no majority.
  const [zone, count] = [...counts].find(([, inZone]) => 2 * inZone >= voters.length) ?? [];
  const said = `${count} of ${voters.length} voters are in ${zone}`;
  const fix = "Spread the voters over three zones, with fewer than half in any.";
  return finding(
    "store-zones",
    subject,
    { voters_by_zone: Object.fromEntries(counts) },
    zone !== undefined &&
      primaryZones.has(zone) && [
        "critical",
        `${said}, with a primary: losing that zone leaves nobody to promote a successor.`,
        fix,
      ],
    zone !== undefined && ["warning", `${said}: losing that zone loses quorum.`, fix],
    (voters.length === 0 || voters.some((voter) => voter.zone === undefined)) && [
      "unknown",
      "Not every voter's zone is known.",
      "List the store's members under audit.zones.",
    ],
    ["ok", "The store survives the loss of any one zone."],
  );
}

export function witness(subject: string, nodes: readonly Place[], voters: readonly Place[]): Finding {
  const outside = voters.filter((voter) => !sharesHost(voter, nodes)).length;
  return finding(
    "witness",
    subject,
    { nodes: nodes.length, voters_elsewhere: outside },
    nodes.length !== 2 && ["ok", "It is not a two-node cluster."],
    outside > 0 && ["ok", "A voter on a third host breaks the tie between the two nodes."],
    [
      "critical",
      "Two nodes and no witness: neither can tell a dead peer from a partition.",
      "Add a voter on a third host, or fail over only by hand.",
    ],
  );
}
