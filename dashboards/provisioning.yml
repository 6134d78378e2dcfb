# Copy this to /etc/grafana/provisioning/dashboards/, and the JSON files to the path below.
apiVersion: 1
providers:
  - name: splitguard
    folder: splitguard
    type: file
    options:
      path: /var/lib/grafana/dashboards/splitguard
