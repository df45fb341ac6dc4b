# Rules for `podspan cluster`, scraped as the job `podspan-cluster`.
# They take the largest of its replicas, so that none counts twice while one takes over from another.
groups:
  - name: podspan-cluster
    rules:
      - alert: PodspanPodsUnscheduled
        expr: max by (job, namespace, workload, finding, owner) (podspan_troubled_pods{job="podspan-cluster"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods have not been given a node.
          description: "Pods in {{ $labels.namespace }} that have no node: {{ $value }}."
          runbook_url: docs/runbook.md#podspanpodsunscheduled

      - alert: PodspanRolloutStuck
        expr: max by (job, namespace, workload, finding, owner) (podspan_troubled_rollouts{job="podspan-cluster"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A rollout has stopped moving.
          description: "The rollout of {{ $labels.namespace }}/{{ $labels.workload }} is stuck: {{ $labels.finding }}."
          runbook_url: docs/runbook.md#podspanrolloutstuck

      - alert: PodspanClusterBlind
        expr: |
          absent(podspan_cluster_leader{job="podspan-cluster"} == 1)
          or min by (job) (podspan_source_up{job="podspan-cluster", source=~"pods|workloads"}) == 0
        for: 10m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: podspan cluster is away, or cannot see pods or workloads.
          description: "Rollouts and pods with no node are not being counted."
          runbook_url: docs/runbook.md#podspanclusterblind
