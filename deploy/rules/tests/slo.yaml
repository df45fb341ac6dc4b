# For `promtool test rules`. Samples are a minute apart.
rule_files: [../podspan.rules.yaml]
tests:
  - name: a fifth of startups miss, all on one node
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+8x20
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0x20
      - series: podspan_slo_startups_total{job="podspan", instance="b", result="met"}
        values: 0x20
      - series: podspan_slo_startups_total{job="podspan", instance="b", result="missed"}
        values: 0+2x20
    alert_rule_test:
      - {eval_time: 3m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - eval_time: 10m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 1h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "20% of startups missed the objective in the last 1h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn
      - eval_time: 20m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 1h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "20% of startups missed the objective in the last 1h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn
          - exp_labels: {job: podspan, severity: critical, window: 6h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "20% of startups missed the objective in the last 6h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: 8% pages only through the six-hour window
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+92x30
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0+8x30
    alert_rule_test:
      - {eval_time: 10m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - eval_time: 30m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 6h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "8% of startups missed the objective in the last 6h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: 4% warns after an hour
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+96x70
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0+4x70
    alert_rule_test:
      - {eval_time: 55m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - eval_time: 70m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: warning, window: 1d, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "4% of startups missed the objective in the last 1d."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: 2% warns after three hours
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+98x190
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0+2x190
    alert_rule_test:
      - {eval_time: 175m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - eval_time: 190m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: warning, window: 3d, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "2% of startups missed the objective in the last 3d."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: 0.5% is within the budget
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+199x240
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0+1x240
    alert_rule_test:
      - {eval_time: 4h, alertname: PodspanErrorBudgetBurn, exp_alerts: []}

  - name: the page ends soon after the misses do
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0+5x20
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0+5x7 35x12
    alert_rule_test:
      - eval_time: 7m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 1h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "50% of startups missed the objective in the last 1h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn
      - {eval_time: 14m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}

  - name: four misses in an idle cluster are too few
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0x240
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0x30 1x4 2x4 3x4 4x195
    alert_rule_test:
      - {eval_time: 50m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - {eval_time: 70m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - {eval_time: 4h, alertname: PodspanErrorBudgetBurn, exp_alerts: []}

  - name: pods that never start page, though none is ever Ready
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0x60
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0x30 1x3 2x3 3x3 4x3 5x3 6x3
    alert_rule_test:
      - {eval_time: 45m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - eval_time: 52m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 1h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "100% of startups missed the objective in the last 1h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: an agent's restart is no miss
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 900+10x10 0+10x20
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 50x10 0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}
      - {eval_time: 30m, alertname: PodspanErrorBudgetBurn, exp_alerts: []}

  - name: no pod starts
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="met"}
        values: 0x60
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: 0x60
    alert_rule_test:
      - {eval_time: 1h, alertname: PodspanErrorBudgetBurn, exp_alerts: []}

  - name: a new node's first pods all missed before its first scrape
    input_series:
      - series: podspan_slo_startups_total{job="podspan", instance="a", result="missed"}
        values: _x70 6x10
      - series: podspan_start_time_seconds{job="podspan", instance="a"}
        values: _x70 4190x10
    alert_rule_test:
      - eval_time: 73m
        alertname: PodspanErrorBudgetBurn
        exp_alerts:
          - exp_labels: {job: podspan, severity: critical, window: 1h, owner: platform}
            exp_annotations:
              summary: Too many pods start late or not at all.
              description: "100% of startups missed the objective in the last 1h."
              runbook_url: docs/runbook.md#podspanerrorbudgetburn
