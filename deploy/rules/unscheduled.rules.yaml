# Optional, and needs kube-state-metrics. A node agent never sees a pod that is bound to no node.
groups:
  - name: podspan-unscheduled
    rules:
      - alert: PodspanPodNeverScheduled
        expr: max by (namespace, pod) (kube_pod_status_scheduled{condition="false"}) == 1
        for: 15m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A pod has not been given a node.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} is unscheduled."
          runbook_url: docs/runbook.md#podspanpodneverscheduled
