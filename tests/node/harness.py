"""The lab, and the programs that tests run inside it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

HERE = Path(__file__).resolve().parent
LAB_FOLDER = HERE.parent / "lab"
LAB = LAB_FOLDER / "lab"
PODSPAN = Path(os.environ.get("PODSPAN", HERE.parents[1] / "target/release/podspan")).resolve()
SCORED_SCENARIOS = ("shop", "post-start", "init-chain", "many-containers")
# A developer's own settings must neither change a result nor send the lab's spans anywhere.
OWN_SETTINGS = ("OTEL_", "PODSPAN_", "RUST_")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(OWN_SETTINGS)}
NO_COLLECTOR = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4399"}

# Tests judge with the lab's own modules, which they import after this one.
sys.path.append(str(LAB_FOLDER))

T = TypeVar("T")
Command = Sequence[str | Path]


def kubelet_time(line: str) -> float:
    """The time of a line of the kubelet's log, which has no year."""
    return datetime.strptime(f"{datetime.now().year}{line[1:21]}", "%Y%m%d %H:%M:%S.%f").timestamp()


def pod_updates(log: str, kind: str) -> dict[str, float]:
    """By pod name: when the kubelet's log first says that it received an `ADD`, a `DELETE` or the like."""
    lines = re.findall(rf'^(.*"SyncLoop {kind}".*"default/([^"]+)".*)', log, re.M)
    return {name: kubelet_time(line) for line, name in reversed(lines)}


def container_starts(log: str) -> dict[str, float]:
    """By container id: when containerd's log says that `StartContainer` returned."""
    lines = re.findall(r'time="(\S+)".*StartContainer for \\"(\w+)\\" returns', log)
    return {container: datetime.fromisoformat(at).timestamp() for at, container in lines}


def wait_for(condition: Callable[[], object], what: str, seconds: float = 30, pause: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)


def side_by_side(*plays: Callable[[], T]) -> list[T]:
    """Overlaps their waiting. Every one runs to its end, and every failure is raised."""
    with ThreadPoolExecutor(len(plays)) as pool:
        outcomes = [pool.submit(play) for play in plays]
    if errors := [error for each in outcomes if isinstance(error := each.exception(), Exception)]:
        raise ExceptionGroup("some went wrong", errors)
    return [each.result() for each in outcomes]


@dataclass
class Lab:
    """A running lab. Commands run inside the node, in the lab's folder."""

    environment: dict[str, str]

    def node(self, number: int) -> "Lab":
        """The same lab, with commands running inside this one of its nodes."""
        return Lab(self.environment | {"LAB_NODE": str(number)})

    def nodes(self) -> list["Lab"]:
        return [
            self.node(number + 1) for number, _ in enumerate(self.run("kubectl", "get", "nodes", "-o", "name").split())
        ]

    def attempt(self, *command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [LAB, "run", *command], input=stdin, cwd=LAB_FOLDER, env=self.environment, capture_output=True, text=True
        )

    def run(self, *command: str | Path, stdin: str = "") -> str:
        result = self.attempt(*command, stdin=stdin)
        assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
        return result.stdout

    def get(self, url: str, accept: str = "*/*") -> str:
        return self.run("curl", "--fail", "-sS", "--noproxy", "*", "--max-time", "20", "-H", f"Accept: {accept}", url)

    def answers(self, url: str) -> bool:
        return self.attempt("curl", "--fail", "--noproxy", "*", "--max-time", "2", url).returncode == 0

    def score(self, scenarios: Sequence[str], *options: str | Path) -> subprocess.CompletedProcess[str]:
        """Plays the scenarios against the agent on the default port, and prints the scorer's summary."""
        result = self.attempt("python3", "score.py", *options, *(f"scenarios/{name}.yaml" for name in scenarios))
        programs = self.run("sh", "-c", 'cat "$LAB_STATE/ready"').strip()
        print(f"\n{programs}:", *(line for line in result.stdout.splitlines() if " steps, error " in line))
        return result

    def outlive_probe_period(self) -> None:
        """A kubelet that is younger than a probe's period puts off its first attempt at random."""
        self.run("python3", "-c", "from scenario import outlive_probe_period; outlive_probe_period()")

    def last_step_end(self, pod: str) -> float:
        """When the pod's last step truly ended, which is just before it turned Ready."""
        program = f"from reference import *; print(max(s[3] for s in reference(kubectl('get', 'pod', {pod!r}))))"
        return float(self.run("python3", "-c", program))


class Process:
    """A program in the background inside the lab. It ends with the lab at the latest."""

    def __init__(self, lab: Lab, command: Command, log: Path, environment: dict[str, str] | None = None) -> None:
        self.log = log
        with log.open("w") as output:
            self.nsenter = subprocess.Popen(
                [LAB, "run", *command],
                env=lab.environment | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            assert self.nsenter.poll() is None, f"it ended before {what}:\n{self.log.read_text()}"
            return condition()

        wait_for(holds, f"{what}; see {self.log}")

    def pid(self) -> int:
        """The program's own, as nsenter passes on no signal."""
        return int(subprocess.check_output(["pgrep", "--parent", str(self.nsenter.pid)]))

    def pid_in_lab(self) -> str:
        status = Path(f"/proc/{self.pid()}/status").read_text()
        return next(line for line in status.splitlines() if line.startswith("NSpid")).split()[-1]

    def freeze(self) -> None:
        os.kill(self.pid(), signal.SIGSTOP)

    def thaw(self) -> None:
        """nsenter has stopped itself with its child."""
        os.kill(self.pid(), signal.SIGCONT)
        self.nsenter.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        os.kill(self.pid(), signal.SIGKILL)
        self.nsenter.send_signal(signal.SIGCONT)
        self.nsenter.wait()

    def stop(self) -> None:
        """Sends SIGTERM and expects a clean exit."""
        assert self.nsenter.poll() is None, f"it had already ended:\n{self.log.read_text()}"
        os.kill(self.pid(), signal.SIGTERM)
        assert self.nsenter.wait(timeout=30) == 0, self.log.read_text()


class Agent(Process):
    """`podspan watch`. Number 0 is given no settings, and each further one has its own ports and no state."""

    def __init__(
        self, lab: Lab, folder: Path, *flags: str | Path, number: int = 0, environment: dict[str, str] | None = None
    ) -> None:
        self.lab = lab
        self.metrics_address, self.api_address = (f"127.0.0.1:{port + 2 * number}" for port in (9464, 9465))
        apart = (
            ["--metrics-listen", self.metrics_address, "--api-listen", self.api_address, "--no-state"] if number else []
        )
        super().__init__(lab, [PODSPAN, "watch", *apart, *flags], folder / f"agent-{number}.log", environment)
        self.wait_until(lambda: lab.answers(f"http://{self.metrics_address}/readyz"), "the agent was ready")

    def document(self) -> dict:
        return json.loads(self.lab.get(f"http://{self.api_address}/api/v1/startups"))

    def metrics(self, accept: str) -> str:
        return self.lab.get(f"http://{self.metrics_address}/metrics", accept)

    def sum(self, prefix: str) -> float:
        return sum_of(self.metrics("text/plain"), prefix)

    def await_sources(self, seconds: float = 30) -> None:
        wait_for(lambda: self.sum("podspan_source_up") == 7, "every source", seconds)


class ClusterService(Process):
    """`podspan cluster` on its default ports."""

    API = "http://127.0.0.1:9467"

    def __init__(self, lab: Lab, folder: Path, *flags: str | Path, environment: dict[str, str] | None = None) -> None:
        self.lab = lab
        super().__init__(lab, [PODSPAN, "cluster", *flags], folder / "cluster.log", environment)
        self.wait_until(lambda: lab.answers("http://127.0.0.1:9466/readyz"), "it was ready")
        wait_for(lambda: self.sum('podspan_source_up{source="pods"}') == 1, "its list of pods", 120)

    def listed(self, what: str, query: str = "") -> list[dict]:
        return json.loads(self.lab.get(f"{self.API}/api/v1/{what}?{query}"))[what]

    def sum(self, prefix: str) -> float:
        return sum_of(self.lab.get("http://127.0.0.1:9466/metrics", "text/plain"), prefix)


def sum_of(metrics: str, prefix: str) -> float:
    """Of the series whose name and labels begin like this."""
    return sum(float(line.split()[-1]) for line in metrics.splitlines() if line.startswith(prefix))


class Receiver(Process):
    """otel-tui behind `receiver.py`, which says what it writes to the folder."""

    def __init__(self, lab: Lab, folder: Path, protocol: str, port: int, service: str) -> None:
        self.folder = folder / f"receiver-{port}"
        self.folder.mkdir()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }
        command: Command = [sys.executable, HERE / "receiver.py", protocol, str(port), service, self.folder]
        super().__init__(lab, command, self.folder / "log")
        self.wait_until((self.folder / "ready").exists, "the receiver was ready")

    def requests(self) -> list[tuple[float, bytes]]:
        """Each export request that otel-tui accepted, with the time at which it did."""
        return sorted((float(file.stem), file.read_bytes()) for file in self.folder.glob("*.request"))

    def spans(self, pod: str) -> list[tuple[float, Span]]:
        """The spans of the pod's startups, each with the time at which it arrived."""
        spans = [
            (arrival, span)
            for arrival, request in self.requests()
            for group in ExportTraceServiceRequest.FromString(request).resource_spans
            if any((pair.key, pair.value.string_value) == ("k8s.pod.name", pod) for pair in group.resource.attributes)
            for scope in group.scope_spans
            for span in scope.spans
        ]
        terminations = {span.trace_id for _, span in spans if span.name == "pod.termination"}
        return [(arrival, span) for arrival, span in spans if span.trace_id not in terminations]

    def roots(self, prefix: str) -> Counter[str]:
        """How many startups have arrived for each pod whose name begins like this."""
        return Counter(
            pair.value.string_value
            for _, request in self.requests()
            for group in ExportTraceServiceRequest.FromString(request).resource_spans
            for pair in group.resource.attributes
            if pair.key == "k8s.pod.name" and pair.value.string_value.startswith(prefix)
            for scope in group.scope_spans
            for span in scope.spans
            if not span.parent_span_id and span.name == "pod.startup"
        )

    def trace(self, trace_id: str) -> list[tuple[str, Span]]:
        """The trace's spans, each with the name of the service that sent it."""
        return [
            (pair.value.string_value, span)
            for _, request in self.requests()
            for group in ExportTraceServiceRequest.FromString(request).resource_spans
            for pair in group.resource.attributes
            if pair.key == "service.name"
            for scope in group.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == trace_id
        ]

    def last_screen(self) -> str:
        self.stop()
        return (self.folder / "screen").read_text()


def start_jaeger(lab: Lab, folder: Path) -> tuple[str, str]:
    """Returns the URLs of its OTLP receiver and of its API."""
    jaeger = Process(lab, [sys.executable, HERE.parent / "deploy/jaeger_bridge.py"], folder / "jaeger.log")
    jaeger.wait_until(lambda: "Jaeger: " in jaeger.log.read_text(), "Jaeger was up")
    otlp, api = re.findall(r"http://\S+", jaeger.log.read_text())
    return otlp, api


@contextmanager
def running_lab(**settings: str) -> Iterator[Lab]:
    """A fresh lab with these `LAB_*` settings. Only one can run at a time."""
    lab = Lab(ENVIRONMENT | settings)
    if missing := subprocess.run([LAB, "needs"], env=lab.environment, capture_output=True, text=True).stderr:
        pytest.skip(missing.strip())
    # What a build or an earlier lab left unwritten would otherwise stall the disk in the middle of a test.
    subprocess.run([LAB, "down"], env=lab.environment, check=True)
    os.sync()
    try:
        subprocess.run([LAB, "up"], env=lab.environment, check=True)
        yield lab
    finally:
        subprocess.run([LAB, "down"], env=lab.environment, check=True)
