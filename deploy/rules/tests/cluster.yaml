# For `promtool test rules`. Samples are a minute apart.
rule_files: [../cluster.rules.yaml]
tests:
  - name: one pod fits nowhere, and two replicas both say so
    input_series:
      - series: podspan_troubled_pods{job="podspan-cluster", instance="a", namespace="shop", finding="unschedulable", owner="team", stuck="true"}
        values: _x6 1x14
      - series: podspan_troubled_pods{job="podspan-cluster", instance="b", namespace="shop", finding="unschedulable", owner="team", stuck="true"}
        values: _x6 1x14
    alert_rule_test:
      - {eval_time: 15m, alertname: PodspanPodsUnscheduled, exp_alerts: []}
      - eval_time: 18m
        alertname: PodspanPodsUnscheduled
        exp_alerts:
          - exp_labels: {job: podspan-cluster, namespace: shop, finding: unschedulable, owner: team, severity: warning}
            exp_annotations:
              summary: Pods have not been given a node.
              description: "Pods in shop that have no node: 1."
              runbook_url: docs/runbook.md#podspanpodsunscheduled

  - name: a rollout is stuck, and then the workloads cannot be read
    input_series:
      - series: podspan_troubled_rollouts{job="podspan-cluster", instance="a", namespace="shop", workload="web", finding="create_refused", owner="team", stuck="true"}
        values: _ 1x5 stale
      - series: podspan_cluster_leader{job="podspan-cluster", instance="a"}
        values: 1x26
      - series: podspan_source_up{job="podspan-cluster", instance="a", source="workloads"}
        values: 1x11 0x14
    alert_rule_test:
      - eval_time: 4m
        alertname: PodspanRolloutStuck
        exp_alerts:
          - exp_labels: {job: podspan-cluster, namespace: shop, workload: web, finding: create_refused, owner: team, severity: warning}
            exp_annotations:
              summary: A rollout has stopped moving.
              description: "The rollout of shop/web is stuck: create_refused."
              runbook_url: docs/runbook.md#podspanrolloutstuck
      - {eval_time: 10m, alertname: PodspanRolloutStuck, exp_alerts: []}
      - {eval_time: 20m, alertname: PodspanClusterBlind, exp_alerts: []}
      - eval_time: 24m
        alertname: PodspanClusterBlind
        exp_alerts:
          - exp_labels: {job: podspan-cluster, severity: warning, owner: platform}
            exp_annotations:
              summary: podspan cluster is away, or cannot see pods or workloads.
              description: "Rollouts and pods with no node are not being counted."
              runbook_url: docs/runbook.md#podspanclusterblind
