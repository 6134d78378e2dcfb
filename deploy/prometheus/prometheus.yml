# A complete config. Merge `rule_files` and the job into yours.
global:
  evaluation_interval: 5s

rule_files:
  - ../../rules/splitguard.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [127.0.0.1:9093]

scrape_configs:
  # SplitguardDown looks for "splitguard" in the job's name.
  - job_name: splitguard
    scrape_interval: 5s
    # Without it, a target's own `cluster` or `node` label replaces the database's, and all shards count as one.
    honor_labels: true
    static_configs:
      - targets: [127.0.0.1:10432]
