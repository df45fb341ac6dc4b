# Rules for podspan, scraped as the job `podspan` with each node's name as `instance`.
# Every alert has an `owner`, `platform` or `team`, to route it by. The chart sets the budget and the runbook's URL.
groups:
  - name: podspan-slo
    rules:
      # Startups by result. `increase` leaves out what a new agent had counted before its first scrape, as on a new node,
      # so that is added.
      - record: job_result:podspan_slo_startups:increase5m
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[5m])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[5m]) unless podspan_slo_startups_total{job="podspan"} offset 5m)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 300,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase30m
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[30m])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[30m]) unless podspan_slo_startups_total{job="podspan"} offset 30m)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 1800,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase1h
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[1h])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[1h]) unless podspan_slo_startups_total{job="podspan"} offset 1h)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 3600,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase2h
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[2h])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[2h]) unless podspan_slo_startups_total{job="podspan"} offset 2h)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 7200,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase6h
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[6h])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[6h]) unless podspan_slo_startups_total{job="podspan"} offset 6h)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 21600,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase1d
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[1d])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[1d]) unless podspan_slo_startups_total{job="podspan"} offset 1d)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 86400,
              "first", "true", "", ""
            )
          )
      - record: job_result:podspan_slo_startups:increase3d
        expr: |
          sum by (job, result) (
            increase(podspan_slo_startups_total{job="podspan"}[3d])
            or label_replace(
              (min_over_time(podspan_slo_startups_total{job="podspan"}[3d]) unless podspan_slo_startups_total{job="podspan"} offset 3d)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 259200,
              "first", "true", "", ""
            )
          )

      # The share of first startups that missed the objective, stuck pods included. NaN while no pod starts.
      - record: job:podspan_slo_misses_per_startup:ratio_rate5m
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase5m{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase5m)
      - record: job:podspan_slo_misses_per_startup:ratio_rate30m
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase30m{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase30m)
      - record: job:podspan_slo_misses_per_startup:ratio_rate1h
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase1h{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase1h)
      - record: job:podspan_slo_misses_per_startup:ratio_rate2h
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase2h{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase2h)
      - record: job:podspan_slo_misses_per_startup:ratio_rate6h
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase6h{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase6h)
      - record: job:podspan_slo_misses_per_startup:ratio_rate1d
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase1d{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase1d)
      - record: job:podspan_slo_misses_per_startup:ratio_rate3d
        expr: |
          sum by (job) (job_result:podspan_slo_startups:increase3d{result="missed"})
          / sum by (job) (job_result:podspan_slo_startups:increase3d)

      # Rounded, because `increase` extrapolates.
      - record: job:podspan_slo_misses:increase1h
        expr: round(sum by (job) (job_result:podspan_slo_startups:increase1h{result="missed"}))
      - record: job:podspan_slo_misses:increase6h
        expr: round(sum by (job) (job_result:podspan_slo_startups:increase6h{result="missed"}))
      - record: job:podspan_slo_misses:increase1d
        expr: round(sum by (job) (job_result:podspan_slo_startups:increase1d{result="missed"}))
      - record: job:podspan_slo_misses:increase3d
        expr: round(sum by (job) (job_result:podspan_slo_startups:increase3d{result="missed"}))

      # The target is 99% over 30 days, so the budget is 0.01. The long window shows that much of it has gone, and the
      # short one that it is still going. Five misses are needed, or one slow pod in a quiet hour would page.
      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate1h > 14.4 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate5m > 14.4 * 0.01
          and job:podspan_slo_misses:increase1h >= 5
        for: 2m
        labels: {severity: critical, window: 1h, owner: platform}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 1h."
          runbook_url: docs/runbook.md#podspanerrorbudgetburn

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate6h > 6 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate30m > 6 * 0.01
          and job:podspan_slo_misses:increase6h >= 5
        for: 15m
        labels: {severity: critical, window: 6h, owner: platform}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 6h."
          runbook_url: docs/runbook.md#podspanerrorbudgetburn

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate1d > 3 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate2h > 3 * 0.01
          and job:podspan_slo_misses:increase1d >= 5
        for: 1h
        labels: {severity: warning, window: 1d, owner: platform}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 1d."
          runbook_url: docs/runbook.md#podspanerrorbudgetburn

      - alert: PodspanErrorBudgetBurn
        expr: |
          job:podspan_slo_misses_per_startup:ratio_rate3d > 1 * 0.01
          and job:podspan_slo_misses_per_startup:ratio_rate6h > 1 * 0.01
          and job:podspan_slo_misses:increase3d >= 5
        for: 3h
        labels: {severity: warning, window: 3d, owner: platform}
        annotations:
          summary: Too many pods start late or not at all.
          description: "{{ $value | humanizePercentage }} of startups missed the objective in the last 3d."
          runbook_url: docs/runbook.md#podspanerrorbudgetburn

  - name: podspan-nodes
    rules:
      - alert: PodspanPodsInTrouble
        expr: sum by (job, namespace, workload, finding, owner) (podspan_troubled_pods{job="podspan"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Pods are failing to start, or start late.
          description: "Pods in {{ $labels.namespace }} with {{ $labels.finding }}: {{ $value }}."
          runbook_url: docs/runbook.md#podspanpodsintrouble

      - alert: PodspanPodsStuck
        expr: |
          sum by (job, instance, namespace, workload, finding, owner) (podspan_troubled_pods{job="podspan", stuck="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods are stuck starting.
          description: "Pods past their startup deadline on {{ $labels.instance }}: {{ $value }}."
          runbook_url: docs/runbook.md#podspanpodsstuck

      - alert: PodspanSandboxFailing
        expr: podspan_sandbox_failing_pods{job="podspan"} > 0
        for: 5m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A node keeps failing to make pod sandboxes.
          description: "Pods with three or more failed sandboxes on {{ $labels.instance }}: {{ $value }}."
          runbook_url: docs/runbook.md#podspansandboxfailing

      - alert: PodspanPullBacklog
        expr: podspan_starting_pods{job="podspan", step="wait.pull_queue"} >= 3
        for: 10m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: Image pulls are queueing on a node.
          description: "Pods waiting behind another pull on {{ $labels.instance }}: {{ $value }}."
          runbook_url: docs/runbook.md#podspanpullbacklog

  - name: podspan-agent
    rules:
      - alert: PodspanAbsent
        expr: absent(up{job="podspan"})
        for: 10m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: Prometheus knows of no podspan agent.
          description: "No target has the job podspan, so no other podspan alert can fire."
          runbook_url: docs/runbook.md#podspanabsent

      - alert: PodspanAgentDown
        expr: up{job="podspan"} == 0
        for: 10m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A podspan agent does not answer.
          description: "Startups on {{ $labels.instance }} are not being counted."
          runbook_url: docs/runbook.md#podspanagentdown

      # `cri` stands for the runtime, since `containerd` is always down beside another one.
      - alert: PodspanSourceDown
        expr: podspan_source_up{job="podspan", source!="containerd"} == 0
        for: 10m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A podspan agent is partly blind.
          description: "The source {{ $labels.source }} is down on {{ $labels.instance }}. `podspan status` names the cure."
          runbook_url: docs/runbook.md#podspansourcedown

      - alert: PodspanDroppingSpans
        expr: |
          sum by (job, instance, reason) (
            increase(podspan_dropped_spans_total{job="podspan"}[15m])
            or label_replace(
              (min_over_time(podspan_dropped_spans_total{job="podspan"}[15m]) unless podspan_dropped_spans_total{job="podspan"} offset 15m)
              and on (job, instance) podspan_start_time_seconds{job="podspan"} > time() - 900,
              "first", "true", "", ""
            )
          ) > 0
        for: 5m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A podspan agent is losing spans.
          description: "Traces from {{ $labels.instance }} are incomplete: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#podspandroppingspans

      # A collector that is away loses nothing until the queue is full, which on a quiet node takes hours.
      - alert: PodspanExportFailing
        expr: |
          min_over_time(podspan_export_queue_spans{job="podspan"}[10m]) > 0
          and on (job, instance) increase(podspan_export_failures_total{job="podspan", signal="traces"}[10m]) > 0
          unless on (job, instance) increase(podspan_exported_spans_total{job="podspan"}[10m]) > 0
        for: 5m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: A podspan agent cannot deliver spans.
          description: "The collector takes no spans from {{ $labels.instance }}."
          runbook_url: docs/runbook.md#podspanexportfailing
