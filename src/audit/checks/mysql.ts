import { type Section, textOf } from "../files/patroni.ts";
import { type Finding, finding } from "../finding.ts";

const LEAST_COOLDOWN_SECONDS = 300;
const listOf = (value: unknown) => (Array.isArray(value) ? value.map(String) : []);

export function orchestratorChecks(path: string, settings: Section): Finding[] {
  const raft = settings.raftenabled === true;
  const nodes = new Set(listOf(settings.raftnodes)).size;
  const cooldown = Number(
    settings.recoveryperiodblockseconds ?? Number(settings.recoveryperiodblockminutes ?? 60) * 60,
  );
  const filters = listOf(settings.recovermasterclusterfilters);
  const byName = filters.filter((filter) => !/^(\.?\*$|alias~?=)/.test(filter));
  const delays = settings.delaymasterpromotionifsqlthreadnotuptodate === true;
  const fails = settings.failmasterpromotionifsqlthreadnotuptodate === true;
  const staysLocal = settings.preventcrossdatacentermasterfailover === true;
  const hooks = listOf(settings.prefailoverprocesses).filter((command) => !/^\s*echo\b/.test(command));
  const useRaft = "Set RaftEnabled, RaftDataDir, RaftBind, and 3 or 5 RaftNodes in different zones.";
  return [
    finding(
      "single-observer",
      path,
      { raft, raft_nodes: nodes },
      (!raft || nodes < 2) && [
        "critical",
        "One orchestrator decides each failover, and cannot tell a dead primary from its own partition.",
        useRaft,
      ],
      ["ok", "Only the leader of a raft group decides a failover."],
    ),
    finding(
      "orchestrator-raft",
      path,
      { raft, raft_nodes: nodes },
      !raft && ["critical", "Raft is off, so no answer of orchestrator's has a quorum behind it.", useRaft],
      !settings.raftdatadir && [
        "critical",
        "RaftDataDir is missing, so orchestrator does not start.",
        "Set RaftDataDir.",
      ],
      nodes < 3 && ["critical", `A raft group of ${nodes} survives no loss.`, useRaft],
      nodes % 2 === 0 && [
        "warning",
        `A raft group of ${nodes} survives no more losses than one of ${nodes - 1}.`,
        useRaft,
      ],
      ["ok", `The raft group has ${nodes} nodes.`],
    ),
    finding(
      "orchestrator-cooldown",
      path,
      { seconds: cooldown },
      cooldown >= LEAST_COOLDOWN_SECONDS && ["ok", `A shard fails over at most once in ${cooldown} s.`],
      [
        "warning",
        `A flapping shard can fail over again after ${cooldown} s.`,
        `Set RecoveryPeriodBlockSeconds to ${LEAST_COOLDOWN_SECONDS} or more.`,
      ],
    ),
    finding(
      "orchestrator-filters",
      path,
      { filters },
      filters.length === 0 && [
        "warning",
        "No cluster is failed over automatically.",
        'Set RecoverMasterClusterFilters to ["*"] or ["alias~=PATTERN"].',
      ],
      byName.length > 0 && [
        "warning",
        `${byName.join(", ")} is matched against the primary's host:port, which changes at each failover, and not the alias.`,
        `Write alias~=${byName[0]}.`,
      ],
      ["ok", "The filters match by alias, or match everything."],
    ),
    finding(
      "orchestrator-cross-datacenter",
      path,
      { prevented: staysLocal },
      staysLocal && ["ok", "No primary is promoted in another data centre."],
      [
        "warning",
        "A partition between data centres can leave a primary in each.",
        "Set PreventCrossDataCenterMasterFailover to true.",
      ],
    ),
    finding(
      "orchestrator-sql-thread",
      path,
      { delays, fails },
      delays &&
        fails && [
          "critical",
          "The Delay and Fail settings conflict, so orchestrator does not start.",
          "Remove FailMasterPromotionIfSQLThreadNotUpToDate.",
        ],
      (delays || fails) && ["ok", "No replica is promoted before it has applied its relay log."],
      [
        "warning",
        "A replica can be promoted with relay log unapplied, which loses those writes.",
        "Set DelayMasterPromotionIfSQLThreadNotUpToDate to true.",
      ],
    ),
    finding(
      "fencing-hook",
      path,
      { hooks: hooks.length },
      hooks.length > 0 && ["ok", "A hook runs before each failover."],
      [
        "warning",
        "Nothing makes sure that the old primary has stopped before a failover.",
        "Add deploy/hooks/pre-failover to PreFailoverProcesses; see docs/hooks.md.",
      ],
    ),
  ];
}

/** Undefined is what cannot be seen. */
export interface MysqlFacts {
  readonly bootsWritable?: boolean;
  readonly gtids?: boolean;
  readonly semiSync?: boolean;
}

export function mysqlChecks(subject: string, { bootsWritable, gtids, semiSync }: MysqlFacts): Finding[] {
  const needsFile = "Run splitguard audit on its my.cnf.";
  return [
    finding(
      "mysql-boots-writable",
      subject,
      { boots_writable: bootsWritable ?? null },
      bootsWritable === undefined && ["unknown", "Whether it starts read-only cannot be seen.", needsFile],
      bootsWritable && [
        "critical",
        "It starts writable, so a former primary that reboots takes writes at once.",
        "Put read_only = ON in my.cnf, and on MySQL super_read_only = ON.",
      ],
      ["ok", "It starts read-only."],
    ),
    finding(
      "mysql-gtid",
      subject,
      { gtids: gtids ?? null },
      gtids === undefined && ["unknown", "Whether its commits get GTIDs cannot be seen.", needsFile],
      gtids && ["ok", "Its commits get GTIDs."],
      [
        "critical",
        "Without GTIDs, errant transactions can be neither found nor recovered.",
        "Turn on log_bin, and on MySQL enforce_gtid_consistency and gtid_mode.",
      ],
    ),
    finding(
      "mysql-semi-sync",
      subject,
      { semi_sync: semiSync ?? null },
      semiSync === undefined && ["unknown", "Whether it waits for a replica cannot be seen.", needsFile],
      semiSync && ["ok", "Commits wait for a replica."],
      [
        "warning",
        "Replication is asynchronous, so a failover loses acknowledged writes.",
        "Turn on rpl_semi_sync_source_enabled (MariaDB: rpl_semi_sync_master_enabled), and its counterpart on the replicas.",
      ],
    ),
  ];
}

export function mysqlFileChecks(path: string, options: Section): Finding[] {
  // An option with no value is on.
  const isOn = (...names: string[]) =>
    names.some((name) => options[name] === true || /^(on|true|1)$/i.test(textOf(options[name]) ?? ""));
  const isMariadb = "gtid_strict_mode" in options || "gtid_domain_id" in options;
  return mysqlChecks(path, {
    bootsWritable: !isOn("read_only", "super_read_only"),
    gtids: isMariadb ? "log_bin" in options : isOn("gtid_mode"),
    semiSync: isOn("rpl_semi_sync_source_enabled", "rpl_semi_sync_master_enabled"),
  });
}
