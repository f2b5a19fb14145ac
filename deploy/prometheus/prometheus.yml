global:
  scrape_interval: 15s

# Grafana evaluates the alerts. To use an Alertmanager instead, add alerts.yml here.
rule_files:
  - recording.yml

scrape_configs:
  - job_name: groundglass
    # One target for each replica.
    dns_sd_configs:
      - names: [groundglass]
        type: A
        port: 8000
