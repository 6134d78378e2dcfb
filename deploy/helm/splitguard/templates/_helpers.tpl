{{/* It always holds "splitguard": it becomes the scrape job's name, by which SplitguardDown finds the job. */}}
{{- define "splitguard.name" -}}
{{- $release := .Release.Name | trunc 40 | trimSuffix "-" -}}
{{- ternary $release (printf "%s-splitguard" $release) (contains "splitguard" $release) -}}
{{- end -}}

{{- define "splitguard.selector" -}}
app.kubernetes.io/name: splitguard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes `root`, and optionally a name's `suffix` and further `labels`. */}}
{{- define "splitguard.metadata" -}}
name: {{ include "splitguard.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "splitguard.selector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "splitguard.config" -}}
{{- $config := .Values.config -}}
{{- if gt (int .Values.replicas) 1 -}}
  {{- if not $config.replication }}{{ fail "replicas above 1 need config.replication, or each would act by itself" }}{{ end -}}
  {{- if not $config.token_file }}{{ fail "replicas above 1 need config.token_file, or each would make its own token" }}{{ end -}}
  {{- if $config.instance }}{{ fail "replicas above 1 take their names from their pods: remove config.instance" }}{{ end -}}
{{- end -}}
{{- toYaml (merge (dict "listen" "0.0.0.0:10432" "data_dir" "/var/lib/splitguard/data") (deepCopy $config)) -}}
{{- end -}}

{{- define "splitguard.scheme" -}}
{{- ternary "https" "http" (not (empty (.Values.config.web).tls)) -}}
{{- end -}}
