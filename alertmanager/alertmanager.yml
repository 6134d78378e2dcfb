# A complete config. To merge it into yours:
#   1. put these `routes` first in your own, and replace `pager` with the receiver that wakes you;
#   2. add the receiver `splitguard` and the `inhibit_rules`.
# Warnings match no route here, and go on to your own.
route:
  receiver: default
  group_by: [alertname]
  routes:
    # Asks splitguard to look at the cluster again. Later alerts of a group wait for group_interval, so it is short.
    - receiver: splitguard
      matchers: ['service="splitguard"', 'alertname=~"MultiplePrimariesDetected|WritableWithoutLease"']
      group_by: [cluster, alertname]
      group_wait: 0s
      group_interval: 5s
      repeat_interval: 30s
      continue: true

    # The alerts of one split-brain make one page. The wait lets the fence's result into it.
    - receiver: pager
      matchers:
        - service="splitguard"
        - alertname=~"MultiplePrimariesDetected|WritableWithoutLease|ApprovalWaiting|NodeFenced|PromotionUnverified|PromotionRefused"
      group_by: [cluster]
      group_wait: 5s
      group_interval: 5m
      repeat_interval: 4h

    # A store that fails takes all its clusters with it: one page for all of them.
    - receiver: pager
      matchers: ['service="splitguard"', 'alertname="QuorumLost"']
      group_by: [alertname]
      group_wait: 10s

    - receiver: pager
      matchers: ['service="splitguard"', 'severity="critical"']
      group_by: [cluster, alertname]
      group_wait: 5s
      group_interval: 1m
      repeat_interval: 4h

receivers:
  - name: splitguard
    webhook_configs:
      - url: http://127.0.0.1:10432/webhook/alertmanager
        send_resolved: false
        http_config:
          authorization:
            # A token with the role `webhook` in splitguard's config.
            credentials_file: /etc/alertmanager/splitguard.token

  - name: pager
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/pagerduty.key

  # Stands for whatever gets your warnings today.
  - name: default

# An inhibited alert reaches no receiver, so none of these targets an alert that the webhook needs.
inhibit_rules:
  - source_matchers: ['service="splitguard"', 'alertname=~"MultiplePrimariesDetected|NoPrimary"']
    target_matchers:
      - service="splitguard"
      - alertname=~"TimelineDivergence|ReplicationLagHigh|NoFailoverCandidate|LeaseNearExpiry"
    equal: [cluster]
  - source_matchers: ['service="splitguard"', 'alertname=~"FencedLeaseHolder|QuorumLost"']
    target_matchers: ['service="splitguard"', 'alertname="NoPrimary"']
    equal: [cluster]
  - source_matchers: ['service="splitguard"', 'alertname="ReconciliationWaiting"']
    target_matchers: ['service="splitguard"', 'alertname="IncidentLeftOpen"']
    equal: [incident]
