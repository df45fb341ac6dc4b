# For `promtool test rules`. Samples are a minute apart.
rule_files: [../unscheduled.rules.yaml]
tests:
  - name: one pod never gets a node, and one waits for a new one
    input_series:
      - series: kube_pod_status_scheduled{namespace="shop", pod="huge", condition="false"}
        values: 1x20
      - series: kube_pod_status_scheduled{namespace="shop", pod="web", condition="false"}
        values: 1x5 0x14
      - series: kube_pod_status_scheduled{namespace="shop", pod="web", condition="true"}
        values: 0x5 1x14
    alert_rule_test:
      - {eval_time: 14m, alertname: PodspanPodNeverScheduled, exp_alerts: []}
      - eval_time: 16m
        alertname: PodspanPodNeverScheduled
        exp_alerts:
          - exp_labels: {namespace: shop, pod: huge, severity: warning, owner: platform}
            exp_annotations:
              summary: A pod has not been given a node.
              description: "shop/huge is unscheduled."
              runbook_url: docs/runbook.md#podspanpodneverscheduled
