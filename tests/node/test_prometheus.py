"""A real Prometheus and Alertmanager beside the agent, with the project's own rules and dashboards."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
import yaml

import crowd
from harness import HERE, Agent, ClusterService, Lab, Process, Receiver, running_lab, wait_for
from images import TOOLS

ROOT = HERE.parents[1]
PROMETHEUS, ALERTMANAGER = "127.0.0.1:9090", "127.0.0.1:9093"
NODE = "lab-node"
# Debian builds Prometheus 3.5, and without its OTLP receiver.
BROUGHT = Path(os.environ.get("LAB_BINARIES", TOOLS / "brought"), "prometheus")
NEEDS_BROUGHT = {"native-latest", "pushed"}
PUSH = {
    "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://{PROMETHEUS}/api/v1/otlp/v1/metrics",
    "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "http/protobuf",
    "OTEL_METRIC_EXPORT_INTERVAL": "1000",
}
DASHBOARDS = [json.loads(file.read_text()) for file in sorted(ROOT.glob("dashboards/*.json"))]
PANELS = {panel["title"]: panel for dashboard in DASHBOARDS for panel in dashboard["panels"]}
VARIABLES = {"$job": "podspan", "$instance": ".+", "$__rate_interval": "10s", "$__range": "5m"}
# Debian's Alertmanager reads its templates from /usr/share. This shows the unpacked ones there, to that process alone.
AS_IF_INSTALLED = (
    *("unshare", "--mount", "sh", "-c"),
    'mount --bind "$(dirname "$(command -v "$0")")/../share" /usr/share && exec "$0" "$@"',
)

EVERY_STEP = """
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: NAME}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: NAME}
spec:
  resourceClaims: [{name: device, resourceClaimName: NAME}]
  volumes: [{name: scratch, emptyDir: {}}]
  containers:
    - name: app
      image: localhost:5000/NAME:ms200
      command: [sh, -c, "sleep 1.5; touch /x/up; sleep inf"]
      readinessProbe: {exec: {command: [test, -e, /x/up]}, periodSeconds: 1}
      resources: {claims: [{name: device}]}
      volumeMounts: [{name: scratch, mountPath: /x}]
"""
NO_SUCH_RUNTIME = """
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: absent}, handler: absent}
---
apiVersion: v1
kind: Pod
metadata: {name: no-runtime}
spec: {runtimeClassName: absent, containers: [{name: app, image: "localhost:5000/app:1"}]}
"""


@dataclass
class Monitored:
    lab: Lab
    receiver: Receiver
    began: float
    # classic, native, native-latest or pushed
    kind: str

    def ask(self, endpoint: str, **parameters: object) -> Any:  # noqa: ANN401
        return json.loads(self.lab.get(f"http://{PROMETHEUS}/api/v1/{endpoint}?{urlencode(parameters)}"))["data"]

    def holds(self, expr: str) -> bool:
        return bool(self.ask("query", query=expr)["result"])

    def values(self, target: dict) -> list[float]:
        """The numbers that Grafana would have to draw for a panel's query."""
        expr = interpolated(target["expr"])
        if target["instant"]:
            samples = [each["value"] for each in self.ask("query", query=expr)["result"]]
        else:
            result = self.ask("query_range", query=expr, start=self.began, end=time.time(), step=1)["result"]
            samples = [sample for each in result for sample in each.get("values", [])]
            # A heatmap draws a native histogram's buckets.
            histograms = [sample for each in result for sample in each.get("histograms", [])]
            samples += [(at, bucket[-1]) for at, histogram in histograms for bucket in histogram.get("buckets", [])]
        return [float(value) for _, value in samples if math.isfinite(float(value))]

    def exemplars(self, expr: str) -> list[dict[str, str]]:
        found = self.ask("query_exemplars", query=expr, start=self.began, end=time.time())
        return [exemplar["labels"] for each in found for exemplar in each["exemplars"]]

    def alerts(self) -> list[dict]:
        return json.loads(self.lab.get(f"http://{ALERTMANAGER}/api/v2/alerts"))


def interpolated(expr: str) -> str:
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expr)


def shortened(rules: str) -> str:
    """Each minute of a window or a `for` becomes a second."""
    minutes = {"m": 1, "h": 60, "d": 1440}
    rules = re.sub(r"time\(\) - (\d+)", lambda seconds: f"time() - {int(seconds[1]) // 60}", rules)
    return re.sub(
        r"(\[|for: |offset )(\d+)([mhd])\b", lambda time: f"{time[1]}{int(time[2]) * minutes[time[3]]}s", rules
    )


def start_monitoring(lab: Lab, folder: Path, kind: str) -> None:
    scrape = {
        "job_name": "podspan",
        "static_configs": [{"targets": ["127.0.0.1:9464"], "labels": {"instance": NODE}}],
    }
    timing: dict[str, object] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    prometheus = {
        "global": timing,
        "rule_files": ["rules.yaml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [ALERTMANAGER]}]}]},
        "scrape_configs": [
            scrape,
            {"job_name": "podspan-cluster", "static_configs": [{"targets": ["127.0.0.1:9466"]}]},
        ],
    }
    if kind == "native-latest":
        prometheus["global"] = timing | {"scrape_native_histograms": True}
    if kind == "pushed":
        del prometheus["scrape_configs"]
    alertmanager = yaml.safe_load((ROOT / "docs/runbook.md").read_text().split("```yaml\n")[1].split("```")[0])
    alertmanager["receivers"] = [{"name": name} for name in ("platform", "shop", "other-teams")]
    (folder / "rules.yaml").write_text(shortened((ROOT / "deploy/rules/podspan.rules.yaml").read_text()))

    def start(program: str, address: str, config: dict, *flags: str) -> None:
        name = Path(program).name
        file = folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump(config))
        installed = AS_IF_INSTALLED if name == program else ()
        command = [*installed, program, f"--config.file={file}", f"--web.listen-address={address}", *flags]
        process = Process(lab, command, folder / f"{name}.log")
        process.wait_until(lambda: lab.answers(f"http://{address}/-/ready"), f"{program} was ready")

    features = "exemplar-storage" + ("" if kind == "classic" else ",native-histograms,created-timestamp-zero-ingestion")
    program, *flags = (str(BROUGHT), "--web.enable-otlp-receiver") if kind in NEEDS_BROUGHT else ("prometheus",)
    start(program, PROMETHEUS, prometheus, f"--storage.tsdb.path={folder}/tsdb", f"--enable-feature={features}", *flags)
    start(
        "prometheus-alertmanager",
        ALERTMANAGER,
        alertmanager,
        f"--storage.path={folder}/am",
        "--cluster.listen-address=",
    )


@pytest.fixture(
    scope="module", params=[pytest.param("classic", marks=pytest.mark.smoke), "native", *sorted(NEEDS_BROUGHT)]
)
def node(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Monitored]:
    kind, folder = request.param, tmp_path_factory.mktemp("prometheus")
    if kind in NEEDS_BROUGHT and not BROUGHT.exists():
        pytest.skip(f"this needs Prometheus 3.12 or later with its OTLP receiver: put a build in {BROUGHT.parent}")
    with running_lab() as lab:
        receiver = Receiver(lab, folder, "grpc", 4310, "stuck")
        start_monitoring(lab, folder, kind)
        environment = receiver.environment | (PUSH if kind == "pushed" else {})
        environment["PODSPAN_NATIVE_HISTOGRAMS"] = str(kind != "classic")
        flags = ("--stuck-after", "6s", "--slo-objective", "2s", "--metric-labels", "namespace,workload")
        Agent(lab, folder, *flags, environment=environment)
        ClusterService(lab, folder, environment=environment)
        node = Monitored(lab, receiver, time.time(), kind)
        wait_for(lambda: node.holds("count(podspan_build_info) == 2"), "the first samples")
        lab.run("kubectl", "create", "namespace", "shop")

        # A step's histogram appears on first use, so only the second round shows as an increase.
        for round_number in (1, 2):
            lab.run("kubectl", "create", "-f", "-", stdin=EVERY_STEP.replace("NAME", f"full-{round_number}"))
            lab.run("kubectl", "run", f"plain-{round_number}", "--image=localhost:5000/app:1")
            ready = f'sum(podspan_startups_total{{outcome="ready"}}) == {2 * round_number}'
            wait_for(lambda: node.holds(ready), f"round {round_number}")  # noqa: B023

        lab.run("kubectl", "create", "deployment", "rolled", "--image=localhost:5000/app:1")
        lab.run("kubectl", "run", "picky", "--image=x", "--overrides", '{"spec": {"nodeSelector": {"disk": "none"}}}')
        lab.run("kubectl", "delete", "pod", "plain-1", "--now")
        lab.run("kubectl", "create", "-f", "scenarios/failures.yaml")
        lab.run("kubectl", "run", "stuck", "--image=localhost:5000/stuck:missing")
        lab.run("kubectl", "run", "flaky-cnifail1", "--image=localhost:5000/app:1")
        lab.run("kubectl", "create", "-f", "-", stdin=NO_SUCH_RUNTIME)
        failing = 'count(sum by (step) (podspan_step_failures_total{step=~"volume|sandbox|pull"}) > 0) == 3'
        wait_for(lambda: node.holds(failing), "the failures")
        wait_for(lambda: node.holds('podspan_startups_total{outcome="failed"} > 0'), "a failed startup")
        wait_for(lambda: node.holds("podspan_rollouts_total > 0"), "a rollout")
        lab.run("kubectl", "-n", "shop", "create", "deployment", "cart", "--image=localhost:5000/cart:denied")
        crowd.start(lab, crowd.plain("slow-cni2500", 6))
        yield node


def test_a_stuck_pod_reaches_alertmanager(node: Monitored) -> None:
    def stuck() -> list[dict]:
        return [alert for alert in node.alerts() if alert["labels"]["alertname"] == "PodspanPodsStuck"]

    wait_for(stuck, "the alert")
    alert = stuck()[0]
    assert (alert["labels"]["instance"], alert["status"]["state"]) == (NODE, "active")
    assert NODE in alert["annotations"]["description"]


def test_a_first_failed_pull_goes_to_its_team_and_a_slow_network_to_the_platform(node: Monitored) -> None:
    def routes() -> set[tuple[str, ...]]:
        alerts = [alert for alert in node.alerts() if alert["labels"]["alertname"] == "PodspanPodsInTrouble"]
        keys = ("namespace", "workload", "finding")
        return {(each["receivers"][0]["name"], *(each["labels"].get(key, "") for key in keys)) for each in alerts}

    expected = {("shop", "shop", "cart", "image_denied"), ("platform", "default", "", "slow_network")}
    wait_for(lambda: expected <= routes(), "both alerts")
    print(f"\n{node.kind}:", sorted(routes()))
    assert {route for route in routes() if route[1] == "shop"} < expected
    assert ("platform", "image_missing") not in {(route[0], route[3]) for route in routes()}


def test_a_histogram_is_stored_in_one_form_with_the_agents_own_figures(node: Monitored) -> None:
    name, where = "podspan_step_duration_seconds", '{step="network"}'
    assert node.holds(name + where) == (node.kind != "classic")
    assert node.holds(f"{name}_bucket{where}") == (node.kind == "classic")
    [series] = node.ask("query", query='count({job="podspan", __name__=~"podspan_.+"})')["result"]
    print(f"\n{node.kind}: {series['value'][1]} series")
    if node.kind != "classic":
        # Each of the six slow networks is in the bucket from 2.38 to 2.59 s, or if it was late in the next.
        slow = f"round(histogram_fraction(2.37, 2.83, {name}{where}) * histogram_count({name}{where})) == 6"
        wait_for(lambda: node.holds(slow), "the slow networks")


def test_the_misses_burn_the_budget_and_a_healthy_agent_raises_nothing(node: Monitored) -> None:
    # Shortened, the one-hour window fires for only two seconds after this one burst of misses.
    wait_for(lambda: any(alert["labels"].get("window") == "6h" for alert in node.alerts()), "the burn rate's page")
    quiet = "AgentDown|SourceDown|DroppingSpans|ExportFailing" + ("" if node.kind == "pushed" else "|Absent")
    assert not node.holds(f'ALERTS{{alertname=~"Podspan({quiet})", alertstate="firing"}}')
    assert node.holds('count(podspan_source_up{job="podspan", source=~"pods|cri"}) == 2')


def test_stored_exemplars_name_exported_spans(node: Monitored) -> None:
    named = {(each["trace_id"], each["span_id"]) for each in node.exemplars('{job="podspan"}')}
    assert len({trace for trace, _ in named}) >= 2

    def exported() -> set[tuple[str, str]]:
        return {(trace, span.span_id.hex()) for trace in dict(named) for _, span in node.receiver.trace(trace)}

    wait_for(lambda: named <= exported(), "the span of every exemplar", seconds=5)


@pytest.mark.parametrize("title", PANELS)
def test_every_query_returns_data(node: Monitored, title: str) -> None:
    for target in PANELS[title]["targets"]:
        if node.kind == "pushed" and "podspan_" not in target["expr"]:
            pytest.skip("only a scrape has these series")
        assert node.values(target), target["expr"]
        if target["exemplar"]:
            assert node.exemplars(interpolated(target["expr"])), target["expr"]


@pytest.mark.parametrize("step", ["Network", "Volume", "Pull", "Probes"])
def test_failures_show_in_their_own_panel(node: Monitored, step: str) -> None:
    [target] = PANELS[f"{step}: failures per minute"]["targets"]
    assert max(node.values(target)) > 0


def test_the_collectors_receiver_accepts_pushed_metrics(node: Monitored, tmp_path: Path) -> None:
    screen = tmp_path / "screen"
    show_metrics = f"""
import os, pathlib, sys, time
sys.path.insert(0, {str(HERE)!r})
from receiver import OtelTui
tui = OtelTui(4331, 4332)
time.sleep(0.5)
os.write(tui.terminal, b"\\t")
while True:
    pathlib.Path({str(screen)!r}).write_text("\\n".join(tui.screen.display))
    time.sleep(0.5)
"""
    receiver = Process(node.lab, [sys.executable, "-c", show_metrics], tmp_path / "receiver.log")
    receiver.wait_until(screen.exists, "the receiver was ready")
    push = {
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://127.0.0.1:4332/v1/metrics",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
    }
    agent = Agent(
        node.lab, tmp_path, number=2, environment=push | {"PODSPAN_NATIVE_HISTOGRAMS": str(node.kind != "classic")}
    )
    receiver.wait_until(lambda: "podspan_clock_skew_seconds" in screen.read_text(), "the metrics were shown")
    assert 'podspan_export_failures_total{signal="metrics"} 0\n' in agent.metrics("text/plain")
