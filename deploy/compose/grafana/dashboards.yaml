apiVersion: 1

providers:
  - name: podspan
    folder: podspan
    type: file
    options:
      path: /etc/grafana/dashboards
