"""A real Prometheus and Alertmanager beside the agent, with the project's own rules and dashboards."""

import json
import math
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

from harness import HERE, Agent, ClusterService, Lab, Process, Receiver, running_lab, wait_for

pytestmark = pytest.mark.smoke

ROOT = HERE.parents[1]
PROMETHEUS, ALERTMANAGER = "127.0.0.1:9090", "127.0.0.1:9093"
NODE = "lab-node"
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


@dataclass
class Monitored:
    lab: Lab
    receiver: Receiver
    began: float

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
            samples = [sample for each in result for sample in each["values"]]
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
    return re.sub(r"(\[|for: )(\d+)([mhd])\b", lambda time: f"{time[1]}{int(time[2]) * minutes[time[3]]}s", rules)


def start_monitoring(lab: Lab, folder: Path, agent: Agent) -> None:
    scrape = {
        "job_name": "podspan",
        "static_configs": [{"targets": [agent.metrics_address], "labels": {"instance": NODE}}],
    }
    prometheus = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [ALERTMANAGER]}]}]},
        "scrape_configs": [
            scrape,
            {"job_name": "podspan-cluster", "static_configs": [{"targets": ["127.0.0.1:9466"]}]},
        ],
    }
    alertmanager = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    (folder / "rules.yaml").write_text(shortened((ROOT / "deploy/rules/podspan.rules.yaml").read_text()))

    def start(program: str, address: str, config: dict, *flags: str) -> None:
        file = folder / f"{program}.yaml"
        file.write_text(yaml.safe_dump(config))
        command = [*AS_IF_INSTALLED, program, f"--config.file={file}", f"--web.listen-address={address}", *flags]
        process = Process(lab, command, folder / f"{program}.log")
        process.wait_until(lambda: lab.answers(f"http://{address}/-/ready"), f"{program} was ready")

    start(
        "prometheus", PROMETHEUS, prometheus, f"--storage.tsdb.path={folder}/tsdb", "--enable-feature=exemplar-storage"
    )
    start(
        "prometheus-alertmanager",
        ALERTMANAGER,
        alertmanager,
        f"--storage.path={folder}/am",
        "--cluster.listen-address=",
    )


@pytest.fixture(scope="module")
def node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Monitored]:
    folder = tmp_path_factory.mktemp("prometheus")
    with running_lab() as lab:
        receiver = Receiver(lab, folder, "grpc", 4310, "stuck")
        flags = ("--stuck-after", "3s", "--metric-labels", "namespace,workload")
        agent = Agent(lab, folder, *flags, environment=receiver.environment)
        ClusterService(lab, folder, environment=receiver.environment)
        start_monitoring(lab, folder, agent)
        node = Monitored(lab, receiver, time.time())
        wait_for(lambda: node.holds("sum(up) == 2"), "the first scrape")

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
        failing = 'count(sum by (step) (podspan_step_failures_total{step=~"volume|sandbox|pull"}) > 0) == 3'
        wait_for(lambda: node.holds(failing), "the failures")
        wait_for(lambda: node.holds('podspan_startups_total{outcome="failed"} > 0'), "a failed startup")
        wait_for(lambda: node.holds("podspan_rollouts_total > 0"), "a rollout")
        yield node


def test_a_stuck_pod_reaches_alertmanager(node: Monitored) -> None:
    def stuck() -> list[dict]:
        return [alert for alert in node.alerts() if alert["labels"]["alertname"] == "PodspanPodsStuck"]

    wait_for(stuck, "the alert")
    [alert] = stuck()
    assert (alert["labels"]["instance"], alert["status"]["state"]) == (NODE, "active")
    assert NODE in alert["annotations"]["description"]


def test_the_misses_burn_the_budget_and_a_healthy_agent_raises_nothing(node: Monitored) -> None:
    # Shortened, the one-hour window fires for only two seconds after this one burst of misses.
    wait_for(lambda: any(alert["labels"].get("window") == "6h" for alert in node.alerts()), "the burn rate's page")
    assert not node.holds(
        'ALERTS{alertname=~"Podspan(Absent|AgentDown|SourceDown|DroppingSpans)", alertstate="firing"}'
    )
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
        assert node.values(target), target["expr"]
        if target["exemplar"]:
            assert node.exemplars(interpolated(target["expr"])), target["expr"]


@pytest.mark.parametrize("step", ["Network", "Volume", "Pull", "Probes"])
def test_failures_show_in_their_own_panel(node: Monitored, step: str) -> None:
    [target] = PANELS[f"{step}: failures per minute"]["targets"]
    assert max(node.values(target)) > 0


def test_the_collectors_receiver_accepts_pushed_metrics(node: Monitored, tmp_path: Path) -> None:
    """Stands in for Prometheus's own OTLP receiver, which Debian's builds leave out."""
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
    agent = Agent(node.lab, tmp_path, number=2, environment=push)
    receiver.wait_until(lambda: "podspan_critical_path_seconds" in screen.read_text(), "the metrics were shown")
    assert 'podspan_export_failures_total{signal="metrics"} 0\n' in agent.metrics("text/plain")
