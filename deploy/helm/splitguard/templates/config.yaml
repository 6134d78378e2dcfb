apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "splitguard.metadata" (dict "root" .) | nindent 2 }}
data:
  splitguard.yml: |
    {{- include "splitguard.config" . | nindent 4 }}
