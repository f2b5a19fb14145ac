apiVersion: 1
providers:
  - name: Groundglass
    folder: Groundglass
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
