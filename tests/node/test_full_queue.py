"""The burst of test_cost.py again, with the collector away and the span queue full."""

import base64
import json
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

import crowd
import usage
from crowd import BURST
from harness import HERE, NO_COLLECTOR, PODSPAN, Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.cost

QUEUE_BYTES = 4 << 20


def real_trace(lab: Lab, folder: Path) -> ResourceSpans:
    receiver = Receiver(lab, folder, "http/protobuf", 4310, "shop")
    settings = [f"{name}={value}" for name, value in receiver.environment.items()]
    lab.run("env", *settings, PODSPAN, "replay", HERE.parent / "recordings/shop.jsonl")
    receiver.kill()
    requests = (ExportTraceServiceRequest.FromString(request) for _, request in receiver.requests())
    return max((trace for request in requests for trace in request.resource_spans), key=lambda it: it.ByteSize())


def leave_a_full_queue(state: Path, spans_of_a_pod: ResourceSpans) -> None:
    """As an earlier agent would have."""
    trace = spans_of_a_pod.SerializeToString()
    spans = {"count": len(spans_of_a_pod.scope_spans[0].spans), "encoded": base64.b64encode(trace).decode()}
    header = {"format": "podspan-state", "version": 1, "node": "lab-node", "horizon": 0}
    lines = [header, *({"spans": spans | {"number": number}} for number in range(QUEUE_BYTES // len(trace)))]
    state.mkdir()
    (state / "state.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_memory_is_bounded(tmp_path: Path) -> None:
    with running_lab(LAB_VERBOSITY="2") as lab:
        leave_a_full_queue(tmp_path / "state", real_trace(lab, tmp_path))
        environment = NO_COLLECTOR | {"OTEL_METRICS_EXPORTER": "otlp"}
        agent = Agent(lab, tmp_path, "--state-dir", tmp_path / "state", "--pod-events", environment=environment)
        crowd.warm_up(lab)
        crowd.start(lab, crowd.plain("burst", BURST))
        wait_for(lambda: agent.sum("podspan_startups_total") > BURST, "the agent")
        peak, queued = usage.mebibytes(lab, agent.pid_in_lab(), "VmHWM"), agent.sum("podspan_export_queue_bytes")
        print(f"\npeak {peak:.1f} MiB with {queued / 2**20:.1f} MiB of spans queued")

        assert agent.sum("podspan_dropped_spans_total") > 0
        assert queued > 0.99 * QUEUE_BYTES
        assert peak <= 24
    usage.note_targets(mebibytes=(peak, 20))
