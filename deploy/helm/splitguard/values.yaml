image:
  # No image is published: build deploy/Dockerfile and push it to your registry.
  repository: splitguard
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # As in [{ name: registry }].
  pullSecrets: []

# More than one needs `config.replication` and `config.token_file`.
replicas: 1

# A Secret that you create. Each key appears as a file beside the config, for its `*_file` keys to name.
existingSecret: splitguard

# splitguard.yml. The chart sets `listen` and `data_dir`. Helm merges your values into these: remove a key with null.
config:
  postgres:
    monitor: { user: splitguard_monitor, password_file: monitor.pw }
  patroni:
    etcd: [http://etcd:2379]

# Holds the journal and the evidence, which may be the only copy of lost writes.
persistence:
  size: 20Gi
  storageClass: ""

# No limits by default: a throttled or killed watchdog fences late.
resources:
  requests: { cpu: 100m, memory: 256Mi }

# For fence layers and routers that need credentials or files of their own. Each is a list as in a pod's spec.
env: []
extraVolumes: []
extraVolumeMounts: []
# An account that you create, such as one bound to a cloud role. splitguard itself never calls the Kubernetes API.
serviceAccountName: ""

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []

# These two need the Prometheus Operator. `labels` are for its selectors, such as `release: kube-prometheus-stack`.
serviceMonitor:
  enabled: true
  labels: {}
  interval: 5s
  # Further fields of the endpoint, such as tlsConfig or authorization.
  endpoint: {}
prometheusRule:
  enabled: true
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: true
  labels: { grafana_dashboard: "1" }
