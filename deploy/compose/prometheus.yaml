# Far more often than a cluster needs, so that rates appear within the demo's first minute.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - podspan.rules.yaml

scrape_configs:
  - job_name: podspan
    static_configs:
      - targets: [podspan:9464]
        # The dashboards and rules take the instance for the node's name.
        labels:
          instance: demo-node
