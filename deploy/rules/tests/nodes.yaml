# For `promtool test rules`. Samples are a minute apart.
rule_files: [../podspan.rules.yaml]
tests:
  - name: a stuck pod that goes between a pull and its back-off
    input_series:
      - series: podspan_stuck_pods{job="podspan", instance="a", step="pull"}
        values: 0 1 0 0 1 0 0 1 0 0
      - series: podspan_stuck_pods{job="podspan", instance="a", step="wait.backoff"}
        values: 0 0 1 1 0 1 1 0 0 0
      - series: podspan_stuck_pods{job="podspan", instance="b", step="pull"}
        values: 0x9
    alert_rule_test:
      - {eval_time: 5m, alertname: PodspanPodsStuck, exp_alerts: []}
      - eval_time: 7m
        alertname: PodspanPodsStuck
        exp_alerts:
          - exp_labels: {job: podspan, instance: a, severity: warning}
            exp_annotations:
              summary: Pods are stuck starting.
              description: "Pods past their startup deadline on a: 1."
      - {eval_time: 9m, alertname: PodspanPodsStuck, exp_alerts: []}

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
          - exp_labels: {job: podspan, instance: a, severity: warning}
            exp_annotations:
              summary: A node keeps failing to make pod sandboxes.
              description: "Pods with three or more failed sandboxes on a: 2."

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
          - exp_labels: {job: podspan, instance: a, severity: warning, step: wait.pull_queue}
            exp_annotations:
              summary: Image pulls are queueing on a node.
              description: "Pods waiting behind another pull on a: 3."
