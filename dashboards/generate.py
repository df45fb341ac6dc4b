#!/usr/bin/env python3
"""Writes the dashboards beside this file. A test fails if they differ from what it would write."""

import json
from pathlib import Path

from panels import NONE_IS_GOOD, Json, Query, dashboard, graph, heatmap, ranking, stat, thresholds

# The same target as in deploy/rules/podspan.rules.yaml. The chart replaces it in both.
ERROR_BUDGET = 0.01
OFFICIAL_OBJECTIVE_SECONDS = 5
RANGE = "$__range"
READY, OFFICIAL = "podspan_startup_duration_seconds", "podspan_startup_sli_duration_seconds"
SLO, CRITICAL_PATH = "podspan_slo_startups_total", "podspan_critical_path_seconds_total"
OPEN_A_TRACE = "Each dot is an exemplar: click it to open that startup's trace."
NEEDS_LABELS = "Needs `--metric-labels namespace,workload`."
NEEDS_CLUSTER = "Needs `podspan cluster`, scraped as the job `podspan-cluster`. It covers every node."
NEEDS_EXPORT = "Empty unless traces are sent over OTLP."


def series(metric: str, where: str = "") -> str:
    # `podspan cluster` is scraped as a job of its own, and its series belong to no node.
    of_cluster = metric.startswith(("podspan_rollout", "podspan_unscheduled"))
    scope = 'job="podspan-cluster"' if of_cluster else 'job=~"$job", instance=~"$instance"'
    return metric + "{" + scope + (where and f", {where}") + "}"


def total(expr: str, by: str = "") -> str:
    return f"sum by ({by}) ({expr})" if by else f"sum({expr})"


def rate(metric: str, where: str = "", by: str = "") -> str:
    return total(f"rate({series(metric, where)}[$__rate_interval])", by)


def per_minute(metric: str, where: str = "", by: str = "") -> str:
    return f"60 * {rate(metric, where, by)}"


def increase(metric: str, where: str = "", by: str = "", over: str = "$__rate_interval") -> str:
    return total(f"increase({series(metric, where)}[{over}])", by)


def share(metric: str, where: str, over: str) -> str:
    return f"{increase(metric, where, over=over)} / {increase(metric, over=over)}"


def quantile(fraction: float, native: str, classic: str) -> str:
    """Prometheus holds a histogram in one form or the other."""
    return f"histogram_quantile({fraction}, {native}) or histogram_quantile({fraction}, {classic})"


def percentiles(histogram: str, where: str = "") -> list[Query]:
    forms = rate(histogram, where), rate(f"{histogram}_bucket", where, by="le")
    return [Query(quantile(p / 100, *forms), f"p{p}", exemplars=p == 99) for p in (99, 90, 50)]


def slowest(by: str, where: str = "") -> str:
    forms = increase(READY, where, by, RANGE), increase(f"{READY}_bucket", where, f"{by}, le", RANGE)
    # The comparison drops the NaN of whatever started no pod.
    return f"sort_desc(topk(10, ({quantile(0.9, *forms)}) > 0))"


def by_step(metric: str) -> Query:
    return Query(f"{total(series(metric), 'step')} > 0", "{{step}}")


def rollout_row() -> list[Json]:
    ended = rate("podspan_rollouts_total")
    return [
        graph(
            "Time to roll out",
            f"From the change to a workload until it was rolled out. {NEEDS_CLUSTER}",
            "s",
            *percentiles("podspan_rollout_duration_seconds"),
        ),
        graph(
            "Where rollout time goes",
            f"Each step's time on the critical path of the mean rollout. {NEEDS_CLUSTER}",
            "s",
            Query(
                f"({rate('podspan_rollout_critical_path_seconds_total', by='step')} > 0) / scalar({ended})", "{{step}}"
            ),
            stacked=True,
        ),
        graph(
            "Pods with no node",
            f"By the reason for which no node fits them. {NEEDS_CLUSTER}",
            "short",
            Query(f"max by (reason) ({series('podspan_unscheduled_pods')}) > 0", "{{reason}}"),
            stacked=True,
        ),
        graph(
            "Time to stop a pod",
            "From its deletion until the kubelet let it go. A line at the grace period means that SIGTERM is ignored.",
            "s",
            *percentiles("podspan_termination_duration_seconds"),
        ),
    ]


def fleet() -> Json:
    on_target = thresholds("red", (1 - ERROR_BUDGET, "green"))
    # Prometheus 3 stores the edge as 5.0, and earlier versions as it was scraped.
    within = increase(f"{OFFICIAL}_bucket", f'le=~"{OFFICIAL_OBJECTIVE_SECONDS}(.0)?"', over=RANGE)
    native_within = f"histogram_fraction(0, {OFFICIAL_OBJECTIVE_SECONDS}, {increase(OFFICIAL, over=RANGE)})"
    missed = share(SLO, 'result="missed"', "30d")
    unready = increase(
        "podspan_startups_total", 'workload!="", outcome=~"failed|deleted"', "namespace, workload", RANGE
    )
    objective = f"max({series('podspan_slo_objective_seconds')})"
    return dashboard(
        "fleet",
        "How long pods take to start, against the objectives, and where the time goes.",
        [
            stat(
                "Ready within the objective",
                "The share of first startups in the time range in which the platform took at most `--slo-objective`.",
                "percentunit",
                Query(share(SLO, 'result="met"', RANGE)),
                on_target,
            ),
            stat(
                "Official SLI within 5 s",
                "The share of stateless pods in the time range that met Kubernetes' own objective.",
                "percentunit",
                Query(f"{native_within} or {within} / {increase(f'{OFFICIAL}_count', over=RANGE)}"),
                on_target,
            ),
            stat(
                "Error budget left",
                "Of the startups that may miss the objective in 30 days. Negative once it is overspent.",
                "percentunit",
                Query(f"1 - {missed} / {ERROR_BUDGET}"),
                thresholds("red", (0, "orange"), (0.25, "green")),
            ),
            stat(
                "Stuck now",
                "Pods that are still starting after `--stuck-after`.",
                "short",
                Query(f"{total(series('podspan_stuck_pods'))} or 0 * group({series('podspan_build_info')})"),
                NONE_IS_GOOD,
            ),
        ],
        [
            graph(
                "Time to first Ready",
                f"From creation to Ready, for every pod that got there. {OPEN_A_TRACE}",
                "s",
                *percentiles(READY),
                Query(objective, "objective", objective=True),
            ),
            graph(
                "Official startup SLI",
                f"Until a stateless pod's containers run, less scheduling, pulls and init containers. {OPEN_A_TRACE}",
                "s",
                *percentiles(OFFICIAL),
                Query(
                    f"{OFFICIAL_OBJECTIVE_SECONDS} * group({series('podspan_build_info')})", "objective", objective=True
                ),
            ),
        ],
        [
            graph(
                "Where startup time goes",
                "Each step's time on the critical path of the mean startup. The stack is that startup's length.",
                "s",
                Query(
                    f"({rate(CRITICAL_PATH, by='step')} > 0)"
                    f" / scalar({rate('podspan_startups_total')} + {rate('podspan_restarts_total')})",
                    "{{step}}",
                ),
                stacked=True,
            )
        ],
        [
            graph(
                "Outcomes per minute",
                "First startups, by how they ended. `completed` pods finished without ever being Ready.",
                "short",
                Query(per_minute("podspan_startups_total", by="outcome"), "{{outcome}}"),
                stacked=True,
            ),
            graph(
                "Starting pods by step",
                "Pods under way, by the step that holds them up.",
                "short",
                by_step("podspan_starting_pods"),
                stacked=True,
            ),
            graph(
                "Stuck pods by step",
                "Pods past `--stuck-after`, by the step that holds them up. Empty while there are none.",
                "short",
                by_step("podspan_stuck_pods"),
                stacked=True,
            ),
        ],
        [
            ranking(
                "Slowest nodes",
                "The 90th percentile of the time to first Ready over the time range.",
                "s",
                Query(slowest("instance"), "{{instance}}"),
            ),
            ranking(
                "Slowest workloads",
                f"The 90th percentile of the time to first Ready over the time range. {NEEDS_LABELS}",
                "s",
                Query(slowest("namespace, workload", 'workload!=""'), "{{namespace}}/{{workload}}"),
            ),
            ranking(
                "Workloads that did not start",
                f"Pods that failed or were deleted before they were Ready, over the time range. {NEEDS_LABELS}",
                "short",
                Query(f"sort_desc(topk(10, round({unready}) > 0))", "{{namespace}}/{{workload}}"),
            ),
        ],
        rollout_row(),
    )


def step_row(name: str, covers: str, kinds: str, failures: str = "") -> list[Json]:
    histogram, where = "podspan_step_duration_seconds", f'step=~"{kinds}"'
    return [
        heatmap(
            f"{name}: durations",
            f"{covers} Only steps that ended well. {OPEN_A_TRACE}",
            f"{increase(histogram, where)} or {increase(f'{histogram}_bucket', where, by='le')}",
        ),
        graph(f"{name}: percentiles", f"{covers} {OPEN_A_TRACE}", "s", *percentiles(histogram, where)),
        graph(
            f"{name}: failures per minute",
            "Failed attempts by reason, those that a retry mended included.",
            "short",
            Query(per_minute("podspan_step_failures_total", failures or where, by="reason"), "{{reason}}"),
            stacked=True,
        ),
    ]


def steps() -> Json:
    # A network's failure fails the sandbox's attempt, and is counted there.
    network_reasons = '"network_.+|no_addresses"'
    return dashboard(
        "steps",
        "How long each part of a startup takes, and why it fails.",
        step_row(
            "Sandbox", "RunPodSandbox, networks included.", "sandbox", f'step="sandbox", reason!~{network_reasons}'
        ),
        step_row("Network", "One network's CNI plugins.", "network", f'step="sandbox", reason=~{network_reasons}'),
        step_row("Volume", "One volume's attach, mount and change of ownership.", "volume"),
        step_row("DRA", "Preparing one claim's devices.", "dra"),
        step_row("Pull", "One image's pull, without its time in the queue.", "pull"),
        step_row(
            "Probes",
            "From a container's start until its startup or readiness probe passes.",
            "startup_probe|readiness_probe",
            'step=~"startup_probe|readiness_probe|probe.attempt"',
        ),
    )


def agent() -> Json:
    sources, explained = series("podspan_source_up"), 'step!="wait.unexplained"'
    return dashboard(
        "agent",
        "Whether podspan itself can see, and whether what it sees gets out.",
        [
            stat("Agents up", "Agents that answered their last scrape.", "short", Query(total(series("up")))),
            stat(
                "Agents down",
                "Agents that did not answer their last scrape. Their nodes' startups are not counted.",
                "short",
                Query(total(f"1 - {series('up')}")),
                NONE_IS_GOOD,
            ),
            stat(
                "Unexplained time",
                "The share of the critical path in the time range that no source accounted for.",
                "percentunit",
                Query(f"1 - {share(CRITICAL_PATH, explained, RANGE)}"),
                thresholds("green", (0.05, "orange")),
            ),
            stat(
                "Clock skew",
                "The furthest that the API server's clock was seen ahead of a node's, in that node's latest startup.",
                "s",
                Query(f"max({series('podspan_clock_skew_seconds')})"),
                thresholds("green", (1, "orange")),
            ),
        ],
        [
            graph(
                "Nodes with a source down",
                "Without `pods` an agent sees nothing. Without another source its timelines are coarser.",
                "short",
                Query(total(f"1 - {sources}", "source"), "{{source}}"),
            ),
            graph(
                "Versions",
                "Agents by version.",
                "short",
                Query(total(series("podspan_build_info"), "version"), "{{version}}"),
                stacked=True,
            ),
            graph(
                "Series per node",
                "The most series that one agent served. `--max-label-values` bounds it.",
                "short",
                Query(f"max({series('scrape_samples_scraped')})", "largest"),
            ),
        ],
        [
            graph(
                "Spans per minute",
                f"Spans that the receiver accepted, and those that were lost, by reason. {NEEDS_EXPORT}",
                "short",
                Query(per_minute("podspan_exported_spans_total"), "exported"),
                Query(per_minute("podspan_dropped_spans_total", by="reason"), "dropped: {{reason}}"),
            ),
            graph(
                "Failed exports per minute",
                f"Requests that failed in whole or in part, retries included. {NEEDS_EXPORT}",
                "short",
                Query(per_minute("podspan_export_failures_total", by="signal"), "{{signal}}"),
            ),
            graph(
                "Fullest export queues",
                f"Spans are dropped once a queue reaches `--trace-queue-bytes`, 4 MiB by default. {NEEDS_EXPORT}",
                "bytes",
                Query(f"topk(5, {series('podspan_export_queue_bytes')})", "{{instance}}"),
            ),
        ],
    )


def files() -> dict[str, str]:
    return {f"{build.__name__}.json": json.dumps(build(), indent=2) + "\n" for build in (fleet, steps, agent)}


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
