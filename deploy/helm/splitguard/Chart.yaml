apiVersion: v2
name: splitguard
description: Prometheus exporter and remediation bridge against database split-brain
type: application
version: 0.2.0
appVersion: 0.2.0
