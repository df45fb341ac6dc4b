# Rules for podspan, scraped as the job `podspan` with each node's name as `instance`.
# docs/runbook.md has an entry for every alert.
groups:
  - name: podspan-slo
    rules:
      # The share of first startups that missed the objective, stuck pods included. NaN while no pod starts.
      - record: job:podspan_slo_misses_per_startup:ratio_rate5m
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[5m]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[5m]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate30m
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[30m]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[30m]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate1h
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[1h]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[1h]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate2h
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[2h]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[2h]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate6h
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[6h]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[6h]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate1d
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[1d]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[1d]))
      - record: job:podspan_slo_misses_per_startup:ratio_rate3d
        expr: |
          sum by (job) (rate(podspan_slo_startups_total{job="podspan", result="missed"}[3d]))
          / sum by (job) (rate(podspan_slo_startups_total{job="podspan"}[3d]))

      # Rounded, because `increase` extrapolates.
      - record: job:podspan_slo_misses:increase1h
        expr: round(sum by (job) (increase(podspan_slo_startups_total{job="podspan", result="missed"}[1h])))
      - record: job:podspan_slo_misses:increase6h
        expr: round(sum by (job) (increase(podspan_slo_startups_total{job="podspan", result="missed"}[6h])))
      - record: job:podspan_slo_misses:increase1d
        expr: round(sum by (job) (increase(podspan_slo_startups_total{job="podspan", result="missed"}[1d])))
      - record: job:podspan_slo_misses:increase3d
        expr: round(sum by (job) (increase(podspan_slo_startups_total{job="podspan", result="missed"}[3d])))

      # The target is 99% over 30 days, so the budget is 0.01. The long window shows that much of it has gone, and the
      # short one that it is still going. Five misses are needed, or one slow pod in a quiet hour would page.
      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate1h > 14.4 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate5m > 14.4 * 0.01
          and job:podspan_slo_misses:increase1h >= 5
        for: 2m
        labels: {severity: critical, window: 1h}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 1h."

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate6h > 6 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate30m > 6 * 0.01
          and job:podspan_slo_misses:increase6h >= 5
        for: 15m
        labels: {severity: critical, window: 6h}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 6h."

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate1d > 3 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate2h > 3 * 0.01
          and job:podspan_slo_misses:increase1d >= 5
        for: 1h
        labels: {severity: warning, window: 1d}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 1d."

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate3d > 1 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate6h > 1 * 0.01
          and job:podspan_slo_misses:increase3d >= 5
        for: 3h
        labels: {severity: warning, window: 3d}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 3d."

  - name: podspan-nodes
    rules:
      # Not by step: a pod that goes between an attempt and its back-off would keep resetting `for`.
      - alert: PodspanPodsStuck
        expr: sum by (job, instance) (podspan_stuck_pods{job="podspan"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods are stuck starting.
          description: "Pods past their startup deadline on {{ $labels.instance }}: {{ $value }}."

      - alert: PodspanSandboxFailing
        expr: podspan_sandbox_failing_pods{job="podspan"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node keeps failing to make pod sandboxes.
          description: "Pods with three or more failed sandboxes on {{ $labels.instance }}: {{ $value }}."

      - alert: PodspanPullBacklog
        expr: podspan_starting_pods{job="podspan", step="wait.pull_queue"} >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Image pulls are queueing on a node.
          description: "Pods waiting behind another pull on {{ $labels.instance }}: {{ $value }}."

  - name: podspan-agent
    rules:
      - alert: PodspanAbsent
        expr: absent(up{job="podspan"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus knows of no podspan agent.
          description: "No target has the job podspan, so no other podspan alert can fire."

      - alert: PodspanAgentDown
        expr: up{job="podspan"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A podspan agent does not answer.
          description: "Startups on {{ $labels.instance }} are not being counted."

      # `cri` stands for the runtime, since `containerd` is always down beside another one.
      - alert: PodspanSourceDown
        expr: podspan_source_up{job="podspan", source!="containerd"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A podspan agent is partly blind.
          description: "The source {{ $labels.source }} is down on {{ $labels.instance }}. `podspan status` names the cure."

      - alert: PodspanDroppingSpans
        expr: sum by (job, instance, reason) (increase(podspan_dropped_spans_total{job="podspan"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A podspan agent is losing spans.
          description: "Traces from {{ $labels.instance }} are incomplete: {{ $labels.reason }}."
