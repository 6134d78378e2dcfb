import type { NodeView } from "../../core/snapshot.ts";
import { type Check, type Finding, finding, type Outcome } from "../finding.ts";
import type { NodeInspection } from "../live/inspection.ts";

/** The fix that a failed login's error calls for. */
function remedyFor(problem: string, login: string): string {
  if (/pg_hba/.test(problem)) {
    const database = /replication connection/.test(problem) ? "replication" : "all";
    const host = /host "([^"]+)"/.exec(problem)?.[1] ?? "SPLITGUARD_HOST";
    return `Add \`host ${database} ${login} ${host}/${host.includes(":") ? 128 : 32} scram-sha-256\` to pg_hba.conf, or to postgresql.pg_hba under Patroni.`;
  }
  if (/ECONN|ETIMEDOUT|EHOST|ENOTFOUND|EAI_AGAIN|timeout|did not answer/i.test(problem))
    return "Start the node, or open the network to it.";
  if (/certificate|SSL|TLS/.test(problem)) return "Make the config's tls section match the server.";
  if (/may not connect/.test(problem)) return `GRANT CONNECT ON DATABASE ... TO ${login}`;
  if (/allow_alter_system|older than|managed service/.test(problem))
    return "Fence it from outside; see docs/layers.md.";
  if (/binlog_format/.test(problem)) return "Set binlog_format = ROW and binlog_row_image = FULL.";
  return "splitguard provision --all";
}

/** Whether each of splitguard's own logins could do its job on this node. */
export function readiness(
  subject: string,
  node: NodeView,
  inspection: NodeInspection | undefined,
  users: Record<string, string | undefined>,
): Finding[] {
  const { error = "it was not asked yet" } = node;
  const monitor = finding(
    "monitor-ready",
    subject,
    { address: node.address },
    node.server && ["ok", "The monitor can probe it."],
    ["critical", `The monitor cannot probe it: ${error}.`, remedyFor(error, users.monitor ?? "")],
  );
  // Patroni's members do not check each other's certificates, so a cluster runs well with ones that nobody else accepts.
  const agentUnheard: Outcome | undefined =
    inspection?.postgres && node.standing?.agent === "silent"
      ? [
          "warning",
          "Its Patroni does not answer splitguard, and a fence at lease expiry needs a standby's to.",
          "Start Patroni, open the network to its REST API, or make patroni.rest_api.tls match its certificate.",
        ]
      : undefined;
  const login = (check: Check, purpose: keyof NodeInspection["problems"], job: string, caveat?: Outcome) => {
    const problem = inspection?.problems[purpose];
    const user = users[purpose];
    return finding(
      check,
      subject,
      { login: user ?? null },
      user === undefined && [
        "warning",
        `There is no login to ${job}.`,
        "Add a fencer login and a mode to the config, then run splitguard provision.",
      ],
      problem === null && (caveat ?? ["ok", `splitguard can ${job}.`]),
      problem && [
        purpose === "fencer" ? "critical" : "warning",
        `splitguard could not ${job}: ${problem}.`,
        remedyFor(problem, user ?? ""),
      ],
      ["unknown", `It cannot be tried whether splitguard can ${job}.`, "Mend monitor-ready first."],
    );
  };
  return [
    monitor,
    login("fence-ready", "fencer", "fence it", agentUnheard),
    login("capture-ready", "evidence", "save its log"),
    login("replay-ready", "replay", "replay onto it"),
  ];
}

export function evidenceRetained(subject: string, settings: NodeInspection["postgres"]): Finding {
  const { walKeepMb = 0, maxWalMb = 0, fullPageWrites } = settings ?? {};
  return finding(
    "evidence-retained",
    subject,
    settings ? { wal_keep_size_mb: walKeepMb, max_wal_size_mb: maxWalMb, full_page_writes: fullPageWrites } : {},
    !settings && ["unknown", "Its settings cannot be read."],
    !fullPageWrites && [
      "critical",
      "Without full_page_writes, the WAL lacks the earlier versions of lost rows.",
      "Set full_page_writes = on.",
    ],
    walKeepMb < maxWalMb && [
      "warning",
      "A checkpoint can recycle lost commits before they are saved.",
      `Set wal_keep_size = ${maxWalMb}MB or more.`,
    ],
    ["ok", "It keeps enough WAL to recover lost rows."],
  );
}
