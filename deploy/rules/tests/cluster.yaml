# For `promtool test rules`. Samples are a minute apart.
rule_files: [../cluster.rules.yaml]
tests:
  - name: one pod fits nowhere and one is gated, and two replicas both say so
    input_series:
      - series: podspan_oldest_unscheduled_pod_age_seconds{job="podspan-cluster", instance="a", reason="taint"}
        values: 0+60x20
      - series: podspan_oldest_unscheduled_pod_age_seconds{job="podspan-cluster", instance="b", reason="taint"}
        values: 0+60x20
      - series: podspan_oldest_unscheduled_pod_age_seconds{job="podspan-cluster", instance="a", reason="gated"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 15m, alertname: PodspanPodsUnscheduled, exp_alerts: []}
      - eval_time: 18m
        alertname: PodspanPodsUnscheduled
        exp_alerts:
          - exp_labels: {job: podspan-cluster, reason: taint, severity: warning}
            exp_annotations:
              summary: Pods have not been given a node.
              description: "A pod has had no node for 18m 0s: taint."

  - name: a rollout is stuck, and then the workloads cannot be read
    input_series:
      - series: podspan_stuck_rollouts{job="podspan-cluster", instance="a", kind="Deployment"}
        values: 0 1x5 0x20
      - series: podspan_cluster_leader{job="podspan-cluster", instance="a"}
        values: 1x26
      - series: podspan_source_up{job="podspan-cluster", instance="a", source="workloads"}
        values: 1x11 0x14
    alert_rule_test:
      - eval_time: 4m
        alertname: PodspanRolloutStuck
        exp_alerts:
          - exp_labels: {job: podspan-cluster, kind: Deployment, severity: warning}
            exp_annotations:
              summary: A rollout has stopped moving.
              description: "Stuck rollouts of a Deployment: 1."
      - {eval_time: 10m, alertname: PodspanRolloutStuck, exp_alerts: []}
      - {eval_time: 20m, alertname: PodspanClusterBlind, exp_alerts: []}
      - eval_time: 24m
        alertname: PodspanClusterBlind
        exp_alerts:
          - exp_labels: {job: podspan-cluster, severity: warning}
            exp_annotations:
              summary: podspan cluster is away, or cannot see pods or workloads.
              description: "Rollouts and pods with no node are not being counted."
