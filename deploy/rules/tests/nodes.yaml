# For `promtool test rules`. Samples are a minute apart.
rule_files: [../podspan.rules.yaml]
tests:
  - name: a first-ever failed pull that gets stuck, and one that a retry mends
    input_series:
      - series: podspan_troubled_pods{job="podspan", instance="a", namespace="shop", workload="web", finding="image_missing", owner="team", stuck="false"}
        values: _ 1x4 stale
      - series: podspan_troubled_pods{job="podspan", instance="a", namespace="shop", workload="web", finding="image_missing", owner="team", stuck="true"}
        values: _x6 1x6 stale
      - series: podspan_troubled_pods{job="podspan", instance="b", namespace="blog", finding="image_denied", owner="team", stuck="false"}
        values: _ _ 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: PodspanPodsInTrouble, exp_alerts: []}
      - eval_time: 6m
        alertname: PodspanPodsInTrouble
        exp_alerts:
          - exp_labels: {job: podspan, namespace: shop, workload: web, finding: image_missing, owner: team, severity: warning}
            exp_annotations:
              summary: Pods are failing to start, or start late.
              description: "Pods in shop with image_missing: 1."
              runbook_url: docs/runbook.md#podspanpodsintrouble
      - {eval_time: 10m, alertname: PodspanPodsStuck, exp_alerts: []}
      - eval_time: 12m
        alertname: PodspanPodsStuck
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, namespace: shop, workload: web, finding: image_missing, owner: team, severity: warning}
            exp_annotations:
              summary: Pods are stuck starting.
              description: "Pods past their startup deadline on a: 1."
              runbook_url: docs/runbook.md#podspanpodsstuck
      - {eval_time: 14m, alertname: PodspanPodsStuck, exp_alerts: []}

  - name: sandboxes fail for long on one node and briefly on another
    input_series:
      - series: podspan_sandbox_failing_pods{job="podspan", instance="a"}
        values: 2x10
      - series: podspan_sandbox_failing_pods{job="podspan", instance="b"}
        values: 0 0 0 0 1 1 1 0
    alert_rule_test:
      - {eval_time: 4m, alertname: PodspanSandboxFailing, exp_alerts: []}
      - eval_time: 6m
        alertname: PodspanSandboxFailing
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, owner: platform}
            exp_annotations:
              summary: A node keeps failing to make pod sandboxes.
              description: "Pods with three or more failed sandboxes on a: 2."
              runbook_url: docs/runbook.md#podspansandboxfailing

  - name: a lasting queue, a short one, and many pods that are pulling
    input_series:
      - series: podspan_starting_pods{job="podspan", instance="a", step="wait.pull_queue"}
        values: 3x15
      - series: podspan_starting_pods{job="podspan", instance="b", step="wait.pull_queue"}
        values: 2x15
      - series: podspan_starting_pods{job="podspan", instance="b", step="pull"}
        values: 9x15
    alert_rule_test:
      - {eval_time: 9m, alertname: PodspanPullBacklog, exp_alerts: []}
      - eval_time: 11m
        alertname: PodspanPullBacklog
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning, step: wait.pull_queue, owner: platform}
            exp_annotations:
              summary: Image pulls are queueing on a node.
              description: "Pods waiting behind another pull on a: 3."
              runbook_url: docs/runbook.md#podspanpullbacklog
