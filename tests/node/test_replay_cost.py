"""How fast the engine is, and that it does not grow: the shop's recording, many times over. No lab is needed."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

import usage
from harness import ENVIRONMENT, HERE, PODSPAN

SHOP = HERE.parent / "recordings/shop.jsonl"
TIME = r"\b1[0-9]{15}\b"
# The first digits of a UID, a runtime's id or a namespace's name, and those of a lease.
IDENTITY = r'\b[0-9a-f]{8}(?=-[0-9a-f]{4}-|[0-9a-f]{56}\b)|(?<="id":")[0-9]{8}'


@dataclass
class Run:
    startups: float
    series: int
    cpu_seconds: float
    # The peak of anonymous memory.
    mebibytes: float


def shops(count: int, deleted: bool) -> Iterator[bytes]:
    """A recording in which a new shop starts every minute."""
    header, *lines = SHOP.read_text().splitlines(keepends=True)
    last = json.loads(lines[-1])["seen"] + 1_000_000
    warm_up, uid = (json.loads(line)["fact"]["pod"] for line in lines if '"spec"' in line)
    lines = [line for line in lines if warm_up not in line]
    gone = {"seen": last, "fact": {"at": last, "source": "pods", "pod": uid, "what": "pod_gone"}}
    text = "".join(lines) + (json.dumps(gone) + "\n" if deleted else "")
    times = [int(at) for at in re.findall(TIME, text)]
    template = re.sub(IDENTITY, "@@", re.sub(TIME, "%d", text.replace("%", "%%"))).encode()
    yield header.encode()
    for number in range(count):
        yield (template % tuple(at + number * 60_000_000 for at in times)).replace(b"@@", b"%08x" % number)


def anonymous_mebibytes(pid: int) -> float:
    return usage.mebibytes_in(Path(f"/proc/{pid}/status").read_text(), "RssAnon")


def sample_memory(pid: int, samples: list[float]) -> None:
    """Until the process ends. The kernel's own peak includes mapped code, which it pages in and out as it likes."""
    # An ended process has no such field, and then no such file.
    with suppress(KeyError, FileNotFoundError, ProcessLookupError):
        while True:
            samples.append(anonymous_mebibytes(pid))
            time.sleep(0.005)


def replay(count: int, deleted: bool) -> Run:
    """Its metrics are pushed to us as it ends, and until we answer it can be looked at."""
    runs: list[Run] = []
    memory: list[float] = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = ExportMetricsServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            metrics: list[Metric] = list(request.resource_metrics[0].scope_metrics[0].metrics)
            series = sum(
                len(each.sum.data_points or each.gauge.data_points or each.histogram.data_points) for each in metrics
            )
            [counted] = [each.sum.data_points for each in metrics if each.name.startswith("podspan_startups")]
            startups = sum(point.as_int or point.as_double for point in counted)
            peak = max(*memory, anonymous_mebibytes(process.pid))
            runs.append(Run(startups, series, usage.process_cpu_seconds(process.pid), peak))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = ENVIRONMENT | {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{server.server_port}/"}
        command = [str(PODSPAN), "replay", "-", "--output", "none"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
            threading.Thread(target=sample_memory, args=(process.pid, memory)).start()
            assert process.stdin
            process.stdin.writelines(shops(count, deleted))
        server.shutdown()
    assert (process.returncode, runs[-1].startups) == (0, count)
    print(f"\n{runs[-1]}: {count / runs[-1].cpu_seconds:.0f} startups a second")
    return runs[-1]


@pytest.mark.parametrize(
    ("count", "deleted"),
    [pytest.param(600, False, marks=pytest.mark.smoke), pytest.param(10_000, True, marks=pytest.mark.cost)],
)
def test_ten_times_the_startups_take_ten_times_as_long_and_no_more_room(count: int, deleted: bool) -> None:
    few, many = replay(count, deleted), replay(10 * count, deleted)
    assert many.series == few.series
    assert many.mebibytes <= few.mebibytes + 1
    if count >= 10_000:
        assert many.cpu_seconds <= 12 * few.cpu_seconds
        assert many.startups / many.cpu_seconds >= 2000
