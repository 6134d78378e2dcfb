# Alerts on splitguard's metrics. `critical` pages; `warning` can wait for the morning. See docs/runbooks.md.
#
# Every rule aggregates `instance` away, so a server counts once however many instances report it.
# splitguard also pushes some of these alerts itself, with the same labels, so that Alertmanager holds one alert
# for both. If you add a label here, add it to `alertmanager.labels` in splitguard's config.
groups:
  - name: splitguard.split-brain
    rules:
      - alert: MultiplePrimariesDetected
        expr: |
          # What one instance saw at one moment.
          max by (cluster) (
            (splitguard_cluster_primaries or count without (node) (pg_is_in_recovery{cluster!=""} == 0)) > 1
            unless on (cluster, instance) splitguard_cluster_verdict{row=~"leadership-changing|multi-primary"}
            unless on (cluster, instance) splitguard_cluster_multi_primary
          )
          or
          # What several saw between them, each perhaps from one side of a partition. None may see a counted node as
          # a standby, and every primary must have been sampled since the latest promotion. An instance that sees
          # all its nodes settles the matter alone, as others may know one server by another name.
          (
            count by (cluster) (max by (cluster, node) (pg_is_in_recovery{cluster!=""}) == 0) > 1
            unless on (cluster) splitguard_cluster_verdict{row="leadership-changing"}
            unless on (cluster) min by (cluster, instance) (splitguard_node_up) == 1
            unless on (cluster) (
              max by (cluster) (timestamp(pg_is_in_recovery) and idelta(pg_is_in_recovery[5m]) < 0)
              > min by (cluster) (max by (cluster, node) (timestamp(pg_is_in_recovery) and pg_is_in_recovery == 0))
            )
          )
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.cluster }} has {{ $value }} primaries"
          description: "Run `splitguard status` to see which one leads and whether the other is fenced. Restart nothing yet: a rewind erases the writes that diverged."
          runbook: docs/runbooks.md#multipleprimariesdetected

      - alert: WritableWithoutLease
        expr: |
          max by (cluster, node) (splitguard_node_writable == 1 and splitguard_lease_holder == 0)
          unless on (cluster) (
            splitguard_cluster_failsafe_active == 1 or splitguard_cluster_paused == 1
            or splitguard_cluster_standby or splitguard_cluster_multi_primary
          )
        for: 10s
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} accepts writes without the lease"
          description: "What it commits is lost once another node is promoted. `splitguard status` says why it is not fenced."
          runbook: docs/runbooks.md#writablewithoutlease

      - alert: ApprovalWaiting
        expr: max by (cluster, node, incident) (splitguard_incident_open{state="awaiting_approval", plan=~"fence|"})
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "The fence on {{ $labels.node }} in {{ $labels.cluster }} waits for approval"
          description: "Writes may be diverging meanwhile. `splitguard approve {{ $labels.incident }}` shows the plan, then asks."
          runbook: docs/runbooks.md#approvalwaiting

      # A fence can come and go between two scrapes, so this stays for 15 minutes.
      - alert: NodeFenced
        expr: |
          max by (cluster, node) (
            splitguard_node_fenced == 1 or time() - splitguard_last_fence_timestamp_seconds < 900
          )
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} was fenced"
          description: "If another node leads, leave the fence up. `splitguard incidents` says why it was set, and whether it is still there."
          runbook: docs/runbooks.md#nodefenced
          undo: &undo |
            Only if this node should take writes: splitguard unfence {{ $labels.cluster }} {{ $labels.node }}
            With no server running, add --direct. With no splitguard at all, as the fencer's login on PostgreSQL:
            PGOPTIONS='-c session_preload_libraries=plpgsql' psql -h HOST -p PORT -U splitguard_fencer -d postgres <<'SQL'
            SHOW splitguard.fence; -- set again whatever "previous" lists
            SELECT splitguard.sweep() WHERE current_setting('splitguard.fence', true) <> '';
            ALTER SYSTEM RESET session_preload_libraries;
            ALTER SYSTEM RESET synchronous_standby_names;
            ALTER SYSTEM RESET default_transaction_read_only;
            ALTER SYSTEM RESET wal_keep_size;
            ALTER SYSTEM RESET autovacuum;
            ALTER SYSTEM RESET wal_retrieve_retry_interval;
            SELECT splitguard.open_logins();
            ALTER SYSTEM RESET splitguard.fence;
            SELECT pg_reload_conf();
            SQL
            On MySQL, as the fencer's login (on MariaDB, without the second line):
            SET SESSION sql_log_bin = 0;
            SET GLOBAL super_read_only = OFF; SET GLOBAL offline_mode = OFF; RESET PERSIST IF EXISTS super_read_only; RESET PERSIST IF EXISTS offline_mode;
            SELECT * FROM splitguard.fence; -- turn on again what the fence turned off, such as semi-sync
            CALL splitguard.unlock_accounts(); SET GLOBAL read_only = OFF; DELETE FROM splitguard.fence;

      - alert: PromotionUnverified
        expr: min by (cluster) (time() - splitguard_hook_answer_timestamp_seconds{finding!="safe", decision="proceed"}) < 600
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "A promotion in {{ $labels.cluster }} went on, though the old primary may still accept writes"
          description: "The hook could not make sure of it. Find the old primary, and fence or stop it."
          runbook: docs/runbooks.md#promotionunverified

      - alert: PromotionRefused
        expr: min by (cluster) (time() - splitguard_hook_answer_timestamp_seconds{decision="refuse"}) < 300
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "A promotion in {{ $labels.cluster }} was refused"
          description: "The cluster may have no leader until the old primary is fenced or stopped. Run `splitguard incidents`."
          runbook: docs/runbooks.md#promotionrefused

      - alert: FenceFailed
        expr: max by (cluster, node, incident) (splitguard_fence_failed)
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "Setting or lifting the fence on {{ $labels.node }} in {{ $labels.cluster }} keeps failing"
          description: "`splitguard incidents {{ $labels.incident }}` has the error. If the node may still accept writes, stop it by other means."
          runbook: docs/runbooks.md#fencefailed
          undo: *undo

      - alert: FencedLeaseHolder
        expr: max by (cluster, node) (splitguard_lease_holder == 1 and splitguard_node_fence_marker)
        for: 15s
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} holds the lease of {{ $labels.cluster }} and is fenced"
          description: "Nothing fails over while it keeps the lease. Lift the fence, or move the lease."
          runbook: docs/runbooks.md#fencedleaseholder
          undo: *undo

      - alert: FencedStandby
        expr: max by (cluster, node) (splitguard_node_fence_marker and (pg_is_in_recovery == 1 or splitguard_replication_streaming))
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The standby {{ $labels.node }} in {{ $labels.cluster }} carries a fence"
          description: "It serves no reads, and a failover to it would be an outage."
          runbook: docs/runbooks.md#fencedstandby
          undo: *undo

      - alert: IncidentLeftOpen
        expr: max by (cluster, node, incident) (splitguard_incident_open)
        for: 6h
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "Incident {{ $labels.incident }} in {{ $labels.cluster }} has been open for 6 hours"
          description: "`splitguard incidents {{ $labels.incident }}` says what is left to do."
          runbook: docs/runbooks.md#incidentleftopen

      - alert: ReconciliationWaiting
        expr: max by (cluster, node, incident) (splitguard_incident_open{state="awaiting_approval", plan!~"fence|"})
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "A release, rebuild or replay for {{ $labels.node }} in {{ $labels.cluster }} waits for approval"
          description: "`splitguard approve {{ $labels.incident }}` shows the plan, then asks."
          runbook: docs/runbooks.md#reconciliationwaiting

      - alert: EvidenceFailed
        expr: max by (cluster, node, incident) (splitguard_evidence_failed) == 1
        for: 1m
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "The divergent log of {{ $labels.node }} in {{ $labels.cluster }} is not saved"
          description: "A rewind or rebuild now erases the lost writes for good. `splitguard incidents {{ $labels.incident }}` has the cause."
          runbook: docs/runbooks.md#evidencefailed

      - alert: EvidenceIncomplete
        expr: max by (cluster, node, incident) (splitguard_evidence_gaps) > 0
        for: 10m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The writes lost on {{ $labels.node }} in {{ $labels.cluster }} are known only in part"
          description: "`splitguard incidents {{ $labels.incident }}` lists the gaps."
          runbook: docs/runbooks.md#evidenceincomplete

      - alert: LostWritesUnreconciled
        expr: max by (cluster, node, incident) (splitguard_unreconciled_transactions) > 0
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $value }} transactions from {{ $labels.node }} in {{ $labels.cluster }} are missing on the leader"
          description: "Read the report, then `splitguard replay {{ $labels.incident }}`."
          runbook: docs/runbooks.md#lostwritesunreconciled

  - name: splitguard.clusters
    rules:
      # It keeps its first value for as long as no writer is seen.
      - record: cluster:splitguard_no_writer:since_timestamp_seconds
        expr: |
          (cluster:splitguard_no_writer:since_timestamp_seconds or time() * group by (cluster) (splitguard_node_up))
          and on (cluster) splitguard_node_up
          unless on (cluster) (splitguard_node_writable == 1 or splitguard_cluster_standby)

      # A failover may take ttl + 2 x loop_wait. With no lease to go by, Patroni's default stands in.
      - alert: NoPrimary
        expr: |
          time() - cluster:splitguard_no_writer:since_timestamp_seconds > on (cluster) (
            max by (cluster) (
              last_over_time(splitguard_lease_ttl_seconds[15m]) + 2 * last_over_time(splitguard_lease_renewal_seconds[15m])
            )
            or 50 * group by (cluster) (splitguard_node_up)
          )
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "No node of {{ $labels.cluster }} has been seen to accept writes for {{ $value | humanizeDuration }}"
          description: "A failover should have ended by now. Run `splitguard status`."
          runbook: docs/runbooks.md#noprimary

      - alert: LeaseNearExpiry
        expr: |
          min by (cluster) (
            splitguard_lease_remaining_seconds < (splitguard_lease_ttl_seconds - splitguard_lease_renewal_seconds) / 2
          )
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The lease of {{ $labels.cluster }} has {{ $value | humanizeDuration }} left"
          description: "The leader's agent is late in renewing it."
          runbook: docs/runbooks.md#leasenearexpiry

      - alert: TimelineDivergence
        expr: min by (cluster) (max without (node) (splitguard_node_timeline) - min without (node) (splitguard_node_timeline)) > 0
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The nodes of {{ $labels.cluster }} are on different timelines"
          description: "A node did not follow the last promotion, and may hold writes that the leader lacks."
          runbook: docs/runbooks.md#timelinedivergence

      - alert: ReplicationLagHigh
        expr: min by (cluster, node) (splitguard_replication_lag_seconds) > 30
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind"
          description: "A failover to it would lose what it has not received."
          runbook: docs/runbooks.md#replicationlaghigh

      - alert: NoFailoverCandidate
        expr: |
          group by (cluster) (splitguard_lease_holder == 1)
          unless on (cluster) (splitguard_failover_eligible == 1 or splitguard_cluster_multi_primary)
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "No standby of {{ $labels.cluster }} can be promoted"
          description: "If the primary fails now, nothing takes over."
          runbook: docs/runbooks.md#nofailovercandidate

      - alert: NodeUnreachable
        expr: max by (cluster, node) (splitguard_node_up) == 0
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} does not answer"
          description: "Its state is unknown: clients may still reach it."
          runbook: docs/runbooks.md#nodeunreachable

      - alert: ForeignNode
        expr: max by (cluster, node) (splitguard_node_foreign)
        for: 10m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} is listed in {{ $labels.cluster }} but has another system identifier"
          description: "It is not counted as a primary, and is never fenced."
          runbook: docs/runbooks.md#foreignnode

      - alert: StandbyClusterWritable
        expr: max by (cluster, node) (splitguard_node_writable == 1 and on (cluster, instance) splitguard_cluster_standby)
        for: 1m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} accepts writes in the standby cluster {{ $labels.cluster }}"
          description: "splitguard fences nothing in a standby cluster."
          runbook: docs/runbooks.md#standbyclusterwritable

  - name: splitguard.mysql
    rules:
      - alert: ErrantTransactions
        expr: min by (cluster, node) (splitguard_mysql_errant_transactions) > 0
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} has {{ $value }} transactions that the primary lacks"
          description: "Promoting it would spread them, or break replication."
          runbook: docs/runbooks.md#erranttransactions

      - alert: ReplicaWritable
        expr: min by (cluster, node) (splitguard_mysql_replica_writable) == 1
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The replica {{ $labels.node }} in {{ $labels.cluster }} has read_only off"
          description: "A client that connects to it can write errant transactions."
          runbook: docs/runbooks.md#replicawritable

      - alert: SemiSyncFellBack
        expr: min by (cluster, node) (splitguard_mysql_semi_sync_fallback) == 1
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} has fallen back to asynchronous replication"
          description: "A failover now can lose acknowledged writes."
          runbook: docs/runbooks.md#semisyncfellback

      - alert: ReplicationThreadStopped
        expr: max by (cluster, node, channel, thread) (splitguard_mysql_replication_thread_running) == 0
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The {{ $labels.thread }} thread of {{ $labels.node }} in {{ $labels.cluster }} is not running"
          description: "SHOW REPLICA STATUS has the error."
          runbook: docs/runbooks.md#replicationthreadstopped

  - name: splitguard.authority
    rules:
      - alert: QuorumLost
        expr: |
          max by (cluster) (splitguard_authority_quorum) == 0
          unless on (cluster) splitguard_cluster_failsafe_active == 1
        for: 30s
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "The store that says who leads {{ $labels.cluster }} has no quorum"
          description: "Nothing fails over, and splitguard fences nothing by itself. Without failsafe mode Patroni demotes the primary, so writes may be down."
          runbook: docs/runbooks.md#quorumlost

      - alert: QuorumAtRisk
        expr: |
          sum by (authority) (max by (authority, voter) (splitguard_authority_voter_healthy))
          < max by (authority) (splitguard_authority_voters)
          <= floor(max by (authority) (splitguard_authority_voters) / 2) + 1
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "Only {{ $value }} voters of {{ $labels.authority }} are healthy"
          description: "It cannot afford to lose another."
          runbook: docs/runbooks.md#quorumatrisk

      - alert: FailsafeActive
        expr: max by (cluster) (splitguard_cluster_failsafe_active) == 1
        for: 30s
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.cluster }} runs in failsafe mode"
          description: "Its primary cannot reach the store, and stays writable only while every member answers it."
          runbook: docs/runbooks.md#failsafeactive

      - alert: StoreUnsettled
        expr: max by (cluster) (splitguard_authority_unsettled)
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The store of {{ $labels.cluster }} was wiped, restored or replaced"
          description: "Every fence waits for a person until the manager has settled."
          runbook: docs/runbooks.md#storeunsettled

  - name: splitguard.readiness
    rules:
      - alert: RouterMisrouted
        expr: max by (cluster, router) (splitguard_router_misrouted) == 1
        for: 30s
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.router }} sends the writes of {{ $labels.cluster }} to the wrong place"
          description: "They fail there, or diverge. Point it at the leader that `splitguard status` names."
          runbook: docs/runbooks.md#routermisrouted

      - alert: RouterMissesPrimary
        expr: max by (cluster, router) (splitguard_router_reaches_primary) == 0 unless on (cluster, router) splitguard_router_misrouted == 1
        for: 1m
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "{{ $labels.router }} sends the writes of {{ $labels.cluster }} nowhere"
          description: "The cluster has a primary, but this router's clients cannot reach it."
          runbook: docs/runbooks.md#routermissesprimary

      - alert: RouterUnreadable
        expr: max by (router) (splitguard_router_up) == 0
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard cannot read the router {{ $labels.router }}"
          description: "Where it sends writes is unknown."
          runbook: docs/runbooks.md#routerunreadable

      - alert: DrillNotUndone
        expr: max by (cluster) (splitguard_drill_undo_pending) == 1
        for: 30s
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "A drill's fault is still in place in {{ $labels.cluster }}"
          description: "`splitguard drills {{ $labels.cluster }}` shows the command that undoes it."
          runbook: docs/runbooks.md#drillnotundone

      - alert: DrillFailed
        expr: max by (cluster, kind) (splitguard_drill_passed) == 0
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The latest {{ $labels.kind }} drill in {{ $labels.cluster }} failed"
          description: "`splitguard drills {{ $labels.cluster }}` has the cause."
          runbook: docs/runbooks.md#drillfailed

      - alert: DrillOverBudget
        expr: |
          max by (cluster, kind) (
            splitguard_drill_phase_seconds > splitguard_drill_budget_seconds
            or splitguard_drill_lost_writes > splitguard_drill_lost_writes_budget
          )
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The latest {{ $labels.kind }} drill in {{ $labels.cluster }} went over its budget"
          description: "`splitguard drills {{ $labels.cluster }}` has each phase's time and the lost writes."
          runbook: docs/runbooks.md#drilloverbudget

      - alert: ShardNeverDrilled
        expr: max by (cluster) (splitguard_drill_open) unless on (cluster) splitguard_drill_timestamp_seconds
        for: 1h
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "{{ $labels.cluster }} is open to drills but has never had one"
          description: "Its failover is untested."
          runbook: docs/runbooks.md#shardneverdrilled

      - alert: AuditCritical
        expr: max by (check) (splitguard_audit_findings{severity="critical"}) > 0
        for: 15m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The audit has {{ $value }} critical findings for {{ $labels.check }}"
          description: "`splitguard audit` lists them, each with its fix."
          runbook: docs/runbooks.md#auditcritical

      - alert: AuditStale
        expr: min by (instance) (time() - splitguard_audit_timestamp_seconds) > 2 * 3600
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} last finished an audit {{ $value | humanizeDuration }} ago"
          description: "Its findings are out of date."
          runbook: docs/runbooks.md#auditstale

  - name: splitguard.itself
    rules:
      # Each deployment needs a scrape job of its own, with "splitguard" in its name.
      - alert: SplitguardDown
        expr: max by (job) (up{job=~".*splitguard.*"}) == 0 or (absent(up{job=~".*splitguard.*"}) and absent(splitguard_build_info))
        for: 1m
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: No splitguard instance answers
          description: "Nothing detects a split-brain, and no fence is set or lifted."
          runbook: docs/runbooks.md#splitguarddown

      - alert: SplitguardInstanceDown
        expr: max by (job, instance) (up{job=~".*splitguard.*"} == 0 and on (job) up == 1)
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} does not answer"
          description: "Another instance still does."
          runbook: docs/runbooks.md#splitguardinstancedown

      # No clocks are compared, so skew cannot raise it.
      - alert: SplitguardStale
        expr: |
          max by (instance) (
            changes(splitguard_last_probe_round_timestamp_seconds[2m]) == 0
            and count_over_time(splitguard_last_probe_round_timestamp_seconds[2m]) > 1
            and splitguard_last_probe_round_timestamp_seconds
          )
        for: 1m
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} has stopped probing"
          description: "Its metrics show the past. Restart it."
          runbook: docs/runbooks.md#splitguardstale

      - alert: JournalUnwritable
        expr: max by (instance) (splitguard_journal_writable) == 0
        for: 1m
        labels: { severity: critical, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} cannot write its journal"
          description: "It sets no fence by itself until it can. Lifts still work."
          runbook: docs/runbooks.md#journalunwritable

      - alert: ConfigReloadFailed
        expr: max by (instance) (splitguard_config_last_reload_successful) == 0
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} refused its new config"
          description: "The old one stays in force, and the next restart may fail."
          runbook: docs/runbooks.md#configreloadfailed

      - alert: FencerFailing
        expr: max by (cluster, node) (splitguard_fencer_failing)
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The fencer cannot log in to {{ $labels.node }} in {{ $labels.cluster }}"
          description: "A SQL fence on this node would fail."
          runbook: docs/runbooks.md#fencerfailing

      - alert: FenceLayerNotReady
        expr: min by (cluster, node, layer) (splitguard_fence_layer_ready) == 0
        for: 10m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "The fence layer {{ $labels.layer }} cannot run for {{ $labels.node }} in {{ $labels.cluster }}"
          description: "It lacks a value for this node. The log says which."
          runbook: docs/runbooks.md#fencelayernotready

      - alert: AlertPushFailing
        expr: max by (alertmanager) (splitguard_alertmanager_push_failing) == 1
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard cannot push to {{ $labels.alertmanager }}"
          description: "Pages come through Prometheus alone: later, and without the incident's details."
          runbook: docs/runbooks.md#alertpushfailing

      - alert: SlackUnreachable
        expr: max by (instance) (splitguard_slack_up == 0 or splitguard_slack_socket_connected == 0)
        for: 5m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} cannot reach Slack"
          description: "Approve in the console or with the CLI meanwhile."
          runbook: docs/runbooks.md#slackunreachable

      - alert: NoInstanceActs
        expr: max by (cluster) (splitguard_cluster_acting) == 0
        for: 1m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "No splitguard instance acts on {{ $labels.cluster }}"
          description: "Pages, lifts and fences by hand still work. Nothing is fenced automatically."
          runbook: docs/runbooks.md#noinstanceacts

      - alert: InstanceDisconnected
        expr: max by (instance) (splitguard_replication_connected) == 0
        for: 2m
        labels: { severity: warning, service: splitguard }
        annotations:
          summary: "splitguard at {{ $labels.instance }} is cut off from the shared journal"
          description: "It works from its own folder, and does not see the others' incidents and approvals."
          runbook: docs/runbooks.md#instancedisconnected
