/**
 * Series are written `name{label=value} values`, without the prefix splitguard_. Unless a series says otherwise it
 * has cluster=s, instance=one and job=splitguard. Samples are 15 s apart, and a last plain value repeats to the end.
 */
export interface AlertCase {
  fires: string[];
  /** By when it fires, in minutes. */
  after: number;
  /** The near miss, which never fires. */
  quiet: string[];
}

const healthy = ["node_up{node=a} 1", "node_writable{node=a} 1", "lease_holder{node=a} 1"];
const lease = (remaining: string) => [
  "lease_ttl_seconds 30",
  "lease_renewal_seconds 10",
  `lease_remaining_seconds ${remaining}`,
];
const voters = (...health: number[]) => [
  `authority_voters{authority=etcd} ${health.length}`,
  ...health.map((value, index) => `authority_voter_healthy{authority=etcd,voter=v${index}} ${value}`),
];
const waiting = (plan: string) => [`incident_open{node=a,incident=i,state=awaiting_approval,plan=${plan}} 1`];
const flips = (series: string, bad: number, after: number, good = 1 - bad): AlertCase => ({
  fires: [`${series} ${bad}`],
  after,
  quiet: [`${series} ${bad} ${good}`],
});
const appears = (series: string, after: number): AlertCase => ({
  fires: [`${series} 1`],
  after,
  quiet: [`${series} 1 1 stale`],
});

export const CASES: Record<string, AlertCase> = {
  MultiplePrimariesDetected: {
    fires: ["pg_is_in_recovery{node=a} 0", "pg_is_in_recovery{node=b} 0", "pg_is_in_recovery{node=c} 1"],
    after: 0,
    quiet: ["pg_is_in_recovery{node=a} 0", "pg_is_in_recovery{node=b} 1", "pg_is_in_recovery{cluster=t,node=b} 0"],
  },
  WritableWithoutLease: {
    fires: ["node_writable{node=a} 1", "lease_holder{node=a} 0"],
    after: 0.25,
    quiet: ["node_writable{node=a} 1", "lease_holder{node=a} 0", "cluster_paused 1"],
  },
  ApprovalWaiting: { fires: waiting("fence"), after: 0, quiet: waiting("replay") },
  ReconciliationWaiting: { fires: waiting("replay"), after: 5, quiet: waiting("fence") },
  NodeFenced: {
    // No scrape saw the fence itself.
    fires: ["node_fenced{node=a} 0", "last_fence_timestamp_seconds{node=a} 0"],
    after: 14,
    quiet: ["node_fenced{node=a} 0", "last_fence_timestamp_seconds{node=a} -901"],
  },
  PromotionUnverified: {
    fires: ["hook_answer_timestamp_seconds{hook=pre-promote,finding=unknown,decision=proceed} 0"],
    after: 9,
    quiet: ["hook_answer_timestamp_seconds{hook=pre-promote,finding=safe,decision=proceed} 0"],
  },
  PromotionRefused: {
    fires: ["hook_answer_timestamp_seconds{hook=pre-promote,finding=writable,decision=refuse} 0"],
    after: 4,
    quiet: ["hook_answer_timestamp_seconds{hook=pre-promote,finding=writable,decision=refuse} -301"],
  },
  FenceFailed: { fires: ["fence_failed{node=a,incident=i} 1"], after: 0, quiet: ["node_fenced{node=a} 1"] },
  FencedLeaseHolder: {
    fires: ["node_fence_marker{node=a} 1", "lease_holder{node=a} 1"],
    after: 0.25,
    quiet: ["node_fence_marker{node=a} 1", "lease_holder{node=a} 0", "lease_holder{node=b} 1"],
  },
  FencedStandby: {
    fires: ["node_fence_marker{node=a} 1", "pg_is_in_recovery{node=a} 1"],
    after: 5,
    quiet: ["node_fence_marker{node=a} 1", "pg_is_in_recovery{node=a} 0", "pg_is_in_recovery{node=b} 1"],
  },
  IncidentLeftOpen: {
    fires: [
      "incident_open{node=a,incident=i,state=fenced} 1 1 stale",
      "incident_open{node=a,incident=i,state=reconciling} _ _ 1",
    ],
    after: 360,
    quiet: ["incident_open{node=a,incident=i,state=fenced} 1x20 stale"],
  },
  EvidenceFailed: flips("evidence_failed{node=a,incident=i}", 1, 1),
  EvidenceIncomplete: flips("evidence_gaps{node=a,incident=i}", 2, 10, 0),
  LostWritesUnreconciled: flips("unreconciled_transactions{node=a,incident=i}", 120, 5, 0),
  NoPrimary: {
    fires: ["node_up{node=a} 1", "node_writable{node=a} 0", ...lease("25")],
    after: 1,
    // A failover of 75 s is within this cluster's ttl + 2 x loop_wait.
    quiet: [
      "node_up{node=a} 1",
      "node_writable{node=a} 1 0x5 1 0x5 1",
      "lease_ttl_seconds 60 stale",
      "lease_renewal_seconds 10 stale",
    ],
  },
  LeaseNearExpiry: { fires: lease("9"), after: 0, quiet: lease("19") },
  TimelineDivergence: {
    fires: ["node_timeline{node=a} 1", "node_timeline{node=b} 2"],
    after: 2,
    quiet: ["node_timeline{node=a} 1 1 2", "node_timeline{node=b} 2"],
  },
  ReplicationLagHigh: flips("replication_lag_seconds{node=b}", 45, 2, 29),
  NoFailoverCandidate: {
    fires: [...healthy, "failover_eligible{node=b} 0"],
    after: 5,
    quiet: [...healthy, "failover_eligible{node=b} 0", "failover_eligible{node=c} 1"],
  },
  NodeUnreachable: {
    fires: ["node_up{node=a} 0"],
    after: 2,
    quiet: ["node_up{node=a} 0", "node_up{node=a,instance=two} 1"],
  },
  ForeignNode: appears("node_foreign{node=x}", 10),
  StandbyClusterWritable: { fires: [...healthy, "cluster_standby 1"], after: 1, quiet: healthy },
  ErrantTransactions: flips("mysql_errant_transactions{node=b}", 3, 2, 0),
  ReplicaWritable: flips("mysql_replica_writable{node=b}", 1, 5),
  SemiSyncFellBack: flips("mysql_semi_sync_fallback{node=a}", 1, 2),
  ReplicationThreadStopped: flips("mysql_replication_thread_running{node=b,thread=sql}", 0, 5),
  QuorumLost: flips("authority_quorum", 0, 0.5),
  QuorumAtRisk: { fires: voters(1, 1, 0), after: 2, quiet: voters(1, 1, 1, 1, 0) },
  FailsafeActive: flips("cluster_failsafe_active", 1, 0.5),
  StoreUnsettled: appears("authority_unsettled", 2),
  RouterMisrouted: flips("router_misrouted{router=r}", 1, 0.5),
  RouterMissesPrimary: {
    fires: ["router_reaches_primary{router=r} 0", "router_misrouted{router=r} 0"],
    after: 1,
    quiet: ["router_reaches_primary{router=r} 0", "router_misrouted{router=r} 1"],
  },
  RouterUnreadable: flips("router_up{router=r}", 0, 2),
  DrillNotUndone: flips("drill_undo_pending", 1, 0.5),
  DrillFailed: { fires: ["drill_passed{kind=freeze} 0"], after: 0, quiet: ["drill_passed{kind=freeze} 1"] },
  DrillOverBudget: {
    fires: ["drill_phase_seconds{kind=kill,phase=promotion} 9", "drill_budget_seconds{kind=kill,phase=promotion} 5"],
    after: 0,
    quiet: [
      "drill_phase_seconds{kind=kill,phase=detection} 9",
      "drill_budget_seconds{kind=kill,phase=promotion} 5",
      "drill_lost_writes{kind=kill} 0",
      "drill_lost_writes_budget{kind=kill} 0",
    ],
  },
  ShardNeverDrilled: {
    fires: ["drill_open 1"],
    after: 60,
    quiet: ["drill_open 1", "drill_timestamp_seconds{kind=kill} 5"],
  },
  AuditCritical: {
    fires: ["audit_findings{check=watchdog,severity=critical} 2"],
    after: 15,
    quiet: ["audit_findings{check=watchdog,severity=warning} 2"],
  },
  AuditStale: { fires: ["audit_timestamp_seconds -7201"], after: 0, quiet: ["audit_timestamp_seconds -600"] },
  SplitguardDown: { fires: ["up 0"], after: 1, quiet: ["up 0", "up{instance=two} 1", "up{job=other} 0"] },
  SplitguardInstanceDown: { fires: ["up 0", "up{instance=other} 1"], after: 5, quiet: ["up 0"] },
  SplitguardStale: {
    fires: ["last_probe_round_timestamp_seconds 7"],
    after: 2,
    // Its clock is an hour behind, and then its series lingers.
    quiet: ["last_probe_round_timestamp_seconds -3600+15x8"],
  },
  JournalUnwritable: flips("journal_writable", 0, 1),
  ConfigReloadFailed: flips("config_last_reload_successful", 0, 5),
  FencerFailing: appears("fencer_failing{node=a}", 5),
  FenceLayerNotReady: flips("fence_layer_ready{node=a,layer=ipmi}", 0, 10),
  AlertPushFailing: flips("alertmanager_push_failing{alertmanager=am}", 1, 5),
  NoInstanceActs: {
    fires: ["cluster_acting 0"],
    after: 1,
    quiet: ["cluster_acting 0", "cluster_acting{instance=two} 1"],
  },
  InstanceDisconnected: flips("replication_connected", 0, 2),
  SlackUnreachable: flips("slack_socket_connected", 0, 5),
};

/** Each of these must raise MultiplePrimariesDetected once, at the second sample, with the value 2. */
export const SPLIT_BRAINS: Record<string, string[]> = {
  "on MySQL": ["cluster_primaries 2"],
  "with an exporter on each node": [
    "pg_is_in_recovery{node=a,instance=a} 0",
    "pg_is_in_recovery{node=b,instance=b} 1 0",
  ],
  "when each instance sees one side of a partition": [
    "pg_is_in_recovery{node=a} 0",
    "cluster_primaries 1",
    "pg_is_in_recovery{node=b,instance=two} 0",
    "cluster_primaries{instance=two} 1",
    "node_up{node=a} 1",
    "node_up{node=b} 0",
    "node_up{node=a,instance=two} 0",
    "node_up{node=b,instance=two} 1",
  ],
  "N9: although a lingering series still shows a standby": [
    "pg_is_in_recovery{node=a,instance=old} 0 _",
    "pg_is_in_recovery{node=b,instance=old} 1 _",
    "pg_is_in_recovery{node=a} 0",
    "pg_is_in_recovery{node=b} 1 0",
  ],
};

/** None of these may page. */
export const LOOKALIKES: Record<string, string[]> = {
  "N1: a standby cluster": [
    "cluster_standby 1",
    "cluster_primaries 0",
    "node_up{node=a} 1",
    "node_writable{node=a} 0",
    "lease_holder{node=a} 1",
    "pg_is_in_recovery{node=a} 1",
  ],
  "N4: one server under two names": [
    ...healthy,
    "node_up{node=alias} 1",
    "lease_holder{node=alias} 0",
    "cluster_primaries 1",
  ],
  "N5: a switchover, scraped while the old primary's sample is from before it": [
    "node_up{node=a} 1",
    "cluster_primaries 1 2 0 1",
    "cluster_verdict{row=leadership-changing} _ 1 stale",
    "pg_is_in_recovery{node=a} 0 0 1",
    "pg_is_in_recovery{node=b} 1 0",
    "node_writable{node=a} 1 1 0",
    "node_writable{node=b} 0 1",
    "lease_holder{node=a} 1 0",
    "lease_holder{node=b} 0 1",
  ],
  "N5: a switchover seen by exporters that are scraped at different times": [
    "pg_is_in_recovery{node=a,instance=a} 0 _ 1",
    "pg_is_in_recovery{node=b,instance=b} 1 0",
  ],
  "N7: active failsafe": [
    "authority_quorum 0",
    "cluster_failsafe_active 1",
    "node_up{node=a} 1",
    "node_writable{node=a} 1",
    "lease_holder{node=a} 0",
  ],
  "N8: Galera": [
    "cluster_multi_primary 1",
    "cluster_primaries 3",
    ...healthy,
    "node_writable{node=b} 1",
    "lease_holder{node=b} 0",
  ],
  "N9: two instances": ["one", "two"].flatMap((instance) => [
    `pg_is_in_recovery{node=a,instance=${instance}} 0`,
    `pg_is_in_recovery{node=b,instance=${instance}} 1`,
    `cluster_primaries{instance=${instance}} 1`,
  ]),
  "N9: series that linger from before a switchover": [
    "pg_is_in_recovery{node=a,instance=old} 0 _",
    "pg_is_in_recovery{node=b,instance=old} 1 _",
    "node_writable{node=a,instance=old} 1 _",
    "lease_holder{node=a,instance=old} 1 _",
    "pg_is_in_recovery{node=a} _ 1",
    "pg_is_in_recovery{node=b} _ 0",
    "node_writable{node=a} _ 0",
    "lease_holder{node=a} _ 0",
  ],
  "N4, N9: a series that lingers under the primary's former name": [
    "pg_is_in_recovery{node=former,instance=old} 0 _",
    "pg_is_in_recovery{node=a} _ 0",
    "node_up{node=a} _ 1",
    "node_writable{node=a} _ 1",
  ],
  "N10: shard_1 and shard_10": [
    "pg_is_in_recovery{cluster=shard_1,node=a} 0",
    "pg_is_in_recovery{cluster=shard_10,node=b} 0",
  ],
};
