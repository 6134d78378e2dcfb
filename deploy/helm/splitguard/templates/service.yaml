apiVersion: v1
kind: Service
metadata:
  {{- include "splitguard.metadata" (dict "root" . "labels" (dict "app.kubernetes.io/component" "server")) | nindent 2 }}
spec:
  selector:
    {{- include "splitguard.selector" . | nindent 4 }}
  ports:
    - { name: web, port: 10432, targetPort: web }
---
# Gives each pod a name, since evidence is on the disk of one instance.
apiVersion: v1
kind: Service
metadata:
  {{- include "splitguard.metadata" (dict "root" . "suffix" "-pods") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "splitguard.selector" . | nindent 4 }}
  ports:
    - { name: web, port: 10432, targetPort: web }
