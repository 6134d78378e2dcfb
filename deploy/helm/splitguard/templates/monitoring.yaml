{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "splitguard.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "splitguard.selector" . | nindent 6 }}
      app.kubernetes.io/component: server
  endpoints:
    - port: web
      scheme: {{ include "splitguard.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      # Without it, a target's own `cluster` or `node` label replaces the database's.
      honorLabels: true
      # A pod keeps its name when its address changes.
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance }
      {{- with .Values.serviceMonitor.endpoint }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "splitguard.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/splitguard.rules.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "splitguard.metadata" (dict "root" . "suffix" "-dashboards" "labels" .Values.dashboards.labels) | nindent 2 }}
data:
  {{- (.Files.Glob "files/*.json").AsConfig | nindent 2 }}
{{- end }}
