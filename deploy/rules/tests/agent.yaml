# For `promtool test rules`. Samples are a minute apart.
rule_files: [../podspan.rules.yaml]
tests:
  - name: only another job is scraped
    input_series:
      - series: up{job="other", instance="a"}
        values: 0x15
    alert_rule_test:
      - {eval_time: 9m, alertname: PodspanAbsent, exp_alerts: []}
      - eval_time: 11m
        alertname: PodspanAbsent
        exp_alerts:
          - exp_labels: {job: podspan, severity: warning, owner: platform}
            exp_annotations:
              summary: Prometheus knows of no podspan agent.
              description: "No target has the job podspan, so no other podspan alert can fire."
              runbook_url: docs/runbook.md#podspanabsent
      - {eval_time: 11m, alertname: PodspanAgentDown, exp_alerts: []}

  - name: one agent is down and one restarts
    input_series:
      - series: up{job="podspan", instance="a"}
        values: 0x15
      - series: up{job="podspan", instance="b"}
        values: 1x8 0 0 0 1x3
    alert_rule_test:
      - {eval_time: 9m, alertname: PodspanAgentDown, exp_alerts: []}
      - eval_time: 11m
        alertname: PodspanAgentDown
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, owner: platform}
            exp_annotations:
              summary: A podspan agent does not answer.
              description: "Startups on a are not being counted."
              runbook_url: docs/runbook.md#podspanagentdown
      - {eval_time: 11m, alertname: PodspanAbsent, exp_alerts: []}

  - name: a blind agent, and one beside a runtime that is not containerd
    input_series:
      - series: podspan_source_up{job="podspan", instance="a", source="files"}
        values: 0x15
      - series: podspan_source_up{job="podspan", instance="a", source="cri"}
        values: 0x15
      - series: podspan_source_up{job="podspan", instance="b", source="cri"}
        values: 1x15
      - series: podspan_source_up{job="podspan", instance="b", source="containerd"}
        values: 0x15
    alert_rule_test:
      - {eval_time: 9m, alertname: PodspanSourceDown, exp_alerts: []}
      - eval_time: 11m
        alertname: PodspanSourceDown
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, source: cri, owner: platform}
            exp_annotations:
              summary: A podspan agent is partly blind.
              description: "The source cri is down on a. `podspan status` names the cure."
              runbook_url: docs/runbook.md#podspansourcedown
          - exp_labels: {job: podspan, instance: a, severity: warning, source: files, owner: platform}
            exp_annotations:
              summary: A podspan agent is partly blind.
              description: "The source files is down on a. `podspan status` names the cure."
              runbook_url: docs/runbook.md#podspansourcedown

  - name: one burst of lost spans, and an old one on another node
    input_series:
      - series: podspan_dropped_spans_total{job="podspan", instance="a", reason="queue_full"}
        values: 0x4 40x30
      - series: podspan_dropped_spans_total{job="podspan", instance="b", reason="refused"}
        values: 7x35
    alert_rule_test:
      - {eval_time: 4m, alertname: PodspanDroppingSpans, exp_alerts: []}
      - eval_time: 12m
        alertname: PodspanDroppingSpans
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, reason: queue_full, owner: platform}
            exp_annotations:
              summary: A podspan agent is losing spans.
              description: "Traces from a are incomplete: queue_full."
              runbook_url: docs/runbook.md#podspandroppingspans
      - {eval_time: 25m, alertname: PodspanDroppingSpans, exp_alerts: []}

  - name: a new agent has lost spans before its first scrape
    input_series:
      - series: podspan_dropped_spans_total{job="podspan", instance="a", reason="refused"}
        values: _x20 9x30
      - series: podspan_start_time_seconds{job="podspan", instance="a"}
        values: _x20 1170x30
    alert_rule_test:
      - eval_time: 27m
        alertname: PodspanDroppingSpans
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, reason: refused, owner: platform}
            exp_annotations:
              summary: A podspan agent is losing spans.
              description: "Traces from a are incomplete: refused."
              runbook_url: docs/runbook.md#podspandroppingspans
      - {eval_time: 40m, alertname: PodspanDroppingSpans, exp_alerts: []}

  - name: the collector is away for one agent, and takes spans from a busy one now and then
    input_series:
      - {series: 'podspan_export_queue_spans{job="podspan", instance="a"}', values: 30x20}
      - {series: 'podspan_export_failures_total{job="podspan", instance="a", signal="traces"}', values: 0+2x20}
      - {series: 'podspan_exported_spans_total{job="podspan", instance="a"}', values: 0x20}
      - {series: 'podspan_export_queue_spans{job="podspan", instance="b"}', values: 30x20}
      - {series: 'podspan_export_failures_total{job="podspan", instance="b", signal="traces"}', values: 0+2x20}
      - {series: 'podspan_exported_spans_total{job="podspan", instance="b"}', values: 0+90x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: PodspanExportFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: PodspanExportFailing
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, owner: platform}
            exp_annotations:
              summary: A podspan agent cannot deliver spans.
              description: "The collector takes no spans from a."
              runbook_url: docs/runbook.md#podspanexportfailing
