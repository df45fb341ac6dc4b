# Rules for `podspan cluster`, scraped as the job `podspan-cluster`. docs/runbook.md has an entry for every alert.
# They take the largest of its replicas, so that none counts twice while one takes over from another.
groups:
  - name: podspan-cluster
    rules:
      # A gate is there to hold a pod, as a batch queue does for hours.
      - alert: PodspanPodsUnscheduled
        expr: max by (job, reason) (podspan_oldest_unscheduled_pod_age_seconds{job="podspan-cluster", reason!="gated"}) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Pods have not been given a node.
          description: "A pod has had no node for {{ $value | humanizeDuration }}: {{ $labels.reason }}."

      - alert: PodspanRolloutStuck
        expr: max by (job, kind) (podspan_stuck_rollouts{job="podspan-cluster"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A rollout has stopped moving.
          description: "Stuck rollouts of a {{ $labels.kind }}: {{ $value }}."

      - alert: PodspanClusterBlind
        expr: |
          absent(podspan_cluster_leader{job="podspan-cluster"} == 1)
          or min by (job) (podspan_source_up{job="podspan-cluster", source=~"pods|workloads"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podspan cluster is away, or cannot see pods or workloads.
          description: "Rollouts and pods with no node are not being counted."
